#include "workers/install/github.hpp"

#include <chrono>
#include <fstream>
#include <sstream>
#include <stdexcept>

#include <fmt/format.h>

#include "base/descriptor.hpp"
#include "base/files.hpp"
#include "workers/download.hpp"
#include "workers/install/commands.hpp"
#include "workers/launch/launch_spec.hpp"

namespace warmline::workers::install {
namespace {

using End = Downloaded::End;

constexpr int download_tries = 3;

}  // namespace

std::string ask_github(std::string_view path) {
  std::string api = variable("WARMLINE_GITHUB_API");
  if (api.empty()) api = "https://api.github.com";
  if (api.ends_with('/')) api.pop_back();
  std::ostringstream answer;
  // The fallback waits for this to fail, so a network that drops packets must not hold it up for long.
  const DownloadOptions briefly{.connect_s = 3, .stall_s = 10, .max_bytes = std::uint64_t{32} << 20};
  const Downloaded transfer = workers::download(fmt::format("{}/repos/{}", api, path), briefly, answer);
  if (transfer.end == End::whole) return answer.str();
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

void download(const Asset& asset, const std::filesystem::path& file) {
  if (asset.sha256.empty()) {
    throw std::runtime_error(fmt::format("{} has no SHA-256 digest, so it cannot be verified", asset.name));
  }
  if (asset.size_bytes >= 1'000'000)
    say(fmt::format("Downloading {} ({} MB)", asset.name, asset.size_bytes / 1'000'000));
  for (int tries = 1;; ++tries) {
    std::ofstream out(file, std::ios::binary);
    const auto tell_progress = [&, last = std::chrono::steady_clock::now()](std::uint64_t received) mutable {
      if (const auto now = std::chrono::steady_clock::now(); now - last >= progress_interval) {
        last = now;
        say(fmt::format("{} of {} MB", received / 1'000'000, asset.size_bytes / 1'000'000));
      }
      return true;
    };
    const Downloaded transfer =
        workers::download(asset.url, {.max_bytes = asset.size_bytes, .goes_on = tell_progress}, out);
    if (!out.flush()) throw_errno("cannot write " + file.string());
    if (transfer.end == End::whole) break;
    if (tries == download_tries || transfer.end != End::broke_off) {
      throw std::runtime_error(fmt::format("cannot download {}: {}", asset.name, transfer.error));
    }
  }
  if (const std::string digest = sha256_of(file); digest != asset.sha256) {
    throw std::runtime_error(
        fmt::format("{} has the SHA-256 digest {}, and should have {}", asset.name, digest, asset.sha256));
  }
}

}  // namespace warmline::workers::install
