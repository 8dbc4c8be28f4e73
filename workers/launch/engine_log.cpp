#include "workers/launch/engine_log.hpp"

#include <utility>

#include <fcntl.h>
#include <sys/stat.h>

namespace warmline::workers {
namespace {

constexpr std::size_t tail_lines = 20;
constexpr std::size_t longest_line = 400;

// Where a prompt leaves its slot's tokens, the engine prints the text of both, which may span lines, then their ids.
bool opens_quote(std::string_view line) {
  return line.find("| old: ...") != std::string_view::npos || line.find("| new: ...") != std::string_view::npos;
}

bool lists_token_ids(std::string_view line) {
  return line.find("| task ") != std::string_view::npos &&
         line.find_first_not_of(" 0123456789", line.rfind('|') + 1) == std::string_view::npos;
}

}  // namespace

EngineLog::EngineLog(std::filesystem::path file, std::size_t max_bytes)
    : file_(std::move(file)), max_bytes_(max_bytes) {
  open();
}

void EngineLog::open() {
  fd_ = Descriptor(::open(file_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR));
  struct stat status{};
  size_ = fd_ && ::fstat(fd_.get(), &status) == 0 ? static_cast<std::size_t>(status.st_size) : 0;
}

void EngineLog::append(std::string_view output) {
  if (output.empty()) return;
  if (size_ + output.size() > max_bytes_) {
    std::error_code ignored;
    std::filesystem::rename(file_, file_.string() + ".1", ignored);
    open();
  }
  if (fd_ && size_ < max_bytes_ && ::write(fd_.get(), output.data(), output.size()) > 0) size_ += output.size();

  for (const char c : output) {
    if (c == '\n') {
      end_line();
    } else if (line_.size() < longest_line) {
      line_ += c;
    }
  }
}

void EngineLog::end_line() {
  auto line = std::exchange(line_, {});
  if (opens_quote(line)) {
    quoting_ = true;
  } else if (lists_token_ids(line)) {
    quoting_ = false;
  } else if (!quoting_) {
    lines_.push_back(std::move(line));
    if (lines_.size() > tail_lines) lines_.pop_front();
  }
}

std::string EngineLog::tail() const {
  std::string text;
  for (const auto& line : lines_) text.append("\n  ").append(line);
  if (!line_.empty() && !quoting_ && !opens_quote(line_)) text.append("\n  ").append(line_);
  return text.empty() ? "  (no output)" : text.substr(1);
}

}  // namespace warmline::workers
