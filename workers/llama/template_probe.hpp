#pragma once

#include "transcript/splice_check.hpp"
#include "workers/llama/capabilities.hpp"
#include "workers/llama/client.hpp"

namespace warmline::workers::llama {

// The sentinels, which a rendering has just as a message does.
splice::Markers splice_markers(const TemplateProfile& chat);

// Renders a few small conversations. It uses no slot, and leaves `id` empty.
TemplateProfile probe_template(const Client& engine, const CallOptions& options);

}  // namespace warmline::workers::llama
