#include "proxy/admin/admin.hpp"

#include "proxy/admin/audit.hpp"
#include "proxy/admin/guard.hpp"
#include "proxy/admin/page.hpp"
#include "proxy/api/models.hpp"
#include "proxy/turn/relay.hpp"
#include "proxy/turn/waiting.hpp"

namespace warmline::proxy {

http::Task<> Admin::handle(http::Exchange& exchange) {
  const http::Head& head = exchange.head();
  std::optional<http::Response> response = answer_probe(routes_.fleet, activity_, head);
  // The page holds no data, and has to load before it can ask for the token.
  if (!response && (head.method == "GET" || head.method == "HEAD")) response = page_file(head.path());
  if (!response) {
    const std::string caller = authorize_admin(head, *settings_);
    if (head.path() == "/api/chat") co_return co_await chat(exchange);
    const http::Body body = co_await exchange.read_body();
    Waiting waiting(pool_, exchange);
    const auto answer = [&] { response = routes_.answer(head, body.bytes); };
    const auto job = [&] { audited({caller, exchange.peer(), head, body.bytes}, answer); };
    co_await waiting.offload(job);
  }
  add_browser_policy(response->fields);
  exchange.respond(*response);
}

http::Task<> Admin::chat(http::Exchange& exchange) {
  if (exchange.head().method != "POST") throw Error(405, "method_not_allowed", "this route takes POST");
  http::Fields policy;
  add_browser_policy(policy);
  exchange.always_send(std::move(policy));
  co_await api_.serve_admin_chat(exchange);
}

http::Response Admin::refuse(const http::Exchange& /*client*/, const Error& error) {
  http::Response response = error_response(error, false);
  add_browser_policy(response.fields);
  return response;
}

}  // namespace warmline::proxy
