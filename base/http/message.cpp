#include "base/http/message.hpp"

#include <algorithm>

namespace warmline::http {

std::string_view Head::field(std::string_view lower_name) const {
  for (const auto& [name, value] : fields) {
    if (name == lower_name) return value;
  }
  return {};
}

Fields& Fields::add(std::string_view name, std::string_view value) {
  if (lines_.empty()) lines_.reserve(256);
  lines_.append(name).append(": ").append(value);
  const auto is_control = [](char c) { return static_cast<unsigned char>(c) < 0x20 || c == 0x7F; };
  std::replace_if(lines_.end() - static_cast<std::ptrdiff_t>(value.size()), lines_.end(), is_control, '?');
  lines_.append("\r\n");
  return *this;
}

}  // namespace warmline::http
