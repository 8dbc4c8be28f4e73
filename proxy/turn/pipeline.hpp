// The way in for an inference request, and all that its turn works with.
#pragma once

#include "proxy/access/tenants.hpp"
#include "proxy/hosts/mover.hpp"
#include "proxy/hosts/recent_conversations.hpp"
#include "proxy/http/exchange.hpp"
#include "proxy/report/activity.hpp"
#include "proxy/report/request_log.hpp"
#include "proxy/request/paging.hpp"

namespace warmline::proxy {

struct RemoteTier;

struct Pipeline {
  // Answers one inference request, and reports it. It throws nothing. `socket` is null over HTTP.
  http::Task<> serve(http::Exchange& client, Route route, Tenant::Pass pass, SocketResponses* socket) const;

  const Settings& settings;
  const Hasher& hasher;
  const Fleet& fleet;
  const RequestParser& parser;
  const ResponseStore& responses;
  const Homes& homes;
  Mover& mover;
  const Pager& pager;
  workers::SnapshotManager& snapshots;
  Pool& pool;
  RecentConversations& recent;
  RequestLog& log;
  Metrics& metrics;
  Activity& activity;
  RemoteTier* remote = nullptr;
};

}  // namespace warmline::proxy
