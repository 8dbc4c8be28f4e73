#include "transcript/stream/token_echo.hpp"

#include <array>
#include <charconv>

namespace warmline {
namespace {

constexpr auto npos = std::string_view::npos;

struct Member {
  std::string_view name;  // as it is written. Within a string, these quotes would be escaped
  bool is_prompt = false;
};

constexpr std::string_view name_end = R"(_ids":)";
constexpr std::array members{Member{R"("token_ids":)"}, Member{R"("prompt_token_ids":)", true},
                             Member{R"("output_ids":)"}, Member{R"("input_ids":)", true}};

// The length of the null, or of the list of ids, that `text` starts with. Lists may nest. 0 for any other value.
std::size_t read_ids(std::string_view text, Tokens& ids) {
  if (text.starts_with("null")) return 4;
  if (!text.starts_with('[')) return 0;
  std::size_t depth = 0;
  for (std::size_t at = 0; at < text.size();) {
    const char next = text[at];
    if (next == '[' || next == ']' || next == ',' || next == ' ') {
      ++at;
      if (next == '[') ++depth;
      if (next == ']' && --depth == 0) return at;
      continue;
    }
    const auto [end, error] = std::from_chars(&text[at], text.data() + text.size(), ids.emplace_back());
    if (error != std::errc{}) return 0;
    at = static_cast<std::size_t>(end - text.data());
  }
  return 0;
}

}  // namespace

std::string TokenEcho::take_from(std::string_view json) {
  std::string rest;
  for (std::size_t found = json.find(name_end); found != npos; found = json.find(name_end)) {
    rest += json.substr(0, found + name_end.size());
    json.remove_prefix(found + name_end.size());
    const auto* member = std::ranges::find_if(members, [&](const Member& m) { return rest.ends_with(m.name); });
    if (member == members.end()) continue;
    const std::size_t before =
        std::string_view(rest).substr(0, rest.size() - member->name.size()).find_last_not_of(' ');
    if (before == npos || (rest[before] != ',' && rest[before] != '{')) continue;
    const std::size_t value = std::min(json.find_first_not_of(' '), json.size());
    Tokens ids;
    const std::size_t length = read_ids(json.substr(value), ids);
    if (length == 0) continue;

    if (!member->is_prompt) sampled.insert(sampled.end(), ids.begin(), ids.end());
    if (member->is_prompt && !ids.empty()) prompt = std::move(ids);
    json.remove_prefix(value + length);
    const bool is_first = rest[before] == '{';
    rest.resize(before + (is_first ? 1 : 0));
    if (is_first && json.starts_with(',')) json.remove_prefix(1);
  }
  return rest.append(json);
}

}  // namespace warmline
