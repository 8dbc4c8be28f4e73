#include "proxy/turn/pipeline.hpp"

#include "base/scope_exit.hpp"
#include "proxy/hosts/fronts.hpp"
#include "proxy/turn/reporting.hpp"
#include "proxy/turn/turn.hpp"
#include "workers/host/protocol.hpp"

namespace warmline::proxy {
namespace {

// A front's request is reported under the front's id and tenant.
workers::Caller caller_of(const config::Config& config, const http::Head& head, Route route, const Tenant& tenant,
                          TurnReport& report) {
  workers::Caller caller{.id = report.id,
                         .tenant = report.tenant,
                         .user_agent = std::string(head.field("user-agent")),
                         .paging = std::string(workers::host::paging_in(head)),
                         .key = &tenant.settings(),
                         .priority = tenant.settings().priority,
                         .trace_headers = trace_headers(report, head)};
  // A response is stored under its request's id, and no front sends one here.
  adopt_from_front(config, head, route.dialect != Dialect::responses, caller);
  std::tie(report.id, report.tenant, report.is_from_front) = std::tie(caller.id, caller.tenant, caller.is_front);
  return caller;
}

}  // namespace

http::Task<> Pipeline::serve(http::Exchange& client, Route route, Tenant::Pass pass, SocketResponses* socket) const {
  TurnReport report = begin_report(client, route.name, pass.tenant().name(), *settings);
  Stopwatch watch;
  ++activity.open_turns;
  ++activity.begun_turns;
  const ScopeExit account([&] {
    report.total_s = watch.seconds();
    log.add(std::move(report));
    --activity.open_turns;
  });
  Waiting waiting(pool, client);
  Intake intake(parser, responses, waiting, report, socket);
  try {
    if (activity.draining) throw Error(503, "draining", "warmline is shutting down");
    http::Body body = co_await client.read_body();
    report.read_s = std::exchange(watch, {}).seconds();
    workers::Caller caller = caller_of(*settings, client.head(), route, pass.tenant(), report);
    const http::Budget* bodies = body.share.budget();
    ReplyForm form = co_await intake.parse(route, std::move(caller), std::move(body), client.head());
    Turn turn({*this, client, pass, waiting, report, watch, bodies}, intake, std::move(form));
    co_await turn.run();
  } catch (const std::exception& thrown) {
    const Error error = note_failure(report, thrown, client);
    pass.end();
    if (!client.gone()) client.respond(error_response(error, route.is_anthropic(), response_fields(report, route)));
  }
}

}  // namespace warmline::proxy
