#pragma once

#include "workers/batching/engine.hpp"

namespace warmline::workers::batching {

// It does no I/O. The engine must outlive the session.
std::unique_ptr<Session> open_session(const BatchingEngine& engine, router::SharedLease lease, Submission submission);

// Has the engine prefill the prompt, and returns the tokens that it had not cached. Blocks, and throws Error.
std::size_t prefill_alone(const BatchingEngine& engine, router::SharedLease lease, Submission submission,
                          const Cancelled& cancelled);

// A chat request that the engine renders as it would this conversation's turn.
std::string served_chat(const BatchingEngine& engine, const Conversation& conversation);

}  // namespace warmline::workers::batching
