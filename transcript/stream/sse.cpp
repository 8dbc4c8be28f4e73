#include "transcript/stream/sse.hpp"

namespace warmline {

std::string& EventReader::buffer() {
  buffer_.erase(0, start_);
  if (buffer_.empty()) recycle(buffer_);
  line_ -= start_;
  scanned_ -= start_;
  start_ = 0;
  return buffer_;
}

std::optional<Event> EventReader::next() {
  for (auto end = buffer_.find('\n', scanned_); end != std::string::npos; end = buffer_.find('\n', scanned_)) {
    const bool blank = end == line_ || (end == line_ + 1 && buffer_[line_] == '\r');
    scanned_ = line_ = end + 1;
    if (!blank) continue;
    const std::string_view raw = std::string_view(buffer_).substr(start_, line_ - start_);
    start_ = line_;
    return Event{raw, data_of(raw)};
  }
  scanned_ = buffer_.size();
  return std::nullopt;
}

std::string_view EventReader::data_of(std::string_view event) {
  std::optional<std::string_view> data;
  while (!event.empty()) {
    std::string_view line = event.substr(0, event.find('\n'));
    event.remove_prefix(line.size() + 1);
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (!line.starts_with("data:")) continue;
    line.remove_prefix(line.starts_with("data: ") ? 6 : 5);
    if (data) {
      if (data->data() != joined_.data()) joined_ = *data;
      line = joined_.append(1, '\n').append(line);
    }
    data = line;
  }
  return data.value_or("");
}

}  // namespace warmline
