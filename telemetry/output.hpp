#pragma once

#include <condition_variable>
#include <cstddef>
#include <mutex>
#include <string>
#include <string_view>

namespace warmline {

// Standard output or standard error, written so that its reader cannot hold up the server. A terminal or a pipe gets a
// thread of its own. While that is stalled, text waits in a bounded buffer, and past the bound it is dropped. The
// process waits briefly for the buffer when it exits. Thread-safe.
class Output {
 public:
  // These are one object if both go to the same terminal or pipe, which keeps their lines whole and in order.
  static Output& standard_output();
  static Output& standard_error();

  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;

  [[nodiscard]] bool is_terminal() const { return is_terminal_; }
  [[nodiscard]] bool takes_colors() const { return takes_colors_; }

  // Takes whole lines. They are written when this returns, unless the reader is behind.
  void write(std::string_view lines);
  // Keeps one printable line below all others, until it is replaced. An empty one removes it. It shows only in a
  // terminal that can redraw it, and while the process is in the foreground there.
  void show_status(std::string line);

 private:
  explicit Output(int fd);
  ~Output() = default;  // never runs, since the thread may be blocked in a write until the process ends

  [[nodiscard]] bool is_idle() const { return !is_writing_ && queued_.empty() && status_ == shown_status_; }
  void wake_writer();
  [[noreturn]] void keep_writing();
  void finish();

  const int fd_;
  const bool is_terminal_;
  const bool may_stall_;
  const bool takes_escapes_;
  const bool takes_colors_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::string queued_;
  std::string status_;
  std::string shown_status_;
  std::size_t written_blocks_ = 0;
  bool has_writer_ = false;
  bool is_writing_ = false;
};

}  // namespace warmline
