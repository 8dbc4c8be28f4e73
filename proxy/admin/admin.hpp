#pragma once

#include "proxy/admin/routes.hpp"
#include "proxy/http/exchange.hpp"

namespace warmline::proxy {

// The admin listener: its page, its guard, and the way to its routes.
class Admin final : public http::Handler {
 public:
  Admin(const Settings& settings, AdminRoutes admin_routes, const Activity& activity, workers::Pool& pool)
      : settings_(settings), routes_(std::move(admin_routes)), activity_(activity), pool_(pool) {}

  http::Task<> handle(http::Exchange& exchange) override;
  http::Response refuse(const http::Exchange& client, const Error& error) override;

 private:
  const Settings& settings_;
  AdminRoutes routes_;
  const Activity& activity_;
  workers::Pool& pool_;
};

}  // namespace warmline::proxy
