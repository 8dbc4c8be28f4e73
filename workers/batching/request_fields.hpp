#pragma once

#include <optional>

#include "transcript/worker_body.hpp"
#include "workers/batching/engine_table.hpp"
#include "workers/conversation.hpp"

// Pure edits that fit a client's request to a batching engine.
namespace warmline::workers::batching {

inline constexpr std::string_view transfer_field = "kv_transfer_params";

// Removes the engines' control fields, and says in the engine's words which tools are allowed and whether the last
// message goes on. These edits bear on the prompt, so /tokenize gets them too.
void fit_request(BodyEdits& edits, const Request& request, const EngineTraits& traits);

// Keeps the output limit within the context, which these engines would otherwise refuse. `begun_tokens` of
// the prompt count against that limit.
void clamp_output_limit(BodyEdits& edits, const Request& request, std::size_t context,
                        std::optional<std::size_t> prompt_tokens, std::size_t begun_tokens = 0);

// Whether only a count of a raw prompt's tokens tells how far its output limit has to be lowered.
bool may_overflow(const Request& request, std::size_t context);

// Has the engine serve `ids`, unless there are none. `transfer` holds the members that a split adds.
void set_prompt_ids(BodyEdits& edits, const Protocol& protocol, TokenSpan ids, std::string_view transfer = {});

// Whether the prompt is made of just the messages, the tools and the template's options, and its ids are ours to ask
// for.
bool allows_prompt_ids(const Conversation& conversation, const Protocol& protocol);

// Whether the reply's sampled tokens are just what the client got, and what the template would have put there.
bool keeps_reply_whole(json::Value body, bool has_calls);

// How many links are served. An empty reply to continue is left out, since the engines would trim the template's own
// text before it.
std::size_t served_links(const Conversation& conversation);
// Their messages, from link `first` on.
std::vector<std::string_view> served_runs(const Conversation& conversation, std::size_t first = 0);

bool has_late_system(const router::History& history);

}  // namespace warmline::workers::batching
