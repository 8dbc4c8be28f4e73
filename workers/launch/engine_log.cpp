#include "workers/launch/engine_log.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <re2/re2.h>
#include <sys/stat.h>

namespace warmline::workers {
namespace {

constexpr std::size_t tail_lines = 20;
constexpr std::size_t complaint_lines = 4;
constexpr std::size_t longest_line = 16384;
constexpr std::size_t longest_shown = 400;
constexpr std::size_t checked_log_bytes = 256;
constexpr std::size_t lines_after_lost_position = 10'000;

// Where a prompt leaves its slot's tokens, the engine prints the text of both, which may span lines, then their ids.
bool opens_quote(std::string_view line) {
  return line.find("| old: ...") != std::string_view::npos || line.find("| new: ...") != std::string_view::npos;
}

bool lists_token_ids(std::string_view line) {
  return line.find("| task ") != std::string_view::npos &&
         line.find_first_not_of(" 0123456789", line.rfind('|') + 1) == std::string_view::npos;
}

// One of a log's files, as far as it was written when it was opened.
class LogPart {
 public:
  explicit LogPart(const std::filesystem::path& file) : fd_(::open(file.c_str(), O_RDONLY | O_CLOEXEC)) {
    struct stat status{};
    if (!fd_ || ::fstat(fd_.get(), &status) != 0) return;
    inode_ = status.st_ino;
    size_ = static_cast<std::uint64_t>(status.st_size);
  }

  [[nodiscard]] std::uint64_t inode() const { return inode_; }  // 0 if it is missing
  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] bool has(LogPosition position) const {
    return position.inode == inode_ && position.offset <= size_ && position == position_at(position.offset);
  }

  [[nodiscard]] LogPosition position_at(std::uint64_t offset) const {
    const std::uint64_t count = std::min<std::uint64_t>(offset, checked_log_bytes);
    return {inode_, offset, std::hash<std::string>()(read(offset - count, count))};
  }

  [[nodiscard]] std::string read(std::uint64_t offset, std::uint64_t max_bytes) const {
    std::string bytes(std::min(size_ - offset, max_bytes), '\0');
    const ssize_t count = ::pread(fd_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    bytes.resize(static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
    return bytes;
  }

 private:
  Descriptor fd_;
  std::uint64_t inode_ = 0;
  std::uint64_t size_ = 0;
};

// The older first. They are opened the other way round, so that a rotation in between skips no file.
std::vector<LogPart> open_log_parts(const std::filesystem::path& file) {
  LogPart current(file);
  LogPart rotated(file.string() + ".1");
  std::vector<LogPart> parts;
  if (rotated.inode() != 0 && rotated.inode() != current.inode()) parts.push_back(std::move(rotated));
  if (current.inode() != 0) parts.push_back(std::move(current));
  return parts;
}

// `offset` is in the first part. A line that is still being written is left for the next read.
LogLines read_log_parts(std::span<const LogPart> parts, std::uint64_t offset, std::uint64_t max_bytes,
                        std::size_t lines) {
  LogTail tail(lines);
  LogPosition end;
  for (const LogPart& part : parts) {
    const std::string bytes = part.read(offset, max_bytes);
    const std::size_t whole = bytes.rfind('\n') + 1;
    tail.append(std::string_view(bytes).substr(0, whole));
    end = part.position_at(offset + whole);
    if (offset + bytes.size() < part.size()) break;
    max_bytes -= bytes.size();
    offset = 0;
  }
  return {tail.lines(), end};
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
LogLines read_log(const std::filesystem::path& file, std::size_t lines) {
  return read_log_parts(open_log_parts(file), 0, UINT64_MAX, lines);
}

LogLines follow_log(const std::filesystem::path& file, LogPosition after, std::size_t max_bytes) {
  const std::vector<LogPart> parts = open_log_parts(file);
  const auto first = std::ranges::find_if(parts, [&](const LogPart& part) { return part.has(after); });
  if (first == parts.end()) return read_log_parts(parts, 0, UINT64_MAX, lines_after_lost_position);
  return read_log_parts({first, parts.end()}, after.offset, std::max(max_bytes, longest_line + 1), SIZE_MAX);
}

std::string log_cursor(const std::vector<LogPosition>& positions) {
  std::string cursor;
  for (const LogPosition& at : positions) cursor += fmt::format("{:x}-{:x}-{:x}_", at.inode, at.offset, at.check);
  return cursor;
}

std::optional<std::vector<LogPosition>> parse_log_cursor(std::string_view cursor) {
  static const RE2 position("([0-9a-f]{1,16})-([0-9a-f]{1,16})-([0-9a-f]{1,16})_", RE2::Latin1);
  std::vector<LogPosition> positions;
  re2::StringPiece rest(cursor.data(), cursor.size());
  for (LogPosition at; RE2::Consume(&rest, position, RE2::Hex(&at.inode), RE2::Hex(&at.offset), RE2::Hex(&at.check));)
    positions.push_back(at);
  return rest.empty() && !positions.empty() ? std::optional(positions) : std::nullopt;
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
