#pragma once

#include "proxy/http/exchange.hpp"
#include "proxy/models/fleet.hpp"
#include "proxy/report/activity.hpp"

// What clients and balancers are told of the models. None of it loads one.
namespace warmline::proxy {

http::Response list_models(const Fleet& fleet, const config::Tenant& tenant);
// Throws Error (404).
http::Response show_model(const Fleet& fleet, const config::Tenant& tenant, std::string_view name);
// The engine's /props, for the model that the query names. It loads no model. Throws Error.
http::Response show_props(const Fleet& fleet, const config::Tenant& tenant, const http::Head& head);
Error no_such_model(std::string_view name);

// The answer to /healthz, /readyz or /health, which both listeners give. Throws Error for a bad query.
std::optional<http::Response> answer_probe(Fleet& fleet, const Activity& activity, const http::Head& head);

}  // namespace warmline::proxy
