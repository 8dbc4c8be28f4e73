#include "telemetry/output.hpp"

#include <cerrno>
#include <cstdlib>
#include <thread>
#include <utility>

#include <fmt/format.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.hpp"

namespace warmline {
namespace {

constexpr std::size_t max_queued_bytes = std::size_t{16} << 20U;
constexpr std::size_t block_bytes = std::size_t{16} << 10U;
constexpr auto longest_wait_to_write = std::chrono::milliseconds(100);
// At the exit, a reader that still takes blocks gets the longer time.
constexpr auto longest_stall_at_exit = std::chrono::seconds(1);
constexpr double longest_exit_s = 10;

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool is_pipe_or_socket(int fd) {
  struct stat status{};
  return ::fstat(fd, &status) == 0 && (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode));
}

bool is_same_file(int one, int other) {
  struct stat first{};
  struct stat second{};
  return ::fstat(one, &first) == 0 && ::fstat(other, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

// Redrawing a line from the background would erase what the user types.
bool is_in_background(int terminal) {
  const pid_t foreground = ::tcgetpgrp(terminal);
  return foreground > 0 && foreground != ::getpgrp();
}

// The text is lost if its reader has gone. Another program may have made a shared terminal non-blocking.
void write_fully(int fd, std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = ::write(fd, text.data(), text.size());
    if (count > 0) {
      text.remove_prefix(static_cast<std::size_t>(count));
    } else if (count < 0 && errno == EAGAIN) {
      pollfd room{.fd = fd, .events = POLLOUT};
      ::poll(&room, 1, -1);
    } else if (count == 0 || errno != EINTR) {
      return;
    }
  }
}

}  // namespace

Output::Output(int fd)
    : fd_(fd),
      is_terminal_(::isatty(fd) == 1),
      may_stall_(is_terminal_ || is_pipe_or_socket(fd)),
      takes_escapes_(is_terminal_ && variable("TERM") != "dumb"),
      takes_colors_(takes_escapes_ && variable("NO_COLOR").empty()) {}

Output& Output::standard_error() {
  static Output* const output = [] {
    std::atexit([] { standard_error().finish(); });
    return new Output(STDERR_FILENO);
  }();
  return *output;
}

Output& Output::standard_output() {
  static Output* const output = [] {
    if (standard_error().may_stall_ && is_same_file(STDOUT_FILENO, STDERR_FILENO)) return &standard_error();
    std::atexit([] { standard_output().finish(); });
    return new Output(STDOUT_FILENO);
  }();
  return *output;
}

void Output::write(std::string_view lines) {
  if (!may_stall_) return write_fully(fd_, lines);
  std::unique_lock lock(mutex_);
  if (lines.empty() || queued_.size() >= max_queued_bytes) return;
  const bool keeps_up = is_idle();
  queued_ += lines;
  wake_writer();
  if (keeps_up) changed_.wait_for(lock, longest_wait_to_write, [this] { return is_idle(); });
}

void Output::show_status(std::string line) {
  if (!takes_escapes_ || (!line.empty() && is_in_background(fd_))) line.clear();
  const std::scoped_lock lock(mutex_);
  if (line == status_) return;
  status_ = std::move(line);
  wake_writer();
}

void Output::wake_writer() {
  if (!has_writer_) std::thread([this] { keep_writing(); }).detach();
  has_writer_ = true;
  changed_.notify_all();
}

void Output::keep_writing() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return !is_idle(); });
    std::string text = std::exchange(queued_, {});
    if (!shown_status_.empty()) text.insert(0, "\r\033[K");
    shown_status_ = status_;
    // Wrapping is off for it, since only the cursor's own row can be erased again.
    if (!shown_status_.empty()) text += fmt::format("\033[?7l{}\033[?7h\r", shown_status_);
    is_writing_ = true;
    for (std::size_t at = 0; at < text.size(); at += block_bytes, ++written_blocks_) {
      lock.unlock();
      write_fully(fd_, std::string_view(text).substr(at, block_bytes));
      lock.lock();
    }
    is_writing_ = false;
    changed_.notify_all();
  }
}

void Output::finish() {
  show_status({});
  std::unique_lock lock(mutex_);
  for (const Stopwatch watch; watch.seconds() < longest_exit_s;) {
    const std::size_t before = written_blocks_;
    if (changed_.wait_for(lock, longest_stall_at_exit, [this] { return is_idle(); }) || written_blocks_ == before)
      return;
  }
}

}  // namespace warmline
