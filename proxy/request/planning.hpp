// From a conversation to the submission that the router and a session take.
#pragma once

#include "proxy/models/model.hpp"

// Calls that ask an engine wait, and throw Error.
namespace warmline::proxy {

// By which the queue tells tenants apart.
inline std::uint64_t tenant_number(std::string_view tenant) { return std::hash<std::string_view>()(tenant); }

// What the router needs, as far as it can be told without an engine. `avoid` lists the workers that have failed it.
workers::Submission estimate_submission(std::shared_ptr<workers::Conversation> conversation,
                                        std::vector<std::size_t> avoid);
// Whether the engine that gave its last reply is down, or has restarted.
bool has_lost_home(const Model& model, const workers::Conversation& conversation);
// Whether an engine could tell more.
bool is_describable(const Model& model, const workers::Conversation& conversation);
// Throws for a request that no worker would take.
workers::Submission describe_submission(const Model& model, workers::Submission estimated, const Cancelled& cancelled);

// A chat's size in an engine's tokens, or else an estimate.
std::size_t count_tokens(const Model& model, const workers::Conversation& conversation, const Cancelled& cancelled);
// The same for a text alone, or nothing if no engine can count it.
std::optional<std::size_t> count_text_tokens(const Model& model, std::string_view text, const Cancelled& cancelled);

// The answer of the first engine that takes a request which needs no slot.
std::string pass_through(const Model& model, const workers::Request& request, const Cancelled& cancelled);

}  // namespace warmline::proxy
