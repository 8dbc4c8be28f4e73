#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace warmline::config {

// A model on the Hugging Face hub.
struct HubModel {
  std::string repository;  // OWNER/REPO
  std::string quant;       // or a file's name. Empty: a common quantization
  std::string revision;    // a branch, a tag or a commit, and safe to join to a folder. Empty: main
  std::string path;        // of a file, or of the folder to choose in. Empty: the whole repository
  bool operator==(const HubModel&) const = default;
};

// By its start alone.
[[nodiscard]] bool names_hub_model(std::string_view text);

// Reads "hf:OWNER/REPO[@REVISION][/PATH][:QUANT]", the same after "hf://", or a link to the hub's page of a repository,
// a folder or a file. Nothing for the path of a file. Throws ConfigError.
[[nodiscard]] std::optional<HubModel> hub_model(const std::filesystem::path& model);

// The name under which a model is served unless it is given one: that of its repository or its file.
[[nodiscard]] std::string usual_name_of(const std::filesystem::path& model);

}  // namespace warmline::config
