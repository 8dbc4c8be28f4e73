#pragma once

#include "transcript/keys/option_rules.hpp"
#include "workers/llama/client.hpp"

namespace warmline::workers::llama {

// Finds out which template options change a prompt, by rendering one conversation with each. It uses no slot.
OptionRules probe_options(const Client& engine, const CallOptions& options);

}  // namespace warmline::workers::llama
