#include "proxy/http/message.hpp"

namespace warmline::http {

std::string_view Head::field(std::string_view lower_name) const {
  for (const auto& [name, value] : fields) {
    if (name == lower_name) return value;
  }
  return {};
}

Fields& Fields::add(std::string_view name, std::string_view value) {
  if (lines_.empty()) lines_.reserve(256);
  lines_.append(name).append(": ");
  for (const char c : value) lines_ += static_cast<unsigned char>(c) < 0x20 || c == 0x7F ? '?' : c;
  lines_.append("\r\n");
  return *this;
}

}  // namespace warmline::http
