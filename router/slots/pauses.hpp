#pragma once

#include <optional>
#include <vector>

#include "router/fleet.hpp"

namespace warmline::router {

// Where a request parts from the earlier prompt that it edits.
struct Edit {
  TokenSpan earlier;
  std::size_t shared = 0;
};

// An engine that cannot rewind keeps checkpoints only near the end of each prefill. These are the places in a prompt
// where the next request may well part from it, and which the plan leaves without one. They ascend.
std::vector<std::size_t> plan_pauses(const RouteRequest& request, const Plan& plan, const std::optional<Edit>& edit,
                                     std::size_t micro_batch);

}  // namespace warmline::router
