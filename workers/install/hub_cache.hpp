#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "config/hub_model.hpp"

// Which files a name on the Hugging Face hub means, and where the cache of the hub's own tools keeps them.
namespace warmline::workers {

struct HubRequest {
  config::HubModel name;
  bool is_draft = false;
};

// Paths within the repository.
struct HubChoice {
  std::string file;
  std::string projector;  // empty: none
};

struct CachedChoice {
  std::filesystem::path snapshot;
  HubChoice choice;
  bool is_noted = false;  // otherwise it is the best of what was fetched under other names, or by another tool
};

[[nodiscard]] std::filesystem::path hub_home();
[[nodiscard]] std::filesystem::path hub_folder_of(std::string repository);
[[nodiscard]] bool is_commit(const std::string& text);

// By the files' names alone.
[[nodiscard]] std::optional<HubChoice> choose_hub_files(const HubRequest& request, std::vector<std::string> paths);

// The chosen file whose header shows that its name misled: a draft head in place of the model, or another model's
// projector. Empty if there is none.
[[nodiscard]] std::string misfit_in(const std::filesystem::path& snapshot, const HubRequest& request,
                                    const HubChoice& choice);
// A projector goes with its other precisions, which fit no better.
void drop_misfit(std::vector<std::string>& paths, const std::string& misfit);

// Nothing unless every part of the file is there. A noted projector may be missing.
[[nodiscard]] std::optional<CachedChoice> find_cached(const HubRequest& request);

// The cache alone cannot tell which file a name means, since a better match may be on the hub.
void note_choice(const HubRequest& request, const std::string& commit, const HubChoice& choice);
void note_revision(const config::HubModel& name, const std::string& commit);

}  // namespace warmline::workers
