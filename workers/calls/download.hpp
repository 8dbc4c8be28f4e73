#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <ostream>
#include <string>

#include "base/time.hpp"

// GET requests to the outside world. Unlike a call to a worker, they obey the proxy variables and follow redirects.
namespace warmline::workers {

struct DownloadOptions {
  long connect_s = 15;
  long stall_s = 60;
  std::uint64_t max_bytes = 0;  // of what this request brings
  std::uint64_t offset = 0;     // the first byte that is wanted
  std::uint64_t length = 0;     // of the range that is asked for. 0: to the end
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
  std::string link;       // the Link header
  Seconds retry_after{};  // the wait that a refusal asks for, if any
};

[[nodiscard]] Downloaded download(const std::string& url, const DownloadOptions& options, std::ostream& out);

// A file whose size and digest are known beforehand.
struct RemoteFile {
  std::string name;  // for messages
  std::string url;
  std::string sha256;  // in hex
  std::uint64_t size_bytes = 0;
};

struct FileOptions {
  std::string token;
  std::function<void(const std::string& line)> report;  // of progress, at the start and every few seconds
  std::function<bool(std::uint64_t stored)> goes_on;    // optional
  std::uint64_t range_bytes = 0;                        // the most that one request asks for. 0: no limit
  bool is_only_source = false;  // so an outage is waited out even before the first byte has come
};

// Goes on from what `target`.incomplete holds, and tries again as workers/calls/retrier.hpp says. `target` exists only
// once its digest is right. Returns how the last request ended. Throws std::runtime_error for a wrong digest or trouble
// with the disk.
[[nodiscard]] Downloaded download_file(const RemoteFile& file, const FileOptions& options,
                                       const std::filesystem::path& target);

}  // namespace warmline::workers
