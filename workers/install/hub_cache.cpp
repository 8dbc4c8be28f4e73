#include "workers/install/hub_cache.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <sstream>

#include <fmt/format.h>
#include <re2/re2.h>
#include <xxhash.h>

#include "base/ascii.hpp"
#include "base/files.hpp"
#include "config/percent.hpp"
#include "workers/launch/launch_spec.hpp"
#include "workers/launch/model_file.hpp"

namespace warmline::workers {
namespace {

namespace fs = std::filesystem;

// It has a commit, the chosen file and its projector, each on a line.
fs::path note_of_choice(const HubRequest& request) {
  const config::HubModel& name = request.name;
  std::string note = (request.is_draft ? "draft-" : "choice-") + config::percent_encoded(lowercase(name.quant));
  if (const std::string place = name.revision + ":" + name.path; place != ":")
    note += fmt::format("@{:016x}", XXH3_64bits(place.data(), place.size()));
  return hub_folder_of(name.repository) / ".warmline" / note;
}

fs::path ref_file_of(const config::HubModel& name) {
  return hub_folder_of(name.repository) / "refs" / (name.revision.empty() ? "main" : name.revision);
}

void put_in_hub_cache(const fs::path& file, std::string_view text) {
  fs::create_directories(file.parent_path());
  replace_file(file, text);
}

std::vector<std::string> paths_below(const fs::path& folder) {
  std::vector<std::string> paths;
  std::error_code ignored;
  for (const auto& entry : fs::recursive_directory_iterator(folder, ignored)) {
    if (entry.is_regular_file(ignored)) paths.push_back(entry.path().lexically_relative(folder));
  }
  return paths;
}

bool has_every_part(const fs::path& snapshot, const std::string& file) {
  return std::ranges::all_of(parts_of(file), [&](const auto& part) { return fs::is_regular_file(snapshot / part); });
}

std::optional<CachedChoice> find_noted(const HubRequest& request) {
  std::istringstream note(read_file(note_of_choice(request)));
  std::array<std::string, 3> lines;
  for (std::string& line : lines) std::getline(note, line);
  const HubChoice choice{lines[1], lines[2]};
  const fs::path snapshot = hub_folder_of(request.name.repository) / "snapshots" / lines[0];
  if (choice.file.empty() || !has_every_part(snapshot, choice.file) || !misfit_in(snapshot, request, choice).empty())
    return std::nullopt;
  return CachedChoice{snapshot, choice, true};
}

std::optional<CachedChoice> find_in(const fs::path& snapshot, const HubRequest& request) {
  for (std::vector<std::string> paths = paths_below(snapshot);;) {
    const std::optional<HubChoice> choice = choose_hub_files(request, paths);
    if (!choice || !has_every_part(snapshot, choice->file)) return std::nullopt;
    const std::string misfit = misfit_in(snapshot, request, *choice);
    if (misfit.empty()) return CachedChoice{snapshot, *choice};
    drop_misfit(paths, misfit);
  }
}

// The best first. Main's earlier commits will do for main, but not those that were fetched as another revision.
std::vector<std::string> cached_commits(const config::HubModel& name) {
  const std::string newest = is_commit(name.revision) ? name.revision : std::string(trim(read_file(ref_file_of(name))));
  std::vector<std::string> commits;
  if (is_commit(newest)) commits.push_back(newest);
  if (!name.revision.empty()) return commits;
  const fs::path folder = hub_folder_of(name.repository);
  std::set<std::string> unnamed;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder / "snapshots", ignored))
    unnamed.insert(entry.path().filename());
  for (const std::string& ref : paths_below(folder / "refs"))
    unnamed.erase(std::string(trim(read_file(folder / "refs" / ref))));
  commits.insert(commits.end(), unnamed.begin(), unnamed.end());
  return commits;
}

}  // namespace

fs::path hub_home() {
  if (const std::string home = variable("HF_HOME"); !home.empty()) return home;
  const std::string caches = variable("XDG_CACHE_HOME");
  return (caches.empty() ? variable("HOME") + "/.cache" : caches) + "/huggingface";
}

fs::path hub_folder_of(std::string repository) {
  fs::path cache = variable("HF_HUB_CACHE");
  if (cache.empty()) cache = variable("HUGGINGFACE_HUB_CACHE");
  if (cache.empty()) cache = hub_home() / "hub";
  return fs::absolute(cache) / ("models--" + repository.replace(repository.find('/'), 1, "--"));
}

bool is_commit(const std::string& text) {
  static const RE2 hash("[0-9a-f]{40}");
  return RE2::FullMatch(text, hash);
}

std::optional<HubChoice> choose_hub_files(const HubRequest& request, std::vector<std::string> paths) {
  const config::HubModel& name = request.name;
  const std::string named = first_part_of(name.path);
  std::vector<std::string> within;
  std::ranges::copy_if(paths, std::back_inserter(within), [&](const std::string& path) {
    return named.empty() || path == named || path.starts_with(named + "/");
  });
  const std::optional<std::string> file = (request.is_draft ? choose_draft : choose_model)(within, name.quant);
  if (!file) return std::nullopt;
  return HubChoice{*file, request.is_draft ? "" : choose_projector(std::move(paths), *file).value_or("")};
}

std::string misfit_in(const fs::path& snapshot, const HubRequest& request, const HubChoice& choice) {
  if (request.is_draft) return "";
  try {
    const ModelFile model = inspect_model(snapshot / choice.file);
    if (model.kind == FileKind::draft) return choice.file;
    return choice.projector.empty() || inspect_model(snapshot / choice.projector).fits(model) ? "" : choice.projector;
  } catch (const std::runtime_error&) {
    return "";  // the projector was not wanted, or the load will tell what is wrong
  }
}

void drop_misfit(std::vector<std::string>& paths, const std::string& misfit) {
  std::erase_if(paths, [&](const fs::path& path) {
    return path == misfit ||
           (is_projector_name(misfit) && is_projector_name(path) &&
            path.parent_path() == fs::path(misfit).parent_path() && family_of(path) == family_of(misfit));
  });
}

std::optional<CachedChoice> find_cached(const HubRequest& request) {
  if (std::optional<CachedChoice> noted = find_noted(request)) return noted;
  for (const std::string& commit : cached_commits(request.name)) {
    if (auto found = find_in(hub_folder_of(request.name.repository) / "snapshots" / commit, request)) return found;
  }
  return std::nullopt;
}

void note_choice(const HubRequest& request, const std::string& commit, const HubChoice& choice) {
  put_in_hub_cache(note_of_choice(request), fmt::format("{}\n{}\n{}\n", commit, choice.file, choice.projector));
}

void note_revision(const config::HubModel& name, const std::string& commit) {
  put_in_hub_cache(ref_file_of(name), commit);
}

}  // namespace warmline::workers
