// A turn that only prefills the start of the turn to come.
#include "proxy/turn/turn.hpp"
#include "router/queue/deferral.hpp"
#include "telemetry/metric_names.hpp"
#include "transcript/dialects/responses/warm_up.hpp"

namespace warmline::proxy {
namespace {

// The real turn waits behind its warm-up, and would then have to queue a second time.
constexpr config::Duration longest_wait_to_warm_up = std::chrono::seconds(1);

// The tokens of the same warm-up with other stand-ins, or null if an engine cannot tell them.
SharedTokens tokens_with_other_stand_ins(const RequestParser& parser, const SharedModel& model,
                                         const workers::Submission& submission, const Cancelled& cancelled) {
  const workers::Request& request = *submission.conversation->request;
  std::optional<std::string> body = with_other_stand_ins(request.body);
  if (!body) return submission.route.prompt.tokens;
  const auto received = std::make_shared<Received>(chat_route, request.caller, std::move(*body), http::Budget::Share());
  std::string name;
  const auto conversation = parser.key(parser.parse(received, nullptr, name, model).first);
  return describe_submission(*model, estimate_submission(conversation, submission.route.avoid), cancelled)
      .route.prompt.tokens;
}

}  // namespace

// An engine with slots gets just the tokens that the coming turn will extend, since some models cannot rewind. Other
// engines find the shared start by themselves, and a host does what suits its own.
http::Task<bool> Turn::warm_up(const Try& how) {
  const bool may_pay = has_something_to_warm(intake_.parsed().request.body) && model().scheduler->queued() == 0;
  if (may_pay && model().abilities().preparation < workers::Preparation::tokenized) co_return false;
  Usage usage;
  try {
    if (may_pay) usage = co_await prefill_sure_start(how);
  } catch (const Error& error) {
    if (client_.gone() || error.fault() == Fault::overflow || error.fault() == Fault::request) throw;
    if (error.blame() == Blame::worker) pipeline_.metrics.add(metric::cache_failures, {"ahead"});
  }
  relay_.take_own(empty_completion(usage, relay_.form.streams));
  report_.usage = relay_.reply().usage;
  co_await deliver(0);
  report_.first_token_s.reset();  // or it would count as a slow, cold turn
  co_return true;
}

http::Task<Usage> Turn::prefill_sure_start(const Try& how) {
  workers::Submission submission = estimate_submission(intake_.conversation(), how.avoid);
  co_await plan(how, submission);
  router::RouteRequest& route = submission.route;
  if (!route.prompt.tokens || route.whole_worker) co_return Usage();
  SharedTokens other;
  const auto render = [&] {
    other = tokens_with_other_stand_ins(pipeline_.parser, choice_.model(), submission, waiting_.cancelled());
  };
  intake_.reserve_to_render();
  co_await waiting_.offload(render);
  if (!other) co_return Usage();
  const TokenSpan unchanged = TokenSpan(*other).first(
      std::min({common_prefix(*other, *route.prompt.tokens), text_prefix(*other), route.prompt.history_end}));
  const TokenSpan sure = unchanged.first(sure_start(unchanged, route.delimiters));
  route.prompt = {.tokens = std::make_shared<const Tokens>(sure.begin(), sure.end()), .history_end = sure.size()};
  route.may_split = false;

  // What holds these tokens may be the very conversation that the client is about to resume, so it is left alone.
  const std::size_t held = model().scheduler->held_tokens(route);
  Usage usage{.prompt = sure.size(), .cached = held};
  if (held + router::few_tokens >= sure.size()) co_return usage;
  const router::SharedLease lease =
      co_await waiting_.lease(*model().scheduler, route, *pipeline_.settings, {}, longest_wait_to_warm_up);
  const SharedWorker worker = lease ? model().worker_at(lease->grant.worker) : nullptr;
  if (!worker) co_return Usage();
  report_.worker = worker->name();
  const std::size_t resumed = lease->grant.slot ? lease->grant.slot->plan.resume : 0;
  const Cancelled gives_way = [&, has_left = waiting_.cancelled()] {
    return has_left() || pipeline_.activity.draining;
  };
  std::size_t prefilled = 0;
  const auto prefill = [&] {
    prefilled = worker->engine()->prefill_ahead(lease, submission, report_.tenant, gives_way);
  };
  report_.first_token_s = watch_.seconds();  // from here on, the tenant is charged
  running_.begin_attempt(report_.worker, sure.size());
  running_.enter(TurnPhase::prefill, steady_now());
  co_await waiting_.offload(prefill);
  if (prefilled == 0) co_return Usage();
  usage.cached = std::min(resumed, sure.size());
  co_return usage;
}

}  // namespace warmline::proxy
