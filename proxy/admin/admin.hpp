#pragma once

#include "proxy/admin/routes.hpp"
#include "proxy/http/exchange.hpp"

namespace warmline::proxy {

// The admin listener: its page, its guard, and the way to its routes.
class Admin final : public http::Handler {
 public:
  Admin(std::string token, AdminRoutes admin_routes, const Activity& activity, Pool& pool)
      : token_(std::move(token)), routes_(std::move(admin_routes)), activity_(activity), pool_(pool) {}

  http::Task<> handle(http::Exchange& exchange) override;
  http::Response refuse(const http::Exchange& client, const Error& error) override;

 private:
  std::string token_;
  AdminRoutes routes_;
  const Activity& activity_;
  Pool& pool_;
};

}  // namespace warmline::proxy
