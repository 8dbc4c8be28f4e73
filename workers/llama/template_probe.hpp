#pragma once

#include "workers/llama/capabilities.hpp"
#include "workers/llama/client.hpp"

namespace warmline::workers::llama {

// Renders a few small conversations. It uses no slot, and leaves `id` empty.
TemplateProfile probe_template(const Client& engine, const CallOptions& options);

}  // namespace warmline::workers::llama
