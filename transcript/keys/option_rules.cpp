#include "transcript/keys/option_rules.hpp"

#include <algorithm>

#include "transcript/json/digest.hpp"
#include "transcript/json/writer.hpp"

namespace warmline {
namespace {

// Request fields that a template or the weights answer to. Sampling fields change no prompt and stay out.
constexpr std::array<std::string_view, 13> template_options{"add_generation_prompt",
                                                            "chat_template",
                                                            "chat_template_kwargs",
                                                            "continue_final_message",
                                                            "documents",
                                                            "enable_thinking",
                                                            "functions",
                                                            "lora",
                                                            "reasoning",
                                                            "reasoning_effort",
                                                            "reasoning_format",
                                                            "think",
                                                            "thinking"};

bool is_option(std::string_view name) { return std::ranges::find(template_options, name) != template_options.end(); }

Key digest_of_member(const Hasher& hasher, const json::Object& holder) {
  const std::string text = holder.str();
  const json::Outline outline(text, text.size());
  const json::Value member = outline.root().first();
  return json::is_blank(member) ? Key{} : json::member_digest(hasher, member);
}

}  // namespace

std::string_view OptionRules::effort_to_send(std::string_view asked) const {
  const auto* const level = std::ranges::find(effort_levels, asked);
  if (level == effort_levels.end() || level == effort_levels.begin()) return asked;
  const auto at = static_cast<std::size_t>(level - effort_levels.begin());
  for (std::size_t distance = 0; distance < effort_levels.size(); ++distance) {
    if (at + distance < effort_levels.size() && efforts.contains(effort_levels[at + distance]))
      return effort_levels[at + distance];
    // "none" turns reasoning off, which no other level asks for.
    if (distance < at && efforts.contains(effort_levels[at - distance])) return effort_levels[at - distance];
  }
  return asked;
}

bool OptionRules::knows_effort(std::string_view level) const {
  const auto found = efforts.find(level);
  return !prints_any_effort && found != efforts.end() && !found->second.empty();
}

Key OptionRules::digest(json::Value request, const Hasher& hasher) const {
  Key sum;
  for (const json::Value member : request) {
    const std::string_view name = member.name();
    if (json::is_blank(member) || !is_option(name)) continue;
    if (ignored.contains(name)) continue;
    const auto effort = name == "reasoning_effort" ? efforts.find(effort_to_send(member.escaped())) : efforts.end();
    if (effort != efforts.end()) {
      sum += digest_of_member(hasher, json::Object().text(name, effort->second));
    } else if (name == "chat_template_kwargs" && member.is_object() && !ignored_kwargs.empty()) {
      json::Object read;
      for (const json::Value kwarg : member) {
        if (!ignored_kwargs.contains(kwarg.name())) read.raw(kwarg.name(), kwarg.raw());
      }
      sum += digest_of_member(hasher, json::Object().raw(name, read.str()));
    } else {
      sum += json::member_digest(hasher, member);
    }
  }
  return sum;
}

std::string options_of(json::Value request) {
  json::Object options;
  for (const json::Value member : request) {
    if (is_option(member.name())) options.raw(member.name(), member.raw());
  }
  return options.str();
}

std::string with_options(json::Value request, json::Value options) {
  json::Object body(options, {"add_generation_prompt", "continue_final_message"});
  for (const json::Value member : request) {
    if (!is_option(member.name())) body.raw(member.name(), member.name() == "messages" ? "[]" : member.raw());
  }
  return body.str();
}

}  // namespace warmline
