#include "workers/launch/engine_log.hpp"

#include <algorithm>
#include <utility>

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <re2/re2.h>
#include <sys/stat.h>

#include "base/files.hpp"

namespace warmline::workers {
namespace {

constexpr std::size_t tail_lines = 20;
constexpr std::size_t complaint_lines = 4;
constexpr std::size_t longest_line = 16384;
constexpr std::size_t longest_shown = 400;

// Where a prompt leaves its slot's tokens, the engine prints the text of both, which may span lines, then their ids.
bool opens_quote(std::string_view line) {
  return line.find("| old: ...") != std::string_view::npos || line.find("| new: ...") != std::string_view::npos;
}

bool lists_token_ids(std::string_view line) {
  return line.find("| task ") != std::string_view::npos &&
         line.find_first_not_of(" 0123456789", line.rfind('|') + 1) == std::string_view::npos;
}

}  // namespace

std::string LogTail::append(std::string_view output) {
  std::string kept;
  for (const char c : output) {
    if (c == '\n') {
      end_line(kept);
    } else if (line_.size() < longest_line) {
      line_ += c;
    }
  }
  return kept;
}

void LogTail::end_line(std::string& kept) {
  static const RE2 error(R"((?i)error|failed|invalid|unknown|cannot|out of memory|no such|not found)", RE2::Latin1);
  auto line = std::exchange(line_, {});
  if (opens_quote(line)) {
    quoting_ = true;
  } else if (lists_token_ids(line)) {
    quoting_ = false;
  } else if (!quoting_) {
    kept.append(line).push_back('\n');
    line.resize(std::min(line.size(), longest_shown));
    if (RE2::PartialMatch(line, error)) errors_.push_back(line);
    if (errors_.size() > 2 * complaint_lines) errors_.pop_front();
    lines_.push_back(std::move(line));
    if (lines_.size() > max_lines_) lines_.pop_front();
  }
}

std::deque<std::string> LogTail::lines() const {
  std::deque<std::string> all = lines_;
  if (!line_.empty() && !quoting_ && !opens_quote(line_)) all.push_back(line_.substr(0, longest_shown));
  return all;
}

std::string LogTail::complaint() const {
  std::deque<std::string> shown = lines();
  while (shown.size() > complaint_lines) shown.pop_front();
  return fmt::to_string(fmt::join(errors_.empty() ? shown : errors_, " | "));
}

EngineLog::EngineLog(std::filesystem::path file, std::size_t max_bytes)
    : file_(std::move(file)), max_bytes_(max_bytes), tail_(tail_lines) {
  open();
}

EngineLog::~EngineLog() {
  if (tail_.is_mid_line()) append("\n");
}

void EngineLog::open() {
  fd_ = Descriptor(::open(file_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR));
  struct stat status{};
  size_ = fd_ && ::fstat(fd_.get(), &status) == 0 ? static_cast<std::size_t>(status.st_size) : 0;
}

void EngineLog::append(std::string_view output) {
  const std::string lines = tail_.append(output);
  if (lines.empty()) return;
  if (size_ + lines.size() > max_bytes_) {
    std::error_code ignored;
    std::filesystem::rename(file_, file_.string() + ".1", ignored);
    open();
  }
  if (fd_ && size_ < max_bytes_ && ::write(fd_.get(), lines.data(), lines.size()) > 0) size_ += lines.size();
}

std::string EngineLog::tail() const {
  const std::deque<std::string> lines = tail_.lines();
  return lines.empty() ? "  (no output)" : fmt::format("  {}", fmt::join(lines, "\n  "));
}

std::string replica_name(std::string_view model, std::size_t replica) { return fmt::format("{}-{}", model, replica); }

std::filesystem::path log_file(const std::filesystem::path& log_dir, std::string replica) {
  std::ranges::replace(replica, '/', '_');  // models are often named "maker/model"
  return log_dir / (replica + ".log");
}

// A log of an earlier release has quotes, and only from its start is it known whether a line is part of one.
std::deque<std::string> read_log(const std::filesystem::path& file, std::size_t lines) {
  LogTail tail(lines);
  tail.append(read_file(file.string() + ".1"));
  tail.append(read_file(file));
  return tail.lines();
}

// A file is emptied in place, since a running engine's output goes on into it.
void erase_logs(const std::filesystem::path& log_dir, const std::optional<std::string>& model) {
  static const RE2 name_of_log(R"((.*)-\d+\.log(?:\.1)?)", RE2::Latin1);
  std::error_code no_folder;
  for (const auto& entry : std::filesystem::directory_iterator(log_dir, no_folder)) {
    std::string owner;
    if (entry.is_symlink() || !RE2::FullMatch(entry.path().filename().string(), name_of_log, &owner)) continue;
    if (!model || log_file(log_dir, *model) == log_file(log_dir, owner)) std::filesystem::resize_file(entry.path(), 0);
  }
}

}  // namespace warmline::workers
