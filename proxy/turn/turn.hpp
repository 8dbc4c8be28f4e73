#pragma once

#include "proxy/access/tenants.hpp"
#include "proxy/cluster/mover.hpp"
#include "proxy/cluster/recent_conversations.hpp"
#include "proxy/http/exchange.hpp"
#include "proxy/models/loader.hpp"
#include "proxy/report/activity.hpp"
#include "proxy/report/request_log.hpp"
#include "proxy/turn/paging.hpp"
#include "proxy/turn/retry_policy.hpp"

namespace warmline::proxy {

// The steps of a turn, in their order, and what it waits on and reports to.
struct Pipeline {
  const Parser& parser;
  Loader& loader;
  const Placer& placer;
  Mover& mover;
  const Pager& pager;
  router::Scheduler& scheduler;
  RetryPolicy& retries;
  const Health& health;

  Pool& pool;
  RecentConversations& recent;
  RequestLog& log;
  Activity& activity;
};

// Answers one inference request, and reports it. It throws nothing.
http::Task<> serve_turn(const Pipeline& pipeline, http::Exchange& client, Route route, Tenant::Pass pass);

}  // namespace warmline::proxy
