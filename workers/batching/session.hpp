#pragma once

#include "workers/batching/engine.hpp"

namespace warmline::workers::batching {

// It does no I/O. The engine must outlive the session.
std::unique_ptr<Session> open_session(const BatchingEngine& engine, router::SharedLease lease, Prompt prompt);

}  // namespace warmline::workers::batching
