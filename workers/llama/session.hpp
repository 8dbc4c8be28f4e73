#pragma once

#include "workers/llama/engine.hpp"

namespace warmline::workers::llama {

// Throws Error if the prompt's tokens were worked out for another template, or not at all.
std::unique_ptr<Session> open_session(std::shared_ptr<const LlamaEngine> engine, router::SharedLease lease,
                                      Submission submission);

}  // namespace warmline::workers::llama
