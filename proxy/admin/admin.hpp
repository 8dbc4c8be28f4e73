#pragma once

#include "proxy/admin/routes.hpp"
#include "proxy/api/api.hpp"

namespace warmline::proxy {

// The admin listener: its page, its guard, and the way to its routes.
class Admin final : public http::Handler {
 public:
  Admin(const Settings& settings, AdminRoutes admin_routes, Api& api, const Activity& activity, Pool& pool)
      : settings_(settings), routes_(std::move(admin_routes)), api_(api), activity_(activity), pool_(pool) {}

  http::Task<> handle(http::Exchange& exchange) override;
  http::Response refuse(const http::Exchange& client, const Error& error) override;
  [[nodiscard]] std::string_view address_key() const override { return "admin_listen"; }

 private:
  http::Task<> chat(http::Exchange& exchange);

  const Settings& settings_;
  AdminRoutes routes_;
  Api& api_;
  const Activity& activity_;
  Pool& pool_;
};

}  // namespace warmline::proxy
