#pragma once

#include "config/reload.hpp"
#include "proxy/admin/cache_routes.hpp"
#include "proxy/admin/model_routes.hpp"
#include "proxy/admin/scrape.hpp"
#include "proxy/admin/status.hpp"
#include "proxy/replicas/orders.hpp"

namespace warmline::proxy {

// /metrics and the admin API.
struct AdminRoutes {
  // Blocks, and throws Error.
  [[nodiscard]] http::Response answer(const http::Head& head, std::string_view body) const;

  Fleet& fleet;
  RequestLog& requests;
  Scraper scraper;
  StatusReport status;
  CacheRoutes cache;
  ModelRoutes models;
  Orders& orders;
  std::function<config::Reload()> reload;
};

}  // namespace warmline::proxy
