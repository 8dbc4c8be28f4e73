#pragma once

#include "workers/driver.hpp"
#include "workers/llama_engine.hpp"

namespace warmline::workers {

// Finds out what only a slot can show. It overwrites up to two slots, unused ones if there are any. `sample` is a
// short prompt that is the same on every call.
SlotProfile probe_slots(const LlamaEngine& engine, const Profile& profile, const Tokens& sample,
                        const ProbeInputs& inputs);

}  // namespace warmline::workers
