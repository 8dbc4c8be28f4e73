#pragma once

#include "proxy/models/model.hpp"

// From a conversation to its prompt. Calls that ask an engine block, and throw Error.
namespace warmline::proxy {

// How to ask a model's engines.
struct EngineCalls {
  const Model& model;
  workers::Cancelled cancelled;
  std::function<void(const Error&)> on_death;  // an engine died with the request in hand. It may throw
};

// What the router needs, as far as it can be told without an engine. `avoid` lists the workers that have failed it.
workers::Prompt estimate_prompt(const Model& model, std::shared_ptr<workers::Conversation> conversation,
                                std::vector<std::size_t> avoid);
// Whether the engine that gave its last reply is down, or has restarted.
bool has_lost_home(const Model& model, const workers::Conversation& conversation);
// Whether an engine could tell more.
bool is_composable(const Model& model, const workers::Conversation& conversation);
// Throws for a request that no worker would take.
workers::Prompt compose_prompt(const EngineCalls& calls, workers::Prompt estimated);

// A chat's size in an engine's tokens, or else an estimate.
std::size_t count_tokens(const EngineCalls& calls, const workers::Conversation& conversation);
// The same for a text alone, or nothing if no engine can count it.
std::optional<std::size_t> count_text_tokens(const EngineCalls& calls, std::string_view text);

// The answer of the first engine that takes a request which needs no slot.
std::string pass_through(const EngineCalls& calls, const workers::Request& request);

}  // namespace warmline::proxy
