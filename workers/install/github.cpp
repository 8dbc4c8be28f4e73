#include "workers/install/github.hpp"

#include <array>
#include <fstream>
#include <memory>
#include <sstream>
#include <stdexcept>

#include <curl/curl.h>
#include <fmt/format.h>

#include "workers/descriptor.hpp"
#include "workers/install/commands.hpp"
#include "workers/install/files.hpp"
#include "workers/launch/launch_spec.hpp"

namespace warmline::workers::install {
namespace {

struct Limits {
  long connect_s;
  long stall_s;
  std::uint64_t size_bytes;
};

// The fallback waits for this to fail, so a network that drops packets must not hold it up for long.
constexpr Limits api_limits{.connect_s = 3, .stall_s = 10, .size_bytes = std::uint64_t{32} << 20};
constexpr int download_tries = 3;

struct Body {
  std::ostream& out;
  std::uint64_t room_bytes;
};

struct Transfer {
  CURLcode code = CURLE_OK;
  long status = 0;
  std::string error;
};

std::size_t write_body(char* data, std::size_t /*always one*/, std::size_t size, void* target) noexcept {
  Body& body = *static_cast<Body*>(target);
  if (size > body.room_bytes) return 0;
  body.room_bytes -= size;
  return body.out.write(data, static_cast<std::streamsize>(size)) ? size : 0;
}

// Unlike a call to a worker, this obeys the proxy variables and follows redirects.
Transfer get(const std::string& url, const Limits& limits, std::ostream& out) {
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle(curl_easy_init(), curl_easy_cleanup);
  CURL* easy = handle.get();
  Body body{out, limits.size_bytes};
  std::array<char, CURL_ERROR_SIZE> error{};
  curl_easy_setopt(easy, CURLOPT_URL, url.c_str());
  curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, url.starts_with("https:") ? "https" : "http,https");
  curl_easy_setopt(easy, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(easy, CURLOPT_MAXREDIRS, 10L);
  curl_easy_setopt(easy, CURLOPT_USERAGENT, "warmline");  // the API refuses a request without one
  curl_easy_setopt(easy, CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, limits.connect_s);
  curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);  // or a timeout would still wait for the name's lookup
  curl_easy_setopt(easy, CURLOPT_LOW_SPEED_LIMIT, 1024L);
  curl_easy_setopt(easy, CURLOPT_LOW_SPEED_TIME, limits.stall_s);
  curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, error.data());
  curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, write_body);
  curl_easy_setopt(easy, CURLOPT_WRITEDATA, &body);
  if (const auto roots = variable("CURL_CA_BUNDLE"); !roots.empty()) {
    curl_easy_setopt(easy, CURLOPT_CAINFO, roots.c_str());
  }
  Transfer transfer{.code = curl_easy_perform(easy)};
  curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &transfer.status);
  curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, nullptr);
  transfer.error = transfer.code == CURLE_WRITE_ERROR ? fmt::format("it is larger than {} bytes", limits.size_bytes)
                                                      : std::string(error.data());
  return transfer;
}

bool broke_off(const Transfer& transfer) {
  return transfer.status >= 500 || (transfer.status == 200 && transfer.code != CURLE_WRITE_ERROR);
}

}  // namespace

std::string ask_github(std::string_view path) {
  std::string api = variable("WARMLINE_GITHUB_API");
  if (api.empty()) api = "https://api.github.com";
  if (api.ends_with('/')) api.pop_back();
  std::ostringstream answer;
  const Transfer transfer = get(fmt::format("{}/repos/{}", api, path), api_limits, answer);
  if (transfer.code == CURLE_OK) return answer.str();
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
    const Transfer transfer = get(asset.url, {.connect_s = 15, .stall_s = 60, .size_bytes = asset.size_bytes}, out);
    if (!out.flush()) throw_errno("cannot write " + file.string());
    if (transfer.code == CURLE_OK) break;
    if (tries == download_tries || !broke_off(transfer)) {
      throw std::runtime_error(fmt::format("cannot download {}: {}", asset.name, transfer.error));
    }
  }
  if (const std::string digest = sha256_of(file); digest != asset.sha256) {
    throw std::runtime_error(
        fmt::format("{} has the SHA-256 digest {}, and should have {}", asset.name, digest, asset.sha256));
  }
}

}  // namespace warmline::workers::install
