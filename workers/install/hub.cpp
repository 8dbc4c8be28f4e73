#include "workers/install/hub.hpp"

#include <algorithm>
#include <array>
#include <sstream>
#include <thread>

#include <fmt/ranges.h>
#include <re2/re2.h>
#include <sys/file.h>

#include "base/ascii.hpp"
#include "base/descriptor.hpp"
#include "base/files.hpp"
#include "config/percent.hpp"
#include "telemetry/log.hpp"
#include "transcript/json/outline.hpp"
#include "workers/launch/launch_spec.hpp"
#include "workers/launch/model_file.hpp"

namespace warmline::workers {
namespace {

namespace fs = std::filesystem;

constexpr int most_tree_pages = 20;

std::string first_variable(std::initializer_list<const char*> names, const std::string& otherwise) {
  for (const char* name : names) {
    if (const std::string value = variable(name); !value.empty()) return value;
  }
  return otherwise;
}

fs::path hub_home() {
  return first_variable({"HF_HOME"}, first_variable({"XDG_CACHE_HOME"}, variable("HOME") + "/.cache") + "/huggingface");
}

fs::path folder_of(std::string repository) {
  const fs::path cache = first_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hub_home() / "hub");
  return fs::absolute(cache) / ("models--" + repository.replace(repository.find('/'), 1, "--"));
}

// The cache alone cannot tell which file a name means, since a better match may be on the hub. So what the hub's list
// gave is noted: a commit, the model's file and its projector's, each on a line.
fs::path note_of_choice(const config::HubModel& model) {
  return folder_of(model.repository) / ".warmline" / ("choice-" + config::percent_encoded(lowercase(model.quant)));
}

struct Cached {
  fs::path snapshot;
  ModelPaths paths;
  bool is_noted = false;  // otherwise it is the best of what another tool has fetched
};

std::optional<Cached> find_noted(const config::HubModel& model) {
  std::istringstream note(read_file(note_of_choice(model)));
  std::array<std::string, 3> lines;
  for (std::string& line : lines) std::getline(note, line);
  const auto& [commit, file, projector] = lines;
  const fs::path snapshot = folder_of(model.repository) / "snapshots" / commit;
  const auto is_there = [&](const std::string& part) { return fs::is_regular_file(snapshot / part); };
  if (file.empty() || !std::ranges::all_of(parts_of(file), is_there)) return std::nullopt;
  return Cached{snapshot, {snapshot / file, projector.empty() ? fs::path() : snapshot / projector}, true};
}

std::optional<Cached> find_in(const fs::path& snapshot, const std::string& quant) {
  std::vector<std::string> paths;
  std::error_code ignored;
  for (const auto& entry : fs::recursive_directory_iterator(snapshot, ignored)) {
    if (entry.is_regular_file(ignored)) paths.push_back(entry.path().lexically_relative(snapshot));
  }
  const std::optional<std::string> model = choose_model(paths, quant);
  const auto is_there = [&](const std::string& part) { return std::ranges::count(paths, part) > 0; };
  if (!model || !std::ranges::all_of(parts_of(*model), is_there)) return std::nullopt;
  const std::optional<std::string> projector = choose_projector(paths, *model);
  return Cached{snapshot, {snapshot / *model, projector ? snapshot / *projector : fs::path()}};
}

std::optional<Cached> find_cached(const config::HubModel& model) {
  if (std::optional<Cached> noted = find_noted(model)) return noted;
  const fs::path folder = folder_of(model.repository);
  const std::string main(trim(read_file(folder / "refs" / "main")));
  std::vector<fs::path> snapshots;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder / "snapshots", ignored)) snapshots.push_back(entry.path());
  std::ranges::sort(snapshots, {}, [&](const fs::path& path) { return std::pair(path.filename() != main, path); });
  for (const fs::path& snapshot : snapshots) {
    if (auto found = find_in(snapshot, model.quant)) return found;
  }
  return std::nullopt;
}

class HubFetch {
 public:
  HubFetch(config::HubModel model, const Progress& progress)
      : model_(std::move(model)), progress_(progress), folder_(folder_of(model_.repository)) {
    if (endpoint_.ends_with('/')) endpoint_.pop_back();
    const std::string offline = lowercase(variable("HF_HUB_OFFLINE"));
    if (offline == "1" || offline == "true" || offline == "yes" || offline == "on")
      throw std::runtime_error(fmt::format("{} is not in the cache, and HF_HUB_OFFLINE is set", model_.repository));
  }

  // With no commit, the newest.
  ModelPaths run(std::string commit, bool wants_projector) {
    const bool is_newest = commit.empty();
    if (is_newest) commit = newest_commit();
    const std::vector<RemoteFile> listed = list(commit);
    std::vector<std::string> paths;
    paths.reserve(listed.size());
    for (const RemoteFile& file : listed) paths.push_back(file.name);
    const std::optional<std::string> first = choose_model(paths, model_.quant);
    if (!first) throw std::runtime_error(not_offered(paths));
    const std::optional<std::string> projector = choose_projector(paths, *first);

    std::vector<std::string> wanted = parts_of(*first);
    if (projector && wants_projector) wanted.insert(wanted.begin(), *projector);
    std::vector<RemoteFile> files;
    for (const std::string& path : wanted) {
      const auto found = std::ranges::find(listed, path, &RemoteFile::name);
      if (found == listed.end()) throw std::runtime_error(fmt::format("{} lacks {}", model_.repository, path));
      total_bytes_ += files.emplace_back(*found).size_bytes;
    }
    const fs::path snapshot = folder_ / "snapshots" / commit;
    for (const RemoteFile& file : files) obtain(file, snapshot);
    put(note_of_choice(model_), fmt::format("{}\n{}\n{}\n", commit, *first, projector.value_or("")));
    if (is_newest) put(folder_ / "refs" / "main", commit);
    return {snapshot / *first, projector && wants_projector ? snapshot / *projector : fs::path()};
  }

 private:
  static void put(const fs::path& file, std::string_view text) {
    fs::create_directories(file.parent_path());
    replace_file(file, text);
  }

  [[nodiscard]] std::string not_offered(const std::vector<std::string>& paths) const {
    constexpr std::size_t most_shown = 30;
    std::vector<std::string> names;
    for (const std::string& path : paths) {
      if (is_model_name(path) && names.size() < most_shown) names.push_back(model_name_of(path));
    }
    if (names.empty())
      return fmt::format("{} has no GGUF model; look for a repository whose name ends in -GGUF", model_.repository);
    return fmt::format("{} has no {}. It has {}", model_.repository, model_.quant, fmt::join(names, ", "));
  }

  // The hub answers 401 for a repository that does not exist, too.
  [[nodiscard]] std::runtime_error failure(const Downloaded& result, std::string_view what) const {
    std::string cause = result.error;
    if (result.status == 401 || result.status == 403 || result.status == 404) {
      cause = fmt::format("the hub answered {}. Check the name; a private or gated repository needs {}", result.status,
                          token_.empty() ? "HF_TOKEN" : "a token that has been granted access");
    }
    return std::runtime_error(fmt::format("cannot download {}: {}", what, cause));
  }

  std::string ask(const std::string& url, std::string* link = nullptr) const {
    std::ostringstream answer;
    const Downloaded result = download(url,
                                       {.connect_s = 5,
                                        .stall_s = 20,
                                        .max_bytes = 32 * std::uint64_t{1U << 20U},
                                        .token = token_,
                                        .goes_on = [this](std::uint64_t) { return progress_(0); }},
                                       answer);
    if (result.end != Downloaded::End::whole) throw failure(result, model_.repository);
    if (link != nullptr) *link = result.link;
    return answer.str();
  }

  [[nodiscard]] std::string newest_commit() const {
    static const RE2 hash("[0-9a-f]{40}");
    const std::string answer = ask(fmt::format("{}/api/models/{}/revision/main", endpoint_, model_.repository));
    std::string commit = json::Outline::lenient(answer)["sha"].text();
    if (!RE2::FullMatch(commit, hash)) throw std::runtime_error("the hub names no commit of " + model_.repository);
    return commit;
  }

  // Only the query of the next page's address is used, so the token goes to no other host.
  [[nodiscard]] std::vector<RemoteFile> list(const std::string& commit) const {
    static const RE2 next(R"(<[^>?]*\?([^>]*)>;\s*rel="next")");
    std::vector<RemoteFile> files;
    std::string query = "recursive=true";
    for (int page = 0; page < most_tree_pages; ++page) {
      std::string link;
      const std::string url = fmt::format("{}/api/models/{}/tree/{}?{}", endpoint_, model_.repository, commit, query);
      std::ranges::move(parse_hub_tree(ask(url, &link)), std::back_inserter(files));
      if (!RE2::PartialMatch(link, next, &query)) break;
    }
    return files;
  }

  void obtain(const RemoteFile& file, const fs::path& snapshot) {
    const fs::path link = snapshot / file.name;
    if (!fs::exists(link)) {
      if (file.sha256.empty()) {
        throw std::runtime_error(
            fmt::format("the hub gives no checksum for {}; a gated repository needs HF_TOKEN", file.name));
      }
      const fs::path blob = folder_ / "blobs" / file.sha256;
      const Descriptor lock = wait_for_lock(file);
      if (!fs::exists(blob)) download_blob(file, snapshot.filename(), blob);
      fs::create_directories(link.parent_path());
      if (!fs::exists(link)) {
        fs::remove(link);  // one whose blob is gone
        fs::create_symlink(blob.lexically_relative(link.parent_path()), link);
      }
    }
    done_bytes_ += file.size_bytes;
  }

  [[nodiscard]] Descriptor wait_for_lock(const RemoteFile& file) const {
    const fs::path path = folder_.parent_path() / ".locks" / folder_.filename() / (file.sha256 + ".lock");
    fs::create_directories(path.parent_path());
    Descriptor lock(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    if (!lock) throw_errno("cannot open " + path.string());
    while (::flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      if (!progress_(share(0))) throw std::runtime_error("the download was stopped");
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
    return lock;
  }

  [[nodiscard]] double share(std::uint64_t of_this_file) const {
    return static_cast<double>(done_bytes_ + of_this_file) /
           static_cast<double>(std::max<std::uint64_t>(total_bytes_, 1));
  }

  void download_blob(RemoteFile file, const std::string& commit, const fs::path& blob) const {
    file.url = fmt::format("{}/{}/resolve/{}", endpoint_, model_.repository, commit);
    for (const fs::path& part : fs::path(file.name)) file.url += "/" + config::percent_encoded(part.string());
    const FileOptions options{.token = token_,
                              .report = [](const std::string& line) { log::info("{}", line); },
                              .goes_on = [this](std::uint64_t stored) { return progress_(share(stored)); }};
    const Downloaded result = download_file(file, options, blob);
    if (result.end != Downloaded::End::whole) throw failure(result, file.name);
  }

  config::HubModel model_;
  const Progress& progress_;
  fs::path folder_;
  std::string endpoint_ = first_variable({"HF_ENDPOINT"}, "https://huggingface.co");
  std::string token_{
      trim(first_variable({"HF_TOKEN"}, read_file(first_variable({"HF_TOKEN_PATH"}, hub_home() / "token"))))};
  std::uint64_t total_bytes_ = 0;
  std::uint64_t done_bytes_ = 0;
};

}  // namespace

std::vector<RemoteFile> parse_hub_tree(std::string_view json) {
  static const RE2 safe_path(R"([^./\x00-\x1f][^/\x00-\x1f]*(/[^./\x00-\x1f][^/\x00-\x1f]*)*)", RE2::Latin1);
  static const RE2 digest("[0-9a-f]{64}");
  const json::Outline tree = json::Outline::lenient(json);
  if (!tree.root().is_array()) throw std::runtime_error("the hub's list of files is not a JSON array");
  std::vector<RemoteFile> files;
  for (const json::Value entry : tree.root()) {
    RemoteFile file{.name = entry["path"].text(),
                    .sha256 = entry["lfs"]["oid"].text(),
                    .size_bytes = entry["size"].count().value_or(0)};
    if (entry["type"].text() != "file" || !RE2::FullMatch(file.name, safe_path) || !is_gguf_name(file.name)) continue;
    if (!RE2::FullMatch(file.sha256, digest)) file.sha256.clear();
    files.push_back(std::move(file));
  }
  return files;
}

std::optional<ModelPaths> cached_model(const config::HubModel& model) {
  const std::optional<Cached> cached = find_cached(model);
  return cached ? std::optional(cached->paths) : std::nullopt;
}

ModelPaths fetch_model(const config::HubModel& model, bool wants_projector, const Progress& progress) {
  std::optional<Cached> cached = find_cached(model);
  if (!cached) return HubFetch(model, progress).run("", wants_projector);
  ModelPaths& paths = cached->paths;
  if (!wants_projector) paths.projector.clear();
  const bool lacks_projector = !paths.projector.empty() && !fs::exists(paths.projector);
  if (cached->is_noted && !lacks_projector) return paths;
  try {
    return HubFetch(model, progress).run(cached->snapshot.filename(), wants_projector);
  } catch (const std::runtime_error& error) {
    if (lacks_projector) paths.projector.clear();
    log::warn("{} is served as the cache has it, from {}: {}", model.repository, paths.model.filename().string(),
              error.what());
    return paths;
  }
}

}  // namespace warmline::workers
