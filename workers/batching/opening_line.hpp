#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "router/history.hpp"
#include "transcript/json/outline.hpp"
#include "transcript/key.hpp"

// On an engine that takes no salt, each partition's prompts open with a line that no other can know, so that no prefix
// of theirs is shared from there on. No I/O.
namespace warmline::workers::batching {

// Escaped.
std::string opening_line(Key partition);

// Messages without brackets, with the line before the first one's text. A new system message would displace the
// template's own.
std::string with_opening_line(std::string_view messages, std::string_view line);

// The JSON of a request's raw prompt or prompts, each with the line before it. Nothing if they are token ids, or if the
// reply would echo the line.
std::optional<std::string> opened_prompts(json::Value request, std::string_view line);

// The most cached tokens that a chat's own earlier turns explain. A template may put the tools before the line, where
// the engine's count would still tell of others' prompts.
std::size_t explained_tokens(const router::History& history);

}  // namespace warmline::workers::batching
