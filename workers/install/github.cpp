#include "workers/install/github.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <sstream>
#include <stdexcept>

#include <fmt/format.h>
#include <re2/re2.h>

#include "transcript/json/outline.hpp"
#include "workers/launch/launch_spec.hpp"

namespace warmline::workers::install {
namespace {

using ByToolkit = std::map<Toolkit, const RemoteFile*>;

ByToolkit archives_by_toolkit(const Release& release, const std::string& before, const std::string& after) {
  const RE2 pattern(RE2::QuoteMeta(before) + R"((\d+)\.(\d+)(?:\.\d+)?)" + RE2::QuoteMeta(after));
  ByToolkit found;
  for (const RemoteFile& asset : release.assets) {
    if (Toolkit kit; RE2::FullMatch(asset.name, pattern, &kit.major, &kit.minor)) found[kit] = &asset;
  }
  return found;
}

// A driver runs any older toolkit's code in full. Of a later toolkit with its own major version, it runs only the code
// that was compiled for the very card, so that is the second choice. Without a driver, the oldest suits the most hosts.
const RemoteFile* suited_to_driver(const ByToolkit& offered, const std::optional<Toolkit>& driver) {
  if (offered.empty()) return nullptr;
  if (!driver) return offered.begin()->second;
  const auto later = offered.upper_bound(*driver);
  if (later != offered.begin()) return std::prev(later)->second;
  if (later->first.major == driver->major) return later->second;
  throw std::runtime_error(fmt::format("it needs a driver for CUDA {}, and this one is for CUDA {}.{}",
                                       later->first.major, driver->major, driver->minor));
}

const RemoteFile* engine_archive(const Release& release, Backend backend, const Machine& machine) {
  if (machine.system == System::other || machine.processor == Processor::other) return nullptr;
  const std::string start = fmt::format("llama-{}-bin-", release.tag);
  const std::string end = machine.processor == Processor::x64 ? "-x64.tar.gz" : "-arm64.tar.gz";
  if (machine.system == System::macos) {
    return backend == Backend::cpu || backend == Backend::metal ? release.find(start + "macos" + end) : nullptr;
  }
  switch (backend) {
    case Backend::cpu:
      return release.find(start + "ubuntu" + end);
    case Backend::vulkan:
      return release.find(start + "ubuntu-vulkan" + end);
    case Backend::cuda:
      return suited_to_driver(archives_by_toolkit(release, start + "ubuntu-cuda-", end), machine.cuda);
    case Backend::hip: {
      const ByToolkit offered = archives_by_toolkit(release, start + "ubuntu-rocm-", end);
      return offered.empty() ? nullptr : offered.rbegin()->second;
    }
    case Backend::metal:
      break;
  }
  return nullptr;
}

using ReleaseNumber = std::array<int, 3>;

std::optional<ReleaseNumber> release_number(const std::string& tag) {
  int major = 0;
  int minor = 0;
  int patch = 0;
  if (!RE2::FullMatch(tag, R"(v(\d{1,9})\.(\d{1,9})\.(\d{1,9}))", &major, &minor, &patch)) return std::nullopt;
  return ReleaseNumber{major, minor, patch};
}

}  // namespace

const RemoteFile* Release::find(std::string_view name) const {
  const auto found = std::ranges::find(assets, name, &RemoteFile::name);
  return found == assets.end() ? nullptr : &*found;
}

Release parse_release(std::string_view text) {
  const auto answer = json::Outline::lenient(text);
  Release release{.tag = answer["tag_name"].text()};
  if (!RE2::FullMatch(release.tag, R"(\w[\w.-]{0,63})") || !answer["assets"].is_array()) {
    throw std::runtime_error("the release API's answer is not a release");
  }
  RE2::PartialMatch(answer["published_at"].text(), R"(^(\d{4}-\d\d-\d\d)T)", &release.date);
  for (const json::Value item : answer["assets"]) {
    RemoteFile asset{.name = item["name"].text(),
                     .url = item["browser_download_url"].text(),
                     .size_bytes = item["size"].count().value_or(0)};
    RE2::FullMatch(item["digest"].text(), "sha256:([0-9a-f]{64})", &asset.sha256);
    release.assets.push_back(std::move(asset));
  }
  return release;
}

std::optional<std::string> parse_tag(std::string_view text) {
  const std::string whole(text);
  std::string number;
  if (RE2::FullMatch(whole, R"(b?(\d{1,9})\s*)", &number)) return "b" + number;
  if (RE2::FullMatch(whole, R"(v?(\d{1,9}\.\d{1,9}\.\d{1,9})\s*)", &number)) return "v" + number;
  return std::nullopt;
}

std::vector<RemoteFile> choose_archives(const Release& release, Backend backend, const Machine& machine) {
  const RemoteFile* engine = engine_archive(release, backend, machine);
  if (engine == nullptr) throw std::runtime_error(fmt::format("{} has none for this system", release.tag));
  if (backend != Backend::cuda) return {*engine};
  const RemoteFile* libraries = release.find("cudart-" + engine->name);
  if (libraries == nullptr) throw std::runtime_error(fmt::format("{} lacks cudart-{}", release.tag, engine->name));
  return {*engine, *libraries};
}

std::optional<Toolkit> toolkit_in(const std::string& name) {
  Toolkit kit;
  if (!RE2::PartialMatch(name, R"(-(?:cuda|rocm)-(\d+)\.(\d+))", &kit.major, &kit.minor)) return std::nullopt;
  return kit;
}

std::vector<std::string> earlier_releases(std::string_view tags, const std::string& newest) {
  const auto limit = release_number(newest);
  const auto listed = json::Outline::lenient(tags);
  if (!listed.root().is_array()) throw std::runtime_error("the API's answer is not a list of tags");
  std::map<ReleaseNumber, std::string, std::greater<>> earlier;
  for (const json::Value entry : listed.root()) {
    std::string tag;
    RE2::FullMatch(entry["ref"].text(), "refs/tags/(.*)", &tag);
    if (const auto number = release_number(tag); number && (!limit || *number < *limit)) earlier[*number] = tag;
  }
  std::vector<std::string> chosen;
  for (const std::ptrdiff_t back : {1, 3, 9, 27}) {
    if (earlier.empty()) break;
    const std::string& tag = std::next(earlier.begin(), std::min(back, std::ssize(earlier)) - 1)->second;
    if (chosen.empty() || chosen.back() != tag) chosen.push_back(tag);
  }
  return chosen;
}

std::string ask_github(std::string_view path) {
  std::string api = variable("WARMLINE_GITHUB_API");
  if (api.empty()) api = "https://api.github.com";
  if (api.ends_with('/')) api.pop_back();
  std::ostringstream answer;
  // The fallback waits for this to fail, so a network that drops packets must not hold it up for long.
  const DownloadOptions briefly{.connect_s = 3, .stall_s = 10, .max_bytes = std::uint64_t{32} << 20};
  const Downloaded transfer = download(fmt::format("{}/repos/{}", api, path), briefly, answer);
  if (transfer.end == Downloaded::End::whole) return answer.str();
  if (transfer.status == 404 || transfer.status == 422) throw std::runtime_error(fmt::format("GitHub has no {}", path));
  if (transfer.status == 403 || transfer.status == 429) {
    throw std::runtime_error(fmt::format(
        "GitHub's API answered {}: it is blocked here, or this address is past its rate limit of 60 requests an hour",
        transfer.status));
  }
  throw std::runtime_error("GitHub's API is out of reach: " + transfer.error);
}

Release fetch_release(std::string_view repository, const std::string& tag) {
  Release release =
      parse_release(ask_github(fmt::format("{}/releases/{}", repository, tag.empty() ? "latest" : "tags/" + tag)));
  if (!tag.empty() && release.tag != tag) {
    throw std::runtime_error(fmt::format("the release API gave {} when asked for {}", release.tag, tag));
  }
  return release;
}

// The list of releases would not do: it has dozens of nightly builds for each numbered release.
std::vector<std::string> fetch_earlier_releases(const std::string& newest) {
  return earlier_releases(ask_github(fmt::format("{}/git/matching-refs/tags/v", engine_repository)), newest);
}

}  // namespace warmline::workers::install
