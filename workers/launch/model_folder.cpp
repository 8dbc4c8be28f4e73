#include "workers/launch/model_folder.hpp"

#include <algorithm>
#include <map>

#include "config/load.hpp"
#include "telemetry/log.hpp"
#include "workers/launch/model_file.hpp"

namespace warmline::workers {
namespace {

using Files = std::map<std::filesystem::path, FileKind>;

constexpr int deepest_folder = 4;  // as in models--OWNER--REPO/snapshots/COMMIT/QUANT

Files gguf_files_in(const std::filesystem::path& folder) {
  using enum std::filesystem::directory_options;
  Files files;
  for (std::filesystem::recursive_directory_iterator at(folder, follow_directory_symlink | skip_permission_denied), end;
       at != end; ++at) {
    const std::filesystem::path& file = at->path();
    const bool is_hidden = file.filename().string().starts_with('.');
    if (is_hidden || at.depth() >= deepest_folder) at.disable_recursion_pending();
    std::error_code ignored;
    if (is_hidden || at->is_directory(ignored) || !(is_model_name(file) || is_projector_name(file))) continue;
    try {
      files.emplace(file, inspect_model(file).kind);
    } catch (const std::runtime_error& error) {
      log::warn("left out: {}", error.what());
    }
  }
  return files;
}

// The one that has the model's name, or any if the model has its folder to itself.
std::filesystem::path projector_of(const std::filesystem::path& model, const Files& files) {
  const std::string family = family_of(model);
  std::filesystem::path any;
  bool is_alone = true;
  for (const auto& [file, kind] : files) {
    if (file.parent_path() != model.parent_path()) continue;
    if (kind == FileKind::projector && family_of(file) == family) return file;
    if (kind == FileKind::projector && any.empty()) any = file;
    is_alone = is_alone && (kind != FileKind::chat || family_of(file) == family);
  }
  return is_alone ? any : std::filesystem::path();
}

}  // namespace

std::vector<config::Model> models_in(const std::filesystem::path& folder, const config::Launch& base) {
  Files files;
  try {
    files = gguf_files_in(folder);
  } catch (const std::filesystem::filesystem_error& error) {
    throw config::ConfigError(fmt::format("cannot read the folder {}: {}", folder.string(), error.code().message()));
  }
  std::vector<config::Model> models;
  std::map<std::string, int> namesakes;
  for (const auto& [file, kind] : files) {
    if (kind == FileKind::projector || kind == FileKind::other || is_projector_name(file)) continue;
    config::Launch launch = base;
    launch.model = file;
    if (kind == FileKind::chat) launch.projector = projector_of(file, files);
    ++namesakes[models.emplace_back(config::Model{.name = model_name_of(file), .launch = launch}).name];
  }
  for (config::Model& model : models) {
    const std::filesystem::path within = model.launch.value().model.lexically_relative(folder).parent_path();
    if (namesakes[model.name] > 1) model.name = within / model.name;
  }
  if (models.empty()) throw config::ConfigError(fmt::format("the folder {} has no GGUF model", folder.string()));
  return models;
}

}  // namespace warmline::workers
