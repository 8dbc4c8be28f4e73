#pragma once

#include "workers/engine.hpp"

// OpenAI-compatible servers that manage their own cache, each as its row of engine_table describes it.
namespace warmline::workers::batching {

extern const EngineKind engine_kind;

}  // namespace warmline::workers::batching
