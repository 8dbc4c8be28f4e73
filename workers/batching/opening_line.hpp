#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "router/history/history.hpp"
#include "transcript/json/outline.hpp"
#include "transcript/keys/key.hpp"

// On an engine that takes no salt, each partition's prompts open with a line that no other can know, so that no prefix
// of theirs is shared from there on. No I/O.
namespace warmline::workers::batching {

// Escaped.
std::string opening_line(Key partition);

// The messages without brackets, with the line before the text of the first. A new system message would displace the
// template's own. The first after the system text gets it too, since some templates move that text to the last
// question.
std::string with_opening_line(std::span<const std::string_view> runs, std::string_view line);

// The JSON of a request's raw prompt or prompts, each with the line before it. Nothing if they are token ids, or if the
// reply would echo the line.
std::optional<std::string> opened_prompts(json::Value request, std::string_view line);

// The most cached tokens that a chat's own earlier turns explain. A template may put the tools before the line, where
// the engine's count would still tell of others' prompts.
std::size_t explained_tokens(const router::History& history);

}  // namespace warmline::workers::batching
