#pragma once

#include "transcript/option_rules.hpp"
#include "workers/llama_engine.hpp"

namespace warmline::workers {

// Finds out which template options change a prompt, by rendering one conversation with each. It uses no slot.
OptionRules probe_options(const LlamaEngine& engine, const CallOptions& options);

}  // namespace warmline::workers
