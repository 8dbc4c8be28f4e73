#include "workers/install/hub.hpp"

#include <algorithm>
#include <sstream>
#include <thread>

#include <fmt/ranges.h>
#include <re2/re2.h>
#include <sys/file.h>

#include "base/ascii.hpp"
#include "base/descriptor.hpp"
#include "base/files.hpp"
#include "base/typed_text.hpp"
#include "config/percent.hpp"
#include "telemetry/log.hpp"
#include "transcript/json/outline.hpp"
#include "workers/calls/retrier.hpp"
#include "workers/install/hub_cache.hpp"
#include "workers/launch/launch_spec.hpp"
#include "workers/launch/model_file.hpp"

namespace warmline::workers {
namespace {

namespace fs = std::filesystem;

constexpr int most_tree_pages = 20;
constexpr int most_misfits = 3;  // each was a download in vain
// The hub's CDN refuses to send a very large file in one piece.
constexpr std::uint64_t hub_range_bytes = std::uint64_t{1} << 30U;

std::string hub_token() {
  std::string token = variable("HF_TOKEN");
  const fs::path file = variable("HF_TOKEN_PATH");
  if (token.empty()) token = read_file(file.empty() ? hub_home() / "token" : file);
  return std::string(trim(with_plain_lines(token)));
}

void log_hub_line(const std::string& line) { log::info("{}", line); }

// The requests of one fetch, which share what is learned of the token and of the network.
class HubClient {
 public:
  // With a copy in the cache to fall back on, a question is asked only once.
  HubClient(config::HubModel name, bool has_fallback, std::function<bool()> goes_on)
      : name_(std::move(name)), has_fallback_(has_fallback), goes_on_(std::move(goes_on)) {
    if (endpoint_.empty()) endpoint_ = "https://huggingface.co";
    if (endpoint_.ends_with('/')) endpoint_.pop_back();
    const std::string offline = lowercase(variable("HF_HUB_OFFLINE"));
    if (offline == "1" || offline == "true" || offline == "yes" || offline == "on")
      throw std::runtime_error(fmt::format("{} is not in the cache, and HF_HUB_OFFLINE is set", name_.repository));
  }

  [[nodiscard]] std::string newest_commit() {
    const std::string revision = name_.revision.empty() ? "main" : config::percent_encoded(name_.revision);
    const std::string answer = ask(fmt::format("{}/api/models/{}/revision/{}", endpoint_, name_.repository, revision));
    std::string commit = json::Outline::lenient(answer)["sha"].text();
    if (!is_commit(commit)) throw std::runtime_error("the hub names no commit of " + name_.repository);
    return commit;
  }

  // Only the query of the next page's address is used, so the token goes to no other host.
  [[nodiscard]] std::vector<RemoteFile> list(const std::string& commit) {
    static const RE2 next(R"(<[^>?]*\?([^>]*)>;\s*rel="next")");
    std::vector<RemoteFile> files;
    std::string query = "recursive=true";
    for (int page = 0; page < most_tree_pages; ++page) {
      std::string link;
      const std::string url = fmt::format("{}/api/models/{}/tree/{}?{}", endpoint_, name_.repository, commit, query);
      std::ranges::move(parse_hub_tree(ask(url, &link)), std::back_inserter(files));
      if (!RE2::PartialMatch(link, next, &query)) break;
    }
    for (RemoteFile& file : files) {
      file.url = fmt::format("{}/{}/resolve/{}", endpoint_, name_.repository, commit);
      for (const fs::path& part : fs::path(file.name)) file.url += "/" + config::percent_encoded(part.string());
    }
    return files;
  }

  // Anyone may list a gated repository, so only a request for the file itself tells whether it would come.
  void ask_for_first_byte(const RemoteFile& file) {
    request(file.name, [&](const std::string& token) {
      std::string ignored;
      const Downloaded result = get(file.url, {.max_bytes = 1, .length = 1, .token = token}, ignored);
      return result.status / 100 == 2 ? Downloaded() : result;  // a mirror may know no ranges
    });
  }

  void fetch(const RemoteFile& file, const fs::path& target, const std::function<bool(std::uint64_t)>& goes_on) {
    request(file.name, [&](const std::string& token) {
      return download_file(file,
                           {.token = token,
                            .report = log_hub_line,
                            .goes_on = goes_on,
                            .range_bytes = hub_range_bytes,
                            .is_only_source = !has_fallback_},
                           target);
    });
  }

 private:
  std::string ask(const std::string& url, std::string* link = nullptr) {
    std::string answer;
    const Downloaded result = request(name_.repository, [&](const std::string& token) {
      return get(url, {.max_bytes = std::uint64_t{32} << 20U, .token = token}, answer);
    });
    if (link != nullptr) *link = result.link;
    return answer;
  }

  // A hub that has never answered is not waited for: this machine is more likely offline.
  Downloaded get(const std::string& url, DownloadOptions options, std::string& answer) {
    options.connect_s = 5;
    options.stall_s = 20;
    options.goes_on = [this](std::uint64_t) { return goes_on_(); };
    for (Retrier retrier(name_.repository, log_hub_line, goes_on_);;) {
      std::ostringstream body;
      Downloaded result = download(url, options, body);
      answer = body.str();
      has_answered_ = has_answered_ || result.status != 0;
      if (has_fallback_ || !retrier.wait_after(result, has_answered_ && result.status != 403)) return result;
    }
  }

  // The hub refuses an expired token even for a public repository.
  Downloaded request(std::string_view what, const std::function<Downloaded(const std::string& token)>& send) {
    Downloaded result = send(token_);
    if (result.status == 401 && !token_.empty()) {
      token_.clear();
      was_token_refused_ = true;
      result = send(token_);
      if (result.end == Downloaded::End::whole)
        log::warn("the hub refused the token, so {} comes without it; renew it with hf auth login, or in HF_TOKEN",
                  what);
    }
    if (result.end == Downloaded::End::whole) return result;
    throw std::runtime_error(fmt::format("cannot download {}: {}", what, cause_of(result)));
  }

  // The hub answers 401 for a repository that does not exist, too.
  [[nodiscard]] std::string cause_of(const Downloaded& result) const {
    if (result.end == Downloaded::End::cancelled) return "the download was stopped";
    if (result.status == 0) return "the hub is out of reach: " + result.error;
    if (result.status == 429 && token_.empty()) return result.error + ". The hub allows more requests with HF_TOKEN";
    if (result.status != 401 && result.status != 403 && result.status != 404) return result.error;
    std::string_view need = token_.empty() ? "HF_TOKEN" : "a token that has been granted access";
    if (was_token_refused_) need = "a new token, since the hub refused this one";
    return fmt::format("the hub answered {}. Check the name{}; a private or gated repository needs {}", result.status,
                       name_.revision.empty() ? "" : " and the revision " + name_.revision, need);
  }

  config::HubModel name_;
  bool has_fallback_;
  std::function<bool()> goes_on_;
  std::string endpoint_ = variable("HF_ENDPOINT");
  std::string token_ = hub_token();
  bool was_token_refused_ = false;
  bool has_answered_ = false;
};

class HubFetch {
 public:
  // With no commit, the newest of the revision.
  HubFetch(HubRequest request, std::string commit, bool has_fallback, Progress progress)
      : request_(std::move(request)),
        progress_(std::move(progress)),
        client_(request_.name, has_fallback, [this] { return progress_(0); }),
        is_newest_(commit.empty()),
        commit_(is_newest_ ? client_.newest_commit() : std::move(commit)),
        listed_(client_.list(commit_)) {
    for (const RemoteFile& file : listed_) paths_.push_back(file.name);
  }

  void check() { client_.ask_for_first_byte(files_of(choose(), false).front()); }

  CachedChoice run(bool wants_projector) {
    for (int misfits = 0;;) {
      const HubChoice choice = choose();
      const std::vector<RemoteFile> files = files_of(choice, wants_projector);
      done_bytes_ = total_bytes_ = 0;
      for (const RemoteFile& file : files) total_bytes_ += file.size_bytes;
      for (const RemoteFile& file : files) obtain(file);
      if (is_newest_) note_revision(request_.name, commit_);
      const std::string misfit = misfit_in(snapshot(), request_, choice);
      if (misfit.empty()) {
        note_choice(request_, commit_, choice);
        return {snapshot(), choice, true};
      }
      log::warn("{} is left out: by its header, it is {}", misfit,
                misfit == choice.file ? "a draft head" : "another model's projector");
      drop_misfit(paths_, misfit);
      if (misfit != choice.file) {
        if (++misfits >= most_misfits) std::erase_if(paths_, is_projector_name);
      } else if (++misfits >= most_misfits || !choose_hub_files(request_, paths_)) {
        throw only_a_draft_head(misfit);
      }
    }
  }

 private:
  [[nodiscard]] fs::path snapshot() const { return folder_ / "snapshots" / commit_; }
  [[nodiscard]] fs::path blob_of(const RemoteFile& file) const { return folder_ / "blobs" / file.sha256; }

  [[nodiscard]] std::runtime_error only_a_draft_head(const std::string& file) const {
    return std::runtime_error(
        fmt::format("{} of {} is only a draft head; make it the launch.draft of the model that it was trained for",
                    file, request_.name.repository));
  }

  [[nodiscard]] HubChoice choose() const {
    constexpr std::size_t most_shown = 30;
    if (std::optional<HubChoice> choice = choose_hub_files(request_, paths_)) return *choice;
    const config::HubModel& name = request_.name;
    std::vector<std::string> offered;
    for (const std::string& path : paths_) {
      if (offered.size() < most_shown && (is_model_name(path) || (request_.is_draft && is_draft_name(path))))
        offered.push_back(name.path.empty() ? model_name_of(path) : path);
    }
    if (offered.empty() || is_draft_name(name.path) || is_draft_name(name.quant)) {
      if (const auto head = choose_hub_files({name, true}, paths_)) throw only_a_draft_head(head->file);
    }
    if (offered.empty())
      throw std::runtime_error(
          fmt::format("{} has no GGUF model; look for a repository whose name ends in -GGUF", name.repository));
    const std::string asked = name.quant + (name.quant.empty() || name.path.empty() ? "" : " in ") + name.path;
    throw std::runtime_error(fmt::format("{} has no {}. It has {}", name.repository, asked, fmt::join(offered, ", ")));
  }

  // Throws unless each is listed with its checksum, and all have room.
  [[nodiscard]] std::vector<RemoteFile> files_of(const HubChoice& choice, bool wants_projector) const {
    std::vector<std::string> wanted = parts_of(choice.file);
    if (wants_projector && !choice.projector.empty()) wanted.insert(wanted.begin(), choice.projector);
    std::vector<RemoteFile> files;
    std::uint64_t missing_bytes = 0;
    for (const std::string& path : wanted) {
      const auto found = std::ranges::find(listed_, path, &RemoteFile::name);
      if (found == listed_.end()) throw std::runtime_error(fmt::format("{} lacks {}", request_.name.repository, path));
      const RemoteFile& file = files.emplace_back(*found);
      if (fs::exists(snapshot() / path)) continue;
      if (file.sha256.empty())
        throw std::runtime_error(
            fmt::format("the hub gives no checksum for {}; a gated repository needs a valid HF_TOKEN", path));
      const fs::path partial = blob_of(file).string() + ".incomplete";
      std::error_code is_absent;
      const std::uint64_t stored = fs::file_size(partial, is_absent);
      if (!fs::exists(blob_of(file)))
        missing_bytes += file.size_bytes - (is_absent ? 0 : std::min(stored, file.size_bytes));
    }
    fs::path existing = folder_ / "blobs";
    while (!fs::exists(existing)) existing = existing.parent_path();
    if (fs::space(existing).available < missing_bytes) {
      throw std::runtime_error(
          fmt::format("{} needs {} MB more, and {} has no room for that; HF_HUB_CACHE names another folder",
                      choice.file, missing_bytes / 1'000'000, existing.string()));
    }
    return files;
  }

  void obtain(const RemoteFile& file) {
    const fs::path link = snapshot() / file.name;
    if (!fs::exists(link)) {
      const fs::path blob = blob_of(file);
      const Descriptor lock = wait_for_lock(file);
      if (!fs::exists(blob))
        client_.fetch(file, blob, [this](std::uint64_t stored) { return progress_(share(stored)); });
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

  HubRequest request_;
  Progress progress_;
  HubClient client_;
  bool is_newest_;
  std::string commit_;
  std::vector<RemoteFile> listed_;
  std::vector<std::string> paths_;  // of the listed files that may still be chosen
  fs::path folder_ = hub_folder_of(request_.name.repository);
  std::uint64_t total_bytes_ = 0;
  std::uint64_t done_bytes_ = 0;
};

ModelPaths paths_of_choice(const CachedChoice& cached, bool wants_projector) {
  const bool sees = wants_projector && !cached.choice.projector.empty();
  return {cached.snapshot / cached.choice.file, sees ? cached.snapshot / cached.choice.projector : fs::path()};
}

void check_hub_request(const HubRequest& request) {
  if (!find_cached(request)) HubFetch(request, "", false, [](double) { return true; }).check();
}

ModelPaths fetch_hub_request(const HubRequest& request, bool wants_projector, const Progress& progress) {
  const std::optional<CachedChoice> cached = find_cached(request);
  if (!cached) return paths_of_choice(HubFetch(request, "", false, progress).run(wants_projector), wants_projector);
  ModelPaths paths = paths_of_choice(*cached, wants_projector);
  const bool lacks_projector = !paths.projector.empty() && !fs::exists(paths.projector);
  if (cached->is_noted && !lacks_projector) return paths;
  try {
    // A draft head is often added to a repository after the model that the cache has.
    const std::string commit = request.is_draft ? "" : cached->snapshot.filename().string();
    return paths_of_choice(HubFetch(request, commit, true, progress).run(wants_projector), wants_projector);
  } catch (const std::runtime_error& error) {
    if (lacks_projector) paths.projector.clear();
    log::warn("using the downloaded copy of {}, {}, since the hub gave no usable answer: {}", request.name.repository,
              paths.model.filename().string(), error.what());
    return paths;
  }
}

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
  const std::optional<CachedChoice> cached = find_cached({model});
  return cached ? std::optional(paths_of_choice(*cached, true)) : std::nullopt;
}

void check_available(const config::HubModel& model) { check_hub_request({model}); }

ModelPaths fetch_model(const config::HubModel& model, bool wants_projector, const Progress& progress) {
  return fetch_hub_request({model}, wants_projector, progress);
}

std::optional<fs::path> cached_draft(const config::HubModel& draft) {
  const std::optional<CachedChoice> cached = find_cached({draft, true});
  return cached ? std::optional(cached->snapshot / cached->choice.file) : std::nullopt;
}

void check_draft_available(const config::HubModel& draft) { check_hub_request({draft, true}); }

fs::path fetch_draft(const config::HubModel& draft, const Progress& progress) {
  return fetch_hub_request({draft, true}, false, progress).model;
}

}  // namespace warmline::workers
