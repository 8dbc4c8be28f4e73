#include "proxy/report/difference.hpp"

#include <algorithm>
#include <map>

#include <fmt/format.h>

#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"
#include "transcript/keys/canonical.hpp"

namespace warmline::proxy {
namespace {

constexpr std::size_t longest_name = 80;

bool is_inside_character(std::string_view text, std::size_t at) {
  return at < text.size() && (static_cast<unsigned char>(text[at]) & 0xc0U) == 0x80U;
}

std::string_view whole_characters(std::string_view text, std::size_t size) {
  while (size > 0 && is_inside_character(text, size)) --size;
  return text.substr(0, size);
}

// What the messages say, without the layout that clients vary.
struct Words {
  Words(std::span<const Message> messages, const DriftRules& rules) {
    const auto add = [&](std::string_view more) { text.append(text.empty() || more.empty() ? "" : "\n").append(more); };
    AssistantTurn turn;
    for (const Message& message : messages) {
      const auto add_text = [&](json::Value value) {
        const std::optional<std::string> masked = rules.mask(message.role, value.escaped());
        add(masked ? json::unescape(*masked) : value.text());
      };
      if (message.role == Role::assistant) {
        turn.add(message);
        continue;
      }
      add_text(message.content);
      for (const json::Value part : message.content) part_text(part) ? add_text(part_text(part)) : add(part.raw());
    }
    for (const std::string_view said : turn.texts) add(json::unescape(said));
    if (!turn.calls.empty()) calls_from = text.size();
    for (const json::Value call : turn.calls)
      add(call["function"]["name"].text() + " " + call["function"]["arguments"].text());
  }

  std::string text;
  std::size_t calls_from = std::string::npos;
};

std::string raw_text_of(std::span<const Message> messages) {
  std::string bytes;
  for (const Message& message : messages) bytes += message.value.raw();
  return bytes;
}

// A key for a request that has only this member, which spares repeating here what counts as a tool or an option.
Key key_with(std::string_view name, std::string_view value) {
  static const Hasher hasher("these keys are never stored");
  json::Object request;
  if (!value.empty()) request.raw(name, value);
  const std::string body = request.raw("messages", R"([{"role":"user","content":"x"}])").str();
  const json::Outline outline(body, 8 * json::default_depth);
  const Canonical keys = canonicalize(Transcript(outline.root(), 1), hasher, {}, "", "");
  return chain(hasher, keys.root, keys.options);
}

// By name: its text in the earlier request and in the later one.
using Named = std::map<std::string_view, std::array<std::string_view, 2>>;

template <typename KeyOf>
std::optional<Difference> first_changed(const Named& named, std::string_view noun, std::size_t size, KeyOf key_of) {
  for (const auto& [name, sides] : named) {
    if (sides[0] == sides[1] || key_of(name, sides[0]) == key_of(name, sides[1])) continue;
    const std::string where = fmt::format("the {} {}", noun, whole_characters(json::unescape(name), longest_name));
    return text_difference(where, sides[0], sides[1], size);
  }
  return std::nullopt;
}

}  // namespace

std::string Difference::json() const {
  json::Object out;
  out.text("where", where).text("before", before).text("earlier", earlier).text("later", later);
  out.flag("starts_earlier", starts_earlier).flag("earlier_goes_on", earlier_goes_on);
  return out.flag("later_goes_on", later_goes_on).flag("in_call", is_in_call).str();
}

Difference text_difference(std::string where, std::string_view earlier, std::string_view later, std::size_t size) {
  const auto alike = static_cast<std::size_t>(std::ranges::mismatch(earlier, later).in1 - earlier.begin());
  const std::size_t at = whole_characters(earlier, alike).size();
  std::size_t from = at - std::min(at, size);
  while (from < at && is_inside_character(earlier, from)) ++from;
  return {.where = std::move(where),
          .before = std::string(earlier.substr(from, at - from)),
          .earlier = std::string(whole_characters(earlier.substr(at), size)),
          .later = std::string(whole_characters(later.substr(at), size)),
          .starts_earlier = from > 0,
          .earlier_goes_on = earlier.size() - at > size,
          .later_goes_on = later.size() - at > size};
}

Difference tools_difference(json::Value earlier, json::Value later, std::size_t size) {
  Named tools;
  for (const json::Value tool : earlier) tools[tool["function"]["name"].escaped()][0] = tool.raw();
  for (const json::Value tool : later) tools[tool["function"]["name"].escaped()][1] = tool.raw();
  const auto key_of = [](std::string_view, std::string_view tool) {
    return key_with("tools", fmt::format("[{}]", tool));
  };
  return first_changed(tools, "tool", size, key_of)
      .value_or(text_difference("the tools", earlier.raw(), later.raw(), size));
}

Difference options_difference(json::Value earlier, json::Value later, std::size_t size) {
  Named options;
  for (const json::Value member : earlier) options[member.name()][0] = member.raw();
  for (const json::Value member : later) options[member.name()][1] = member.raw();
  options.erase("messages");
  options.erase("tools");
  return first_changed(options, "option", size, key_with).value_or(Difference{"the options"});
}

Difference message_difference(std::span<const Message> earlier, std::span<const Message> later, std::size_t index,
                              const DriftRules& rules, std::size_t size) {
  const std::string role = (later.empty() ? earlier : later).front().value["role"].text();
  std::string where = fmt::format("message {} ({})", index, whole_characters(role, longest_name));
  const Words a(earlier, rules);
  const Words b(later, rules);
  if (!later.empty() && a.text == b.text)
    return text_difference(std::move(where), raw_text_of(earlier), raw_text_of(later), size);
  Difference found = text_difference(std::move(where), a.text, b.text, size);
  const auto alike = static_cast<std::size_t>(std::ranges::mismatch(a.text, b.text).in1 - a.text.begin());
  found.is_in_call = alike > std::max(a.calls_from, b.calls_from);
  return found;
}

}  // namespace warmline::proxy
