#pragma once

#include "proxy/admin/routes.hpp"
#include "proxy/api/api.hpp"

namespace warmline::proxy {

// The admin listener: its page, its guard, and the way to its routes.
class Admin final : public http::Handler {
 public:
  Admin(std::string token, AdminRoutes admin_routes, Api& api, const Activity& activity, Pool& pool)
      : token_(std::move(token)), routes_(std::move(admin_routes)), api_(api), activity_(activity), pool_(pool) {}

  http::Task<> handle(http::Exchange& exchange) override;
  http::Response refuse(const http::Exchange& client, const Error& error) override;
  [[nodiscard]] std::string_view address_key() const override { return "admin_listen"; }

 private:
  http::Task<> chat(http::Exchange& exchange);

  std::string token_;
  AdminRoutes routes_;
  Api& api_;
  const Activity& activity_;
  Pool& pool_;
};

}  // namespace warmline::proxy
