#pragma once

#include "workers/batching/engine_table.hpp"
#include "workers/engine.hpp"

// OpenAI-compatible servers that manage their own cache, each as its row of engine_table describes it.
namespace warmline::workers::batching {

extern const EngineKind engine_kind;

// Throws Error unless the engine says that it is well.
void require_health(RouteReader& routes, std::string_view route);

// Without ranks if the engine tells nothing.
Loads loads_in(const HttpReply& reply, const Protocol& protocol);

}  // namespace warmline::workers::batching
