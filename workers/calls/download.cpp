#include "workers/calls/download.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <stdexcept>

#include <curl/curl.h>
#include <fmt/format.h>
#include <netdb.h>
#include <sys/socket.h>

#include "base/descriptor.hpp"
#include "base/files.hpp"
#include "config/public_address.hpp"
#include "workers/calls/retrier.hpp"

namespace warmline::workers {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds progress_interval{5};

struct Body {
  std::ostream& out;
  const DownloadOptions& options;
  std::uint64_t received = 0;
};

std::size_t write_body(char* data, std::size_t /*always one*/, std::size_t size, void* target) noexcept {
  Body& body = *static_cast<Body*>(target);
  if (size > body.options.max_bytes - body.received) return 0;
  body.received += size;
  return body.out.write(data, static_cast<std::streamsize>(size)) ? size : 0;
}

int report_progress(void* target, curl_off_t, curl_off_t, curl_off_t, curl_off_t) noexcept {
  const Body& body = *static_cast<const Body*>(target);
  return !body.options.goes_on || body.options.goes_on(body.received) ? 0 : 1;
}

// It gets the very address that is connected to, so no name can resolve differently in between.
curl_socket_t open_public_socket(void* /*unused*/, curlsocktype /*purpose*/, curl_sockaddr* target) noexcept {
  std::array<char, NI_MAXHOST> address{};
  if (::getnameinfo(&target->addr, target->addrlen, address.data(), address.size(), nullptr, 0, NI_NUMERICHOST) != 0 ||
      !config::is_public_address(address.data()))
    return CURL_SOCKET_BAD;
  return ::socket(target->family, target->socktype, target->protocol);
}

std::string last_header(CURL* easy, const char* name) {
  curl_header* header = nullptr;
  return curl_easy_header(easy, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK ? header->value : "";
}

Downloaded::End end_of(CURLcode code, const Downloaded& answer, bool was_redirected) {
  using enum Downloaded::End;
  switch (code) {
    case CURLE_OK:
      return whole;
    case CURLE_ABORTED_BY_CALLBACK:
      return cancelled;
    case CURLE_RANGE_ERROR:
      return cannot_resume;
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_GOT_NOTHING:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM:
      return broke_off;
    default:
      break;
  }
  const long status = answer.status;
  const bool is_busy = status >= 500 || status == 408 || status == 429 || answer.retry_after > Seconds();
  // A redirect to a CDN is signed for a limited time, and the next request gets a new one.
  const bool may_have_expired = status == 403 && was_redirected;
  return is_busy || may_have_expired || (status / 100 == 2 && code != CURLE_WRITE_ERROR) ? broke_off : refused;
}

Downloaded outcome_of(CURL* easy, CURLcode code) {
  Downloaded result{.link = last_header(easy, "Link")};
  curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &result.status);
  if (result.status >= 400) {
    curl_off_t seconds = 0;
    curl_easy_getinfo(easy, CURLINFO_RETRY_AFTER, &seconds);
    const Seconds reset = result.status == 429 ? rate_limit_reset(last_header(easy, "RateLimit")) : Seconds();
    result.retry_after = std::max(Seconds(static_cast<double>(seconds)), reset);
  }
  long redirects = 0;
  curl_easy_getinfo(easy, CURLINFO_REDIRECT_COUNT, &redirects);
  result.end = end_of(code, result, redirects > 0);
  return result;
}

Downloaded append_range(const RemoteFile& file, const FileOptions& options, const fs::path& partial,
                        std::chrono::steady_clock::time_point& next_report) {
  std::ofstream out(partial, std::ios::binary | std::ios::app);
  if (!out) throw_errno("cannot write " + partial.string());
  const std::uint64_t offset = fs::file_size(partial);
  if (offset >= file.size_bytes) return {};
  const std::uint64_t rest = file.size_bytes - offset;
  if (fs::space(partial).available < rest) {
    throw std::runtime_error(fmt::format("{} needs {} MB more, and {} has no room for that", file.name,
                                         rest / 1'000'000, partial.parent_path().string()));
  }
  const auto goes_on = [&](std::uint64_t received) {
    if (const auto now = std::chrono::steady_clock::now(); now >= next_report) {
      next_report = now + progress_interval;
      options.report(fmt::format("downloading {}: {} of {} MB", file.name, (offset + received) / 1'000'000,
                                 file.size_bytes / 1'000'000));
    }
    return !options.goes_on || options.goes_on(offset + received);
  };
  // A server that knows no ranges sends the whole file.
  Downloaded result = download(file.url,
                               {.max_bytes = rest,
                                .offset = offset,
                                .length = std::min(rest, options.range_bytes),
                                .token = options.token,
                                .goes_on = goes_on},
                               out);
  if (!out.flush()) throw_errno("cannot write " + partial.string());
  return result;
}

Downloaded append_with_retries(const RemoteFile& file, const FileOptions& options, const fs::path& partial) {
  using enum Downloaded::End;
  const auto stored = [&] { return fs::exists(partial) ? fs::file_size(partial) : 0; };
  Retrier retrier(file.name, options.report, [&] { return !options.goes_on || options.goes_on(stored()); });
  std::uint64_t furthest = 0;  // a server that cannot resume makes progress only beyond this
  auto next_report = std::chrono::steady_clock::now();
  for (bool has_delivered = false;;) {
    const std::uint64_t before = stored();
    Downloaded result = append_range(file, options, partial, next_report);
    const std::uint64_t size = stored();
    if (size > before && size > furthest) {
      retrier.note_progress();
      has_delivered = true;
      furthest = size;
    }
    if (result.end == whole) {
      if (result.status != 206 || size == before || size >= file.size_bytes) return result;
      continue;
    }
    if (result.end == cannot_resume) fs::remove(partial);
    // A 403 before the first byte is more often a firewall's than a passing one.
    if (!retrier.wait_after(result, has_delivered || (options.is_only_source && result.status != 403))) return result;
  }
}

}  // namespace

Downloaded download(const std::string& url, const DownloadOptions& options, std::ostream& out) {
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle(curl_easy_init(), curl_easy_cleanup);
  CURL* easy = handle.get();
  Body body{out, options};
  std::array<char, CURL_ERROR_SIZE> error{};
  curl_easy_setopt(easy, CURLOPT_URL, url.c_str());
  curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, url.starts_with("https:") ? "https" : "http,https");
  curl_easy_setopt(easy, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(easy, CURLOPT_MAXREDIRS, 10L);
  curl_easy_setopt(easy, CURLOPT_USERAGENT, "warmline");  // GitHub's API refuses a request without one
  curl_easy_setopt(easy, CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, options.connect_s);
  curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);  // or a timeout would still wait for the name's lookup
  curl_easy_setopt(easy, CURLOPT_LOW_SPEED_LIMIT, 1024L);
  curl_easy_setopt(easy, CURLOPT_LOW_SPEED_TIME, options.stall_s);
  curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, error.data());
  curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, write_body);
  curl_easy_setopt(easy, CURLOPT_WRITEDATA, &body);
  curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(easy, CURLOPT_RESUME_FROM_LARGE, static_cast<curl_off_t>(options.offset));
  // With CURLOPT_RANGE in place of this header, libcurl would not check where the answer starts.
  const std::string range = fmt::format("Range: bytes={}-{}", options.offset, options.offset + options.length - 1);
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
      options.length > 0 ? curl_slist_append(nullptr, range.c_str()) : nullptr, curl_slist_free_all);
  curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(easy, CURLOPT_NOPROGRESS, 0L);
  curl_easy_setopt(easy, CURLOPT_XFERINFOFUNCTION, report_progress);
  curl_easy_setopt(easy, CURLOPT_XFERINFODATA, &body);
  if (options.public_only) {
    curl_easy_setopt(easy, CURLOPT_PROXY, "");  // a proxy would choose the address itself
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, open_public_socket);
  }
  if (!options.token.empty()) {
    curl_easy_setopt(easy, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(easy, CURLOPT_XOAUTH2_BEARER, options.token.c_str());
  }
  for (const char* name : {"SSL_CERT_FILE", "CURL_CA_BUNDLE"}) {
    if (const char* roots = std::getenv(name); roots != nullptr && *roots != '\0')
      curl_easy_setopt(easy, CURLOPT_CAINFO, roots);
  }
  const CURLcode code = curl_easy_perform(easy);
  Downloaded result = outcome_of(easy, code);
  curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, nullptr);
  result.error = code == CURLE_WRITE_ERROR
                     ? fmt::format("it is larger than {} bytes", options.offset + options.max_bytes)
                     : std::string(error.data());
  return result;
}

Downloaded download_file(const RemoteFile& file, const FileOptions& options, const fs::path& target) {
  const fs::path partial = target.string() + ".incomplete";
  fs::create_directories(target.parent_path());
  // If an earlier run left a start, a wrong digest may be that start's fault.
  for (bool has_old_start = fs::exists(partial);; has_old_start = false) {
    Downloaded result = append_with_retries(file, options, partial);
    if (result.end != Downloaded::End::whole) return result;
    const std::string digest = sha256_of(partial);
    if (digest == file.sha256) {
      fs::rename(partial, target);
      return result;
    }
    fs::remove(partial);
    if (!has_old_start) {
      throw std::runtime_error(fmt::format("wrong checksum: {} has the SHA-256 digest {}, and should have {}",
                                           file.name, digest, file.sha256));
    }
  }
}

}  // namespace warmline::workers
