#include "workers/launch/model_folder.hpp"

#include <algorithm>
#include <map>
#include <set>

#include <fmt/ranges.h>
#include <sys/stat.h>

#include "base/ascii.hpp"
#include "base/files.hpp"
#include "config/load.hpp"
#include "telemetry/log.hpp"
#include "workers/install/hub.hpp"
#include "workers/launch/model_file.hpp"

namespace warmline::workers {
namespace {

namespace fs = std::filesystem;

constexpr int deepest_folder = 4;  // as in models--OWNER--REPO/snapshots/COMMIT/QUANT

// The device and inode of each part, which every link to a file shares.
using Inodes = std::vector<std::pair<dev_t, ino_t>>;

Inodes inodes_of(const fs::path& file) {
  Inodes inodes;
  for (const std::string& part : parts_of(file)) {
    struct stat status{};
    if (::stat(part.c_str(), &status) == 0) inodes.emplace_back(status.st_dev, status.st_ino);
  }
  return inodes;
}

struct FolderFile {
  fs::path path;
  fs::path place;           // its folder. In the hub's cache, all revisions of a repository count as one
  bool is_current = false;  // it is in the revision that the hub's cache calls main
  Inodes inodes;
  std::string family;
  ModelFile facts;

  [[nodiscard]] bool is_chat_model() const { return facts.kind == FileKind::chat && !is_projector_name(path); }
  [[nodiscard]] bool is_within(const fs::path& folder) const {
    return std::ranges::mismatch(folder, place).in1 == folder.end();
  }
};
using FolderFiles = std::vector<FolderFile>;

FolderFile inspect_folder_file(const fs::path& path) {
  if (std::ranges::any_of(path.native(), [](unsigned char c) { return c < ' ' || c == 0x7f; }))
    throw std::runtime_error(fmt::format("{:?} has a control character in its name", path.string()));
  FolderFile file{.path = path, .inodes = inodes_of(path), .family = family_of(path), .facts = inspect_model(path)};
  // aria2 gives a file its whole length at once.
  std::error_code ignored;
  for (const std::string& part : parts_of(path)) file.facts.is_cut_off |= fs::exists(part + ".aria2", ignored);
  if (file.facts.is_cut_off)
    log::warn("a model is left out: {} is cut off; its download may not have ended", path.string());
  bool has_commit = false;
  for (const fs::path& step : path.parent_path()) {
    const fs::path repository = file.place.parent_path();
    if (!has_commit && file.place.filename() == "snapshots" && repository.filename().string().starts_with("models--")) {
      has_commit = true;
      file.is_current = trim(read_file(repository / "refs" / "main")) == step.native();
    } else {
      file.place /= step;
    }
  }
  return file;
}

// In the order of their paths. A subfolder that has an entry of its own is left to that entry.
void collect_gguf_files(const fs::path& folder, const std::set<Inodes>& entries, int depth, FolderFiles& files) {
  const std::set<fs::directory_entry> listed(fs::directory_iterator(folder), {});
  for (const fs::directory_entry& entry : listed) {
    const fs::path& path = entry.path();
    std::error_code ignored;
    if (path.filename().string().starts_with('.') || entry.is_other(ignored)) continue;
    try {
      if (entry.is_directory(ignored)) {
        if (depth < deepest_folder && !entries.contains(inodes_of(path)))
          collect_gguf_files(path, entries, depth + 1, files);
      } else if (is_model_name(path) || is_projector_name(path)) {
        files.push_back(inspect_folder_file(path));
      }
    } catch (const fs::filesystem_error& error) {
      log::warn("a model is left out: cannot read {}: {}", path.string(), error.code().message());
    } catch (const std::runtime_error& error) {
      log::warn("a model is left out: {}", error.what());
    }
  }
}

// llama.cpp's older cache is one folder of files named OWNER_REPO_FILE.
bool is_named_after(const FolderFile& projector, const FolderFile& model) {
  if (projector.family == model.family) return !model.family.empty() || projector.place == model.place;
  const std::string name = projector.path.filename();
  const std::size_t end = name.find("_mmproj");
  return end != std::string::npos && model.path.filename().string().starts_with(name.substr(0, end + 1));
}

// For a projector whose name does not tell: it lies beside the model, or above the folder of the model's quantization,
// and no other model has as good a claim to it.
bool is_only_taker(const FolderFile& projector, const FolderFile& model, const FolderFiles& files) {
  const bool is_beside = projector.place == model.place;
  if (!is_beside) {
    const std::string of_folder = family_of(model.place.string() + ".gguf");
    if (projector.place != model.place.parent_path() || (!of_folder.empty() && of_folder != model.family)) return false;
  }
  return std::ranges::none_of(files, [&](const FolderFile& other) {
    if (!other.is_chat_model() || other.family == model.family || !other.is_within(projector.place)) return false;
    const bool is_as_near = !is_beside || other.place == projector.place;
    return projector.facts.fits(other.facts) && (is_as_near || is_named_after(projector, other));
  });
}

fs::path projector_of(const FolderFile& model, const FolderFiles& files) {
  const FolderFile* best = nullptr;
  std::tuple<bool, std::size_t, bool> best_rank;
  for (const FolderFile& file : files) {
    if (file.facts.kind != FileKind::projector || file.facts.is_cut_off) continue;
    if (!model.is_within(file.place) || !file.facts.fits(model.facts)) continue;
    const bool is_named = is_named_after(file, model);
    if (!is_named && !is_only_taker(file, model, files)) continue;
    const std::tuple rank(file.path.parent_path() == model.path.parent_path(), file.place.native().size(), is_named);
    if (best == nullptr || rank > best_rank) std::tie(best, best_rank) = std::pair(&file, rank);
  }
  return best == nullptr ? fs::path() : best->path;
}

struct FolderModel {
  FolderFile file;
  fs::path projector;
  std::string name;
  std::vector<std::string> aliases;
};

// Files of one name get their subfolders in front, unless all are links to one file. Links to one file are one model,
// which answers to each of those longer names.
void add_namesakes(const fs::path& folder, const std::string& name, std::vector<FolderModel> namesakes,
                   std::vector<FolderModel>& models) {
  std::ranges::stable_sort(namesakes, std::greater(), [](const FolderModel& model) {
    return std::pair(!model.projector.empty(), model.file.is_current);
  });
  const FolderFile first = namesakes.front().file;
  const bool is_one_file = std::ranges::all_of(namesakes, [&](const auto& m) { return m.file.inodes == first.inodes; });
  const bool are_revisions = std::ranges::all_of(namesakes, [&](const auto& m) { return m.file.place == first.place; });
  std::map<Inodes, std::size_t> added;
  for (const FolderModel& namesake : namesakes) {
    const FolderFile& file = namesake.file;
    if (file.facts.kind == FileKind::draft || file.facts.is_cut_off) continue;
    const std::string long_name = file.path.lexically_relative(folder).parent_path() / name;
    const auto [at, is_new] = added.emplace(file.inodes, models.size());
    if (is_new) models.emplace_back(namesake).name = is_one_file ? name : long_name;
    FolderModel& model = models[at->second];
    if (namesakes.size() > 1 && long_name != model.name) model.aliases.push_back(long_name);
    if (are_revisions && file.is_current && name != model.name) model.aliases.push_back(name);
  }
}

// Throws std::runtime_error if there is none.
std::vector<FolderModel> models_of_folder(const fs::path& folder, const std::set<Inodes>& entries) {
  FolderFiles files;
  try {
    collect_gguf_files(folder, entries, 0, files);
  } catch (const fs::filesystem_error& error) {
    throw std::runtime_error(fmt::format("cannot read the folder {}: {}", folder.string(), error.code().message()));
  }
  std::map<std::string, std::vector<FolderModel>> by_name;
  for (const FolderFile& file : files) {
    const FileKind kind = file.facts.kind;
    if (kind == FileKind::projector || kind == FileKind::other || is_projector_name(file.path)) continue;
    by_name[model_name_of(file.path)].push_back({file, file.is_chat_model() ? projector_of(file, files) : fs::path()});
  }
  std::vector<FolderModel> models;
  for (auto& [name, namesakes] : by_name) add_namesakes(folder, name, std::move(namesakes), models);
  if (models.empty()) throw std::runtime_error(fmt::format("the folder {} has no GGUF model", folder.string()));
  std::ranges::sort(models, {}, [](const FolderModel& model) { return model.file.path; });
  return models;
}

// Hands out the names and the files of one config, each once.
class FolderLister {
 public:
  explicit FolderLister(const std::vector<config::Model>& entries) {
    for (const config::Model& entry : entries) {
      if (entry.folder.empty()) {
        reserve(entry);
      } else {
        folders_.insert(inodes_of(entry.folder));
      }
    }
    names_ = own_names_;
  }

  void list(const config::Model& entry, std::vector<config::Model>& models) {
    try {
      for (const FolderModel& found : models_of_folder(entry.folder, folders_)) {
        if (own_names_.contains(found.name) || own_files_.contains(found.file.inodes)) continue;
        if (!files_.emplace(found.file.inodes, model_name_of(found.file.path)).second) continue;
        models.push_back(with_settings(entry, found));
      }
    } catch (const std::runtime_error& error) {
      failures_.emplace_back(error.what());
    }
  }

  [[nodiscard]] const std::vector<std::string>& failures() const { return failures_; }

 private:
  void reserve(const config::Model& model) {
    own_names_.insert(model.name);
    own_names_.insert(model.aliases.begin(), model.aliases.end());
    for (const config::Preset& preset : model.presets) own_names_.insert(preset.name);
    if (!model.launch || model.launch->model.empty()) return;
    try {
      const std::optional<config::HubModel> hub = config::hub_model(model.launch->model);
      own_files_.insert(inodes_of(hub ? cached_model(*hub).value_or(ModelPaths()).model : model.launch->model));
    } catch (const std::runtime_error& error) {
      log::warn("cannot tell which file the model {} has: {}", model.name, error.what());
    }
  }

  bool take(const std::string& name) { return names_.insert(name).second; }

  // With as much of the folder's path in front as makes it unique.
  std::string take_long_name(fs::path folder, std::string name) {
    for (folder = folder.lexically_normal(); folder.has_relative_path(); folder = folder.parent_path()) {
      if (folder.has_filename() && take(name = folder.filename() / name)) return name;
    }
    while (!take(name)) name.insert(0, "/");
    return name;
  }

  config::Model with_settings(const config::Model& entry, const FolderModel& found) {
    config::Model model = entry;
    model.folder.clear();
    const bool is_first = take(found.name);
    model.name = is_first ? found.name : take_long_name(entry.folder, found.name);
    std::ranges::copy_if(found.aliases, std::back_inserter(model.aliases),
                         [&](const auto& alias) { return take(alias); });
    // An earlier folder that is away may hold a namesake, and then clients know this model by the long name.
    if (is_first && !failures_.empty()) model.aliases.push_back(take_long_name(entry.folder, found.name));
    for (config::Preset& preset : model.presets) preset.name.insert(0, model.name);
    std::erase_if(model.presets, [&](const config::Preset& preset) { return !take(preset.name); });
    if (model.answers_to(model.fallback)) model.fallback.clear();

    config::Launch& launch = model.launch.emplace(entry.launch.value_or(config::Launch()));
    launch.model = found.file.path;
    if (launch.projector.empty() && std::ranges::count(launch.args, "--no-mmproj") == 0)
      launch.projector = found.projector;
    if (!found.file.is_chat_model()) {
      launch.projector.clear();
      launch.draft.clear();
    }
    return model;
  }

  std::set<Inodes> folders_;
  std::set<std::string> own_names_;  // of the models that the config names itself
  std::set<Inodes> own_files_;
  std::set<std::string> names_;
  std::set<std::pair<Inodes, std::string>> files_;  // with their names, since a link of another name is another model
  std::vector<std::string> failures_;
};

}  // namespace

void list_folders(config::Config& config) {
  if (std::ranges::all_of(config.models, [](const config::Model& model) { return model.folder.empty(); })) return;
  FolderLister lister(config.models);
  std::vector<config::Model> models;
  for (const config::Model& entry : config.models) {
    if (entry.folder.empty()) {
      models.push_back(entry);
    } else {
      lister.list(entry, models);
    }
  }
  if (models.empty()) throw config::ConfigError(fmt::format("{}", fmt::join(lister.failures(), "\n")));
  for (const std::string& failure : lister.failures()) log::warn("a model is left out: {}", failure);
  config.models = std::move(models);
}

}  // namespace warmline::workers
