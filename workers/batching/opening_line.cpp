#include "workers/batching/opening_line.hpp"

#include <cstdint>
#include <span>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"
#include "transcript/tokens.hpp"

namespace warmline::workers::batching {
namespace {

std::string after_line(json::Value text, std::string_view line) {
  return json::quote_escaped(std::string(line).append(text.escaped()));
}

std::string opened_content(json::Value content, std::string_view line) {
  if (!content.is_array()) return after_line(content, line);
  const json::Value first_text = part_text(content.first());
  json::Array parts;
  parts.add(json::Object(first_text && content.first().is_object() ? content.first() : json::Value(), {"type", "text"})
                .text("type", "text")
                .raw("text", after_line(first_text, line)));
  for (auto part = first_text ? ++content.begin() : content.begin(); part != content.end(); ++part)
    parts.raw((*part).raw());
  return parts.str();
}

}  // namespace

std::string opening_line(Key partition) { return fmt::format("[{:016x}]\\n", partition.high); }

std::string with_opening_line(std::span<const std::string_view> runs, std::string_view line) {
  const std::string list = fmt::format("[{}]", fmt::join(runs, ","));
  const json::Outline outline(list, list.size());
  json::Array opened;
  bool is_past_head = false;
  for (const json::Value message : outline.root()) {
    const bool is_first_question = read_message(message).role != Role::system && !std::exchange(is_past_head, true);
    if (opened.empty() || is_first_question) {
      opened.add(json::Object(message, {"content"}).raw("content", opened_content(message["content"], line)));
    } else {
      opened.raw(message.raw());
    }
  }
  return opened.elements();
}

std::optional<std::string> opened_prompts(json::Value request, std::string_view line) {
  const json::Value prompts = request["prompt"];
  if (request["echo"].is_true()) return std::nullopt;
  if (prompts.is_string()) return after_line(prompts, line);
  json::Array opened;
  for (const json::Value prompt : prompts) {
    if (!prompt.is_string()) return std::nullopt;
    opened.raw(after_line(prompt, line));
  }
  return opened.empty() ? std::nullopt : std::optional(opened.str());
}

// A token has at least one byte. Only for a reply has the engine told how many there are.
std::size_t explained_tokens(const router::History& history) {
  constexpr std::size_t framing_tokens = 64;
  if (history.known() == history.links().size()) return SIZE_MAX;
  std::size_t tokens = history.known() == 0 ? 0 : history.tools().size();
  for (const router::ServedLink& link : std::span(history.links()).first(history.known())) {
    tokens += framing_tokens + link.json.size() + (link.media ? image_tokens : 0);
    if (link.record && link.record->generated && link.record->tokens > 0) tokens = link.record->tokens;
  }
  return tokens;
}

}  // namespace warmline::workers::batching
