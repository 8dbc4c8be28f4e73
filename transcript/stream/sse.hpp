#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace warmline {

struct Event {
  std::string_view raw;   // with the blank line that ends it
  std::string_view data;  // empty for a comment
};

// Empties a stream's buffer. One that a burst has grown is freed, since thousands of streams may be waiting.
inline void recycle(std::string& buffer) {
  constexpr std::size_t kept_bytes = 1024;
  buffer.clear();
  if (buffer.capacity() > kept_bytes) buffer.shrink_to_fit();
}

// Cuts a server-sent event stream into whole events, however its bytes arrive.
class EventReader {
 public:
  void feed(std::string_view bytes) { buffer().append(bytes); }
  // The unread bytes, for the caller to append to.
  std::string& buffer();
  // The event's views last until the next call of feed, buffer or next.
  std::optional<Event> next();
  [[nodiscard]] std::size_t buffered() const { return buffer_.size() - start_; }

 private:
  std::string_view data_of(std::string_view event);

  std::string buffer_;
  std::string joined_;
  std::size_t start_ = 0;    // of the first event not yet returned
  std::size_t line_ = 0;     // of the first line not yet whole
  std::size_t scanned_ = 0;  // no line ends between line_ and here
};

}  // namespace warmline
