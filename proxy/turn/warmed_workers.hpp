// Leads a first turn to the worker that its warm-up went to. Slots show what they hold, so they need none of this.
#pragma once

#include "proxy/request/parsing.hpp"

namespace warmline::proxy {

// Each client's warm-up is the same request, so by its keys all conversations would start on one worker.
void spread_warm_up(const Hasher& hasher, const workers::Request& warm_up, router::RouteRequest& route);

void note_warm_up(const RequestParser& parser, const Model& model, const workers::Request& warm_up,
                  const Worker& worker);

// A prompt with Codex's two system messages shares only the first with its warm-ups, with other sessions and with what
// follows a compaction. So the route's shared block is made to end there.
void share_first_system(const workers::Request& turn, router::RouteRequest& route);

// Binds the route to that worker, unless the conversation has a worker already or would have to wait there.
void follow_warm_up(const RequestParser& parser, const Model& model, const workers::Request& turn,
                    router::RouteRequest& route);

}  // namespace warmline::proxy
