#include "workers/batching/msgpack.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "transcript/json/text.hpp"

namespace warmline::workers::batching {
namespace {

// The library's own tree would take any depth, and overflow the stack.
class JsonWriter {
 public:
  bool null() { return put("null"); }
  bool boolean(bool value) { return put(value ? "true" : "false"); }
  bool number_integer(std::int64_t value) { return put(std::to_string(value)); }
  bool number_unsigned(std::uint64_t value) { return put(std::to_string(value)); }
  bool number_float(double value, const std::string& /*spelling*/) { return put(nlohmann::json(value).dump()); }
  bool string(std::string& value) { return put(json::quote(value)); }
  bool binary(nlohmann::json::binary_t& value) {
    return put(fmt::format("\"{:02x}\"", fmt::join(value.begin(), value.end(), "")));
  }
  bool key(std::string& name) { return put(json::quote(name) + ":"); }
  bool start_object(std::size_t /*size*/) { return put("{") && ++depth_ <= max_depth; }
  bool start_array(std::size_t /*size*/) { return put("[") && ++depth_ <= max_depth; }
  bool end_object() { return close('}'); }
  bool end_array() { return close(']'); }
  static bool parse_error(std::size_t /*at*/, const std::string& /*token*/, const std::exception& /*error*/) {
    return false;
  }

  std::string text;

 private:
  static constexpr std::size_t max_depth = 16;

  bool put(std::string_view piece) {
    if (!text.empty() && text.back() != '[' && text.back() != '{' && text.back() != ':') text += ',';
    text += piece;
    return true;
  }
  bool close(char bracket) {
    text += bracket;
    --depth_;
    return true;
  }

  std::size_t depth_ = 0;
};

}  // namespace

std::optional<std::string> msgpack_to_json(std::string_view msgpack) {
  JsonWriter writer;
  if (!nlohmann::json::sax_parse(msgpack, &writer, nlohmann::json::input_format_t::msgpack)) return std::nullopt;
  return std::move(writer.text);
}

}  // namespace warmline::workers::batching
