#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <ostream>
#include <string>

// GET requests to the outside world. Unlike a call to a worker, they obey the proxy variables and follow redirects.
namespace warmline::workers {

// How often a download that people wait for is reported.
inline constexpr std::chrono::seconds progress_interval{5};

struct DownloadOptions {
  long connect_s = 15;
  long stall_s = 60;
  std::uint64_t max_bytes = 0;  // of what this request brings
  std::uint64_t offset = 0;     // the first byte that is wanted
  std::string token;            // a bearer token, which does not follow a redirect to another host
  // For a stranger's URL. Each connection, also after a redirect, must go straight to a public address.
  bool public_only = false;
  std::function<bool(std::uint64_t received)> goes_on;  // optional; called about once a second, or more often
};

struct Downloaded {
  enum class End : std::uint8_t { whole, refused, broke_off, cannot_resume, cancelled };

  End end = End::whole;
  long status = 0;
  std::string error;
  std::string link;  // the Link header
};

[[nodiscard]] Downloaded download(const std::string& url, const DownloadOptions& options, std::ostream& out);

}  // namespace warmline::workers
