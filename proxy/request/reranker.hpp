#pragma once

#include <functional>

#include "config/config.hpp"
#include "transcript/paging/scorer.hpp"

namespace warmline::proxy {

// Scores passages at a worker's /v1/rerank, for one turn: its calls share one time limit. They block.
paging::Reranker make_reranker(const config::Reranker& settings, config::Duration connect_timeout,
                               std::function<bool()> cancelled);

}  // namespace warmline::proxy
