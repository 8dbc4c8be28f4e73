#pragma once

#include "workers/llama/capabilities.hpp"
#include "workers/llama/client.hpp"
#include "workers/snapshots/staging.hpp"

namespace warmline::workers::llama {

// Finds out what only a slot can show. It overwrites up to two slots, unused ones if there are any. `sample` is a
// short prompt that is the same on every call. `files` is null if snapshots are off.
SlotProfile probe_slots(const Client& engine, const Capabilities& known, const Tokens& sample, Staging* staging,
                        const CallOptions& options);

}  // namespace warmline::workers::llama
