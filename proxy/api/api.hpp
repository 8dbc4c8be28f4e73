#pragma once

#include <map>
#include <mutex>
#include <string>

#include "proxy/hosts/fronts.hpp"
#include "proxy/hosts/host_routes.hpp"
#include "proxy/turn/pipeline.hpp"

namespace warmline::proxy {

// The routes of the inference listener. Nothing else of a worker's can be reached through it.
class Api final : public http::Handler {
 public:
  Api(const Settings& settings, const Tenants& tenants, Fleet& fleet, const Pipeline& pipeline,
      StatusForFronts host_status, HandoverRoutes& handover)
      : settings_(settings),
        tenants_(tenants),
        fleet_(fleet),
        pipeline_(pipeline),
        host_status_(host_status),
        handover_(handover) {}

  http::Task<> handle(http::Exchange& exchange) override { return serve(exchange, nullptr); }
  http::Response refuse(const http::Exchange& client, const Error& error) override;
  [[nodiscard]] std::string_view address_key() const override { return "listen"; }
  // Answers a chat request that came to the admin listener, as a turn of the tenant whose key is in X-Api-Key.
  http::Task<> serve_admin_chat(http::Exchange& exchange);

 private:
  // `socket` is set for an event that came over a WebSocket.
  http::Task<> serve(http::Exchange& exchange, SocketResponses* socket);
  http::Task<> admit(http::Exchange& exchange, Route route, const Tenant& tenant, SocketResponses* socket);
  http::Task<> open_socket(http::Exchange& exchange, std::string tenant);
  http::Budget& unread_budget(const std::string& tenant);
  // `tenant` must live as long as the request's report.
  http::Response refuse_on(std::optional<Route> route, const http::Exchange& client, const Error& error,
                           std::string_view tenant = {}, std::string_view retry_after = {});
  http::Task<> hand_over(http::Exchange& exchange, std::string verb, const config::Tenant& tenant);
  http::Response answer(const http::Head& head, std::string_view path, const config::Tenant& tenant);

  const Settings& settings_;
  const Tenants& tenants_;
  Fleet& fleet_;
  const Pipeline& pipeline_;
  StatusForFronts host_status_;
  HandoverRoutes& handover_;
  std::mutex mutex_;
  std::map<std::string, http::Budget> unread_budgets_;  // by tenant
};

}  // namespace warmline::proxy
