#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.hpp"

namespace warmline::workers {

// The last lines of an engine's output, without those in which it quotes a prompt.
class LogTail {
 public:
  explicit LogTail(std::size_t lines) : max_lines_(lines) {}

  // Returns the lines that this completes, but for those that quote a prompt.
  std::string append(std::string_view output);
  [[nodiscard]] std::deque<std::string> lines() const;
  [[nodiscard]] bool is_mid_line() const { return !line_.empty(); }
  // In one line: the last few that tell of an error, or else just the last few.
  [[nodiscard]] std::string complaint() const;

 private:
  void end_line(std::string& kept);

  std::size_t max_lines_;
  std::deque<std::string> lines_;
  std::deque<std::string> errors_;
  std::string line_;
  bool quoting_ = false;
};

// The output of one run of an engine, without its quotes of prompts, appended to a private file. At `max_bytes` the
// file moves to "<file>.1". A file that cannot be written loses the log, not the engine. For one thread at a time.
class EngineLog {
 public:
  explicit EngineLog(std::filesystem::path file, std::size_t max_bytes = std::size_t{8} << 20);
  EngineLog(const EngineLog&) = delete;
  EngineLog& operator=(const EngineLog&) = delete;
  ~EngineLog();

  void append(std::string_view output);

  // Indented, and fit for the proxy's log.
  [[nodiscard]] std::string tail() const;
  [[nodiscard]] std::string complaint() const { return tail_.complaint(); }

 private:
  void open();

  std::filesystem::path file_;
  std::size_t max_bytes_;
  Descriptor fd_;
  std::size_t size_ = 0;
  LogTail tail_;
};

[[nodiscard]] std::string replica_name(std::string_view model, std::size_t replica);
[[nodiscard]] std::filesystem::path log_file(const std::filesystem::path& log_dir, std::string replica);

// The end of a line in a replica's log. It stays valid when its file is rotated, and across restarts.
struct LogPosition {
  std::uint64_t inode = 0;
  std::uint64_t offset = 0;
  std::uint64_t check = 0;  // of the bytes before it, since a file may be emptied and an inode used again

  bool operator==(const LogPosition&) const = default;
};

// A cursor has a position for each replica, in a text that needs no escapes in a URL.
[[nodiscard]] std::string log_cursor(const std::vector<LogPosition>& positions);
[[nodiscard]] std::optional<std::vector<LogPosition>> parse_log_cursor(std::string_view cursor);

// Whole lines of a replica's log, as LogTail keeps them.
struct LogLines {
  std::deque<std::string> lines;
  LogPosition end;
};

// The last lines. It reads the whole log.
[[nodiscard]] LogLines read_log(const std::filesystem::path& file, std::size_t lines);
// The next lines after a position, from about `max_bytes` of the log. If the position is gone, the whole log is newer.
[[nodiscard]] LogLines follow_log(const std::filesystem::path& file, LogPosition after,
                                  std::size_t max_bytes = std::size_t{1} << 20);
// Empties the logs of one model, or of all. An engine's error, or a verbose engine, may quote anything. Throws
// std::system_error.
void erase_logs(const std::filesystem::path& log_dir, const std::optional<std::string>& model);

}  // namespace warmline::workers
