#include "proxy/cluster/tiers.hpp"

#include <algorithm>
#include <charconv>

#include <boost/asio/this_coro.hpp>

#include "config/text.hpp"
#include "proxy/http/worker_call.hpp"
#include "proxy/turn/paging.hpp"
#include "router/rendezvous.hpp"
#include "transcript/dialects/chat_writer.hpp"
#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"
#include "transcript/worker_body.hpp"

namespace warmline::proxy {
namespace {

constexpr std::size_t max_name_bytes = 256;
constexpr std::size_t max_count_bytes = 64 * config::kib;

// Where no tenants are listed, every client may do everything.
bool speaks_for_others(const Core& core, std::string_view tenant) {
  const std::vector<config::Tenant>& tenants = core.live->tenants;
  const auto found = std::ranges::find(tenants, tenant, &config::Tenant::name);
  return tenants.empty() || (found != tenants.end() && found->front);
}

bool is_name(std::string_view text) { return text.size() <= max_name_bytes && config::is_word(text, "_.-"); }

std::optional<std::size_t> number_in(std::string_view text) {
  std::size_t number = 0;
  const bool read = std::from_chars(text.data(), text.data() + text.size(), number).ec == std::errc{};
  return read ? std::optional(number) : std::nullopt;
}

template <typename Enum>
std::optional<Enum> named(std::span<const std::string_view> names, std::string_view name) {
  const auto found = std::ranges::find(names, name);
  return found == names.end() ? std::nullopt : std::optional(static_cast<Enum>(found - names.begin()));
}

json::Object describe(const Model& model, const router::Router& router) {
  std::size_t load = router.queued();
  std::size_t capacity = 0;
  std::size_t context = 0;
  for (const router::Worker& worker : router.workers()) {
    if (worker.model != model.index || !worker.up || worker.draining) continue;
    load += worker.load();
    capacity += worker.shape.slots == 0 ? router::assumed_capacity : worker.shape.slots;
    context = std::max(context, worker.shape.context);
  }
  json::Object entry;
  entry.text("id", model.config.name).number("load", load).number("capacity", capacity).number("context", context);
  return entry;
}

http::Task<std::size_t> count_at(Core& core, const Request& request, const http::Head& client, const Backend& host) {
  BodyEdits edits;
  edits.fields.emplace_back("model", json::quote(host.probed()->profile.model));
  const Rope body = worker_body(request.sent->outline().root(), edits);
  const http::Fields fields = fields_for_host(host, request, client);
  const http::Executor executor = co_await http::asio::this_coro::executor;
  http::WorkerCall call(executor, host.config.url, host.tls, core.live->timeouts, host.stalls);
  co_await call.post(info(Route::count_tokens).path, fields, body);
  std::string answer;
  while (!call.done() && answer.size() < max_count_bytes) co_await call.read(answer);
  const std::optional<std::size_t> tokens = json::Outline::lenient(answer)["input_tokens"].count();
  if (!tokens) throw worker_error(call.head().status, answer);
  co_return *tokens;
}

}  // namespace

void adopt_from_front(const Core& core, const http::Head& head, Request& request) {
  const std::string_view id = head.field(front_header);
  const std::string_view tenant = head.field("x-warmline-tenant");
  const bool trusted = speaks_for_others(core, request.tenant);
  if (!tenant.empty() && !trusted)
    throw Error(403, "not_a_front", "this key may not name a tenant: its own lacks `front: true`");
  if (!is_name(id) || (!tenant.empty() && !is_name(tenant)))
    throw Error(400, "invalid_request",
                "X-Warmline-Front and X-Warmline-Tenant take letters, digits, '_', '.' and '-'");
  request.from_front = true;
  // A response is stored under its request's id, and no front sends one here.
  if (trusted && request.route != Route::responses) request.id = id;
  if (!tenant.empty()) request.tenant = tenant;
}

std::string host_status(Core& core, std::string_view tenant) {
  json::Array models;
  core.dispatcher.with_router([&](const router::Router& router) {
    for (const Model& model : core.fleet.models()) models.add(describe(model, router));
  });
  json::Object status;
  status.text("host", core.cluster.id).text("process", core.cluster.process).text("version", WARMLINE_VERSION);
  status.flag("draining", core.draining).flag("takes_tenants", speaks_for_others(core, tenant));
  return status.flag("isolates_tenants", !core.live->tenants.empty()).raw("models", models.str()).str();
}

void tell_front(const TurnReport& report, http::Fields& fields) {
  if (report.reported) fields.add("X-Warmline-Saved", std::to_string(report.saved));
  if (!report.error.empty()) fields.add("X-Warmline-Error", report.error);
}

http::Fields fields_for_host(const Backend& host, const Request& request, const http::Head& client) {
  http::Fields fields = host.credentials;
  fields.add(front_header, request.id);
  if (!request.tenant.empty()) fields.add("X-Warmline-Tenant", request.tenant);
  // The host learns from it how this client replays replies.
  if (!request.user_agent.empty()) fields.add("User-Agent", request.user_agent);
  if (const std::string_view choice = client.field("x-warmline-paging"); !choice.empty())
    fields.add(paging_header, choice);
  return fields;
}

Told hear_host(const http::Head& response, std::optional<router::Reason> loss) {
  Told told{.source = named<router::Source>(router::source_names, response.field("x-warmline-cache")),
            .saved = number_in(response.field("x-warmline-saved")),
            .engine = std::string(response.field("x-warmline-worker")),
            .paging = std::string(response.field("x-warmline-paging"))};
  if (const auto reason = named<router::Reason>(router::reason_names, response.field("x-warmline-miss")))
    told.miss = {*reason, number_in(response.field("x-warmline-miss-message")).value_or(0)};
  if (loss && told.source != router::Source::live && told.source != router::Source::snapshot) told.miss = {*loss, 0};
  return told;
}

Error host_error(const http::Head& response, const Error& refusal) {
  const std::string code(response.field("x-warmline-error"));
  const bool deadly = code == http::worker_failed || code == kills_workers().code();
  return deadly ? Error(refusal.status(), code, refusal.what()) : refusal;
}

http::Task<std::size_t> count_at_host(Core& core, const Request& request, const http::Head& client) {
  static std::atomic<std::size_t> turn = 0;
  std::vector<Backend*> hosts = core.fleet.backends(*request.model);
  std::erase_if(hosts, [](const Backend* host) { return !host->up || !host->probed()->profile.is_host(); });
  if (hosts.empty()) throw no_worker();
  const std::size_t first = turn++;
  const std::size_t retries = std::min(hosts.size() - 1, core.live->limits.retries);
  for (std::size_t attempt = 0;; ++attempt) {
    try {
      const std::size_t tokens = co_await count_at(core, request, client, *hosts[(first + attempt) % hosts.size()]);
      co_return tokens;
    } catch (const Error& error) {
      if (error.status() < 500 || attempt == retries) throw;
    }
  }
}

}  // namespace warmline::proxy
