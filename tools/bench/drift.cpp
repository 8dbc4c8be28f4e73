#include "tools/bench/drift.hpp"

#include <bit>
#include <map>

#include <fmt/format.h>

#include "transcript/json/text.hpp"

namespace warmline::bench {
namespace {

// As Python's json.dumps writes all that is not ASCII. `text` is valid UTF-8.
std::string with_escapes(std::string_view text) {
  std::string out;
  for (std::size_t at = 0; at < text.size();) {
    const auto lead = static_cast<unsigned char>(text[at++]);
    const auto size = static_cast<unsigned>(std::countl_one(lead));
    unsigned point = lead & (0x7fU >> size);
    for (unsigned i = 1; i < size && at < text.size(); ++i)
      point = (point << 6U) | (static_cast<unsigned char>(text[at++]) & 0x3fU);
    if (size == 0) {
      out += static_cast<char>(lead);
    } else if (point < 0x10000) {
      out += fmt::format("\\u{:04x}", point);
    } else {
      out += fmt::format("\\u{:04x}\\u{:04x}", 0xd7c0 + (point >> 10U), 0xdc00 + (point & 0x3ffU));
    }
  }
  return out;
}

std::string rewritten(const std::string& escaped_arguments) {
  const std::string text = json::unescape(escaped_arguments);
  const json::Outline arguments = json::Outline::lenient(text);
  if (!arguments.root().is_object()) return escaped_arguments;
  std::map<std::string_view, std::string_view> sorted;
  for (const json::Value member : arguments.root()) sorted[member.name()] = member.raw();
  std::string members;
  for (const auto& [name, value] : sorted)
    members += fmt::format("{}\"{}\": {}", members.empty() ? "" : ", ", name, value);
  return json::escape(with_escapes("{" + members + "}"));
}

}  // namespace

Drift Drift::draw(Dice& dice) { return {dice.toss(), dice.toss(), dice.toss(), dice.toss(), dice.toss(), dice.toss()}; }

Reply Drift::replay(Reply reply) const {
  if (trims) reply.content = std::string(json::trim(reply.content));
  if (drops_reasoning) reply.reasoning.clear();
  for (ReplyCall& call : reply.calls) {
    if (rewrites_arguments) call.arguments = rewritten(call.arguments);
    if (rewrites_ids) call.id = "c" + call.id;
  }
  return reply;
}

std::string Drift::spell(std::string body) const { return escapes_json ? with_escapes(body) : std::move(body); }

}  // namespace warmline::bench
