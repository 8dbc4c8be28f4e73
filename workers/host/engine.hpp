#pragma once

#include "workers/engine.hpp"

// Another warmline, which owns the engines, slots and snapshots of its machine.
namespace warmline::workers::host {

extern const EngineKind engine_kind;

}  // namespace warmline::workers::host
