#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "config/config.hpp"
#include "transcript/transcript.hpp"

namespace warmline::proxy {

// One link of a conversation, as two requests have it. Neither side is empty.
struct ChangedLink {
  std::span<const Message> earlier;
  std::span<const Message> later;
  std::string_view user_agent;
};

// The rules that would give both sides one key, if they were added to those `in_force`: names of ready rules, and
// patterns for what those leave. Patterns quote the client's text, so they are sought only if that is allowed.
std::optional<config::Drift> advise_on_drift(const ChangedLink& link, const config::Drift& in_force, bool may_quote);

// Adds the names and the patterns that `rules` lacks.
void add_drift_rules(config::Drift& rules, const config::Drift& more);

}  // namespace warmline::proxy
