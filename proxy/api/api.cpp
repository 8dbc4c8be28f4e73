#include "proxy/api/api.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/clock.hpp"
#include "config/percent.hpp"
#include "proxy/access/cors.hpp"
#include "proxy/access/known_hosts.hpp"
#include "proxy/api/models.hpp"
#include "proxy/api/response_socket.hpp"
#include "proxy/replicas/shared_responses.hpp"
#include "proxy/request/stored_responses.hpp"
#include "proxy/turn/relay.hpp"
#include "proxy/turn/reporting.hpp"
#include "proxy/turn/waiting.hpp"
#include "transcript/dialects/responses/input_items.hpp"
#include "transcript/json/writer.hpp"
#include "workers/host/protocol.hpp"

namespace warmline::proxy {
namespace {

constexpr std::string_view models_path = "/v1/models";
constexpr std::string_view responses_path = "/v1/responses/";
constexpr std::string_view items_suffix = "/input_items";

// A base URL may be given without "/v1", with it once too often, or with a slash at its end.
std::string clean_path(std::string_view path) {
  if (route_at(path)) return std::string(path);
  std::string clean;
  for (const char c : path) {
    if (c != '/' || !clean.ends_with('/')) clean += c;
  }
  if (clean.ends_with('/')) clean.pop_back();
  if (clean.starts_with("/v1/v1/")) clean.erase(0, 3);
  if (route_at(clean)) return clean;
  if (!clean.starts_with("/v1/")) clean.insert(0, "/v1");
  return !route_at(clean) && route_at(clean.substr(3)) ? clean.substr(3) : clean;
}

bool is_read(const http::Head& head) { return head.method == "GET" || head.method == "HEAD"; }

// Agents, chat UIs and browsers find out what a server is by asking for the routes of many, and expect most to be
// missing. Some ask before they send their key. A wrong key is always a failure, or keys could be guessed uncounted.
bool is_discovery_probe(const http::Head& head, const Error& error) {
  const bool only_asks = is_read(head) || head.method == "OPTIONS" || clean_path(head.path()) == "/v1/api/show";
  if (!only_asks) return false;
  const std::string& code = error.code();
  if (code == "invalid_api_key")
    return bearer_token(head).empty() && head.field("x-api-key").empty() && !http::asks_for_web_socket(head);
  return code == "no_such_route" || code == "method_not_allowed" || error.param() == "model";
}

bool asks_for_stream(const http::Head& head) {
  return std::ranges::count(config::query_of(head.target), config::QueryParameter{"stream", "true"}) > 0;
}

bool names_response(const http::Head& head, std::string_view path) {
  if (is_read(head) && path.ends_with(items_suffix)) path.remove_suffix(items_suffix.size());
  return (is_read(head) || head.method == "DELETE") && path.starts_with(responses_path) &&
         path.rfind('/') == responses_path.size() - 1;
}

ItemQuery item_query(const http::Head& head) {
  ItemQuery query;
  for (const auto& [name, value] : config::query_of(head.target)) {
    if (name == "after") query.after = value;
    if (name == "limit") query.limit = value;
    if (name == "order") query.order = value;
  }
  return query;
}

// `id` may be followed by the suffix that asks for the response's input.
http::Task<std::string> act_on_response(const Pipeline& pipeline, http::Exchange& exchange, std::string_view id,
                                        const std::string& tenant) {
  const http::Head& head = exchange.head();
  if (asks_for_stream(head)) throw bad_field("stream", "is not supported: a stored response is given whole");
  const ResponseStore& store = pipeline.responses;
  std::optional<SharedResponses> shared;
  const bool lists = id.ends_with(items_suffix);
  if (lists) id.remove_suffix(items_suffix.size());
  if (store.cluster.responses) shared.emplace(store.shared(tenant));
  std::string continuing = json::Object().text("previous_response_id", id).str();
  if (shared && lists) co_await shared->fetch_for(continuing);
  if (shared && !lists) co_await shared->fetch_one(id);
  http::Body body = co_await exchange.read_body();
  StoredResponses stored(store, tenant, shared ? &*shared : nullptr, &body.share);
  std::string answer;
  const auto read = [&] {
    answer = lists ? list_input_items(stored.input_items(id), item_query(head)) : stored.response(id);
  };
  Waiting waiting(pipeline.pool, exchange);
  co_await waiting.finish_on_pool(read);
  if (is_read(head)) co_return answer;

  // Valkey goes first. If it fails, the response is still here for the client's next try.
  if (shared) {
    router::Valkey::Command deletion = store.deletions.announcement(tenant, id);
    co_await shared->announce(std::move(deletion));
  }
  const auto erase = [&] {
    const std::uint64_t errors = store.database.errors();
    if (shared) store.deletions.note(tenant, id, unix_now());
    stored.erase(id);
    store.sync(errors);
  };
  co_await waiting.finish_on_pool(erase);
  if (shared) co_await waiting.pause(Deletions::time_to_spread);
  co_return json::Object().text("id", id).text("object", "response").flag("deleted", true).str();
}

}  // namespace

http::Task<> Api::serve(http::Exchange& exchange, SocketResponses* socket) {
  const http::Head& head = exchange.head();
  const bool is_upgrade = http::asks_for_web_socket(head);
  if (std::optional<CorsGrant> grant = check_origin(settings_->cors, head, is_upgrade || socket != nullptr)) {
    exchange.always_send(std::move(grant->fields));
    if (grant->preflight) co_return exchange.respond({.content_type = "text/plain"});
  }
  if (const auto probe = answer_probe(fleet_, pipeline_.activity, head)) co_return exchange.respond(*probe);
  const Tenant& tenant = tenants_.identify(head);
  if (tenant.name().empty()) check_api_host(*settings_, head);
  const std::string path = clean_path(head.path());
  const std::optional<Route> route = route_at(path);
  if (route && head.method == "POST") co_return co_await admit(exchange, *route, tenant, socket);
  if (is_upgrade && route && route->name == "responses") co_return co_await open_socket(exchange, tenant.name());
  if (route) {
    const Error error(405, "method_not_allowed", fmt::format("{} takes POST", path));
    http::Response response = refuse(exchange, error);
    response.fields.add("Allow", "POST");
    co_return exchange.respond(response);
  }
  if (head.method == "POST" && path.starts_with(workers::host::handover_route))
    co_return co_await hand_over(exchange, path.substr(workers::host::handover_route.size()), tenant.settings());
  http::Response response;
  if (names_response(head, path)) {
    const std::string_view id = std::string_view(path).substr(responses_path.size());
    response.body = co_await act_on_response(pipeline_, exchange, id, tenant.name());
  } else {
    response = answer(head, path, tenant.settings());
  }
  response.fields.add("X-Request-Id", new_request_id());
  exchange.respond(response);
}

http::Task<> Api::admit(http::Exchange& exchange, Route route, const Tenant& tenant, SocketResponses* socket) {
  auto admission = tenant.admit(http::Clock::now().time_since_epoch());
  if (const auto* refusal = std::get_if<Tenant::Refusal>(&admission))
    co_return exchange.respond(refuse_on(route, exchange, refusal->error, tenant.name(), refusal->retry_after()));
  co_await pipeline_.serve(exchange, route, std::get<Tenant::Pass>(std::move(admission)), socket);
}

http::Task<> Api::serve_admin_chat(http::Exchange& exchange) {
  // Authorization has the admin token, which is no tenant's key.
  const std::string_view key = exchange.head().field("x-api-key");
  http::Head credentials;
  credentials.fields.emplace_back("x-api-key", key);
  const Tenant* tenant = nullptr;
  try {
    tenant = &tenants_.identify(credentials);
  } catch (const Error& unknown) {
    const Error missing(401, "invalid_api_key", "a tenant's API key is needed, in 'X-Api-Key'");
    co_return exchange.respond(refuse_on(chat_route, exchange, key.empty() ? missing : unknown));
  }
  co_await admit(exchange, chat_route, *tenant, nullptr);
}

// A tenant's limits apply to an event only once it has been read, so they cannot keep it from filling the memory.
http::Budget& Api::unread_budget(const std::string& tenant) {
  constexpr std::uint64_t parts = 4;
  const std::scoped_lock lock(mutex_);
  return unread_budgets_.try_emplace(tenant, settings_, parts).first->second;
}

// Each event is checked and admitted as a request of its own, so a key that is withdrawn serves no open socket either.
http::Task<> Api::open_socket(http::Exchange& exchange, std::string tenant) {
  if (pipeline_.activity.draining) throw Error(503, "draining", "warmline is shutting down");
  const EventHandler handler{[this](http::Exchange& event, SocketResponses& held) { return serve(event, &held); },
                             [this](const http::Exchange& event, const Error& error) { return refuse(event, error); }};
  const auto session = [&](http::WebSocket& socket) {
    socket.limit_unread(unread_budget(tenant));
    return serve_responses(socket, exchange, handler, settings_);
  };
  co_await exchange.upgrade(session);
}

http::Task<> Api::hand_over(http::Exchange& exchange, std::string verb, const config::Tenant& tenant) {
  // No front is a web page, and one could reach loopback.
  if (!may_move_conversations(*settings_, tenant.name, exchange.head()) || !exchange.head().field("origin").empty())
    throw Error(403, "not_a_front",
                "conversations move only with handover.enabled, and by a key with `front: true`, or by the admin token "
                "where there are no tenants");
  const http::Body body = co_await exchange.read_body();
  http::Response response;
  Waiting waiting(pipeline_.pool, exchange);
  const auto job = [&] { response = handover_.answer(verb, exchange.head(), body.bytes, tenant); };
  co_await waiting.offload(job);
  exchange.respond(response);
}

http::Response Api::answer(const http::Head& head, std::string_view path, const config::Tenant& tenant) {
  if (is_read(head) && path == models_path) return list_models(fleet_, tenant);
  if (is_read(head) && path.starts_with(models_path) && path[models_path.size()] == '/') {
    return show_model(fleet_, tenant, config::percent_decoded(path.substr(models_path.size() + 1)));
  }
  if (is_read(head) && path == "/v1/props") return show_props(fleet_, tenant, head);
  if (is_read(head) && path == workers::host::status_route) {
    handover_.note_front();
    return {.body = host_status_.json(tenant, head)};
  }
  const bool wants_page = head.path() == "/" || head.path().starts_with("/ui");
  throw Error(404, "no_such_route",
              fmt::format("there is no route {} {}{}", head.method, head.path().substr(0, 200),
                          wants_page ? "; the status page is at the admin address, usually port 9464" : ""));
}

http::Response Api::refuse(const http::Exchange& client, const Error& error) {
  return refuse_on(route_at(clean_path(client.head().path())), client, error);
}

http::Response Api::refuse_on(std::optional<Route> route, const http::Exchange& client, const Error& error,
                              std::string_view tenant, std::string_view retry_after) {
  const http::Head& head = client.head();
  TurnReport report = begin_report(client, route ? route->name : no_route, tenant, *settings_);
  note_failure(report, error, client);
  report.is_probe = is_discovery_probe(head, error);
  if (report.is_probe) report.error.clear();
  http::Fields fields;
  fields.add("X-Request-Id", report.id);
  const bool anthropic = route ? route->is_anthropic() : !head.field("anthropic-version").empty();
  if (anthropic) fields.add(anthropic_request_id, report.id);
  pipeline_.log.add(std::move(report));
  return error_response(error, anthropic, std::move(fields), retry_after);
}

}  // namespace warmline::proxy
