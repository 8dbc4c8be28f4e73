// What a host takes from its fronts' requests, and tells them of itself.
#pragma once

#include "proxy/models/fleet.hpp"
#include "proxy/replicas/cluster.hpp"
#include "proxy/report/activity.hpp"

namespace warmline::proxy {

// A move can read, plant and erase what is cached. So without tenants it takes what the admin API does: the admin
// token, or loopback if there is none.
[[nodiscard]] bool may_move_conversations(const config::Config& config, std::string_view tenant,
                                          const http::Head& head);

// If the request is a front's, takes its tenant, and with `takes_id` its id. Throws Error unless the caller's own
// tenant may speak for others.
void adopt_from_front(const config::Config& config, const http::Head& head, bool takes_id, workers::Caller& caller);

struct StatusForFronts {
  // The answer at host::status_route.
  [[nodiscard]] std::string json(const config::Tenant& asker, const http::Head& head) const;

  const Settings& settings;
  const Cluster& cluster;
  const Fleet& fleet;
  const Activity& activity;
};

}  // namespace warmline::proxy
