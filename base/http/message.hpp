#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace warmline::http {

// The start line and header fields of a request or a response.
struct Head {
  std::string method;
  std::string target;
  int status = 0;
  bool old_version = false;                                 // HTTP/1.0
  std::vector<std::pair<std::string, std::string>> fields;  // names in lower case
  std::optional<std::uint64_t> content_length;
  bool keep_alive = false;

  [[nodiscard]] std::string_view field(std::string_view lower_name) const;
  [[nodiscard]] std::string_view path() const { return std::string_view(target).substr(0, target.find('?')); }
};

// Header lines for the wire. Control characters in a value become '?', so that no text can end its line.
class Fields {
 public:
  Fields& add(std::string_view name, std::string_view value);
  Fields& add(const Fields& more) {
    lines_ += more.lines_;
    return *this;
  }
  [[nodiscard]] const std::string& lines() const { return lines_; }

 private:
  std::string lines_;
};

struct Response {
  int status = 200;
  std::string body;
  std::string content_type = "application/json";
  Fields fields;
};

}  // namespace warmline::http
