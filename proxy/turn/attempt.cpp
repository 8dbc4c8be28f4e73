#include "proxy/turn/attempt.hpp"

#include "base/clock.hpp"
#include "base/scope_exit.hpp"
#include "proxy/report/savings.hpp"
#include "transcript/json/text.hpp"

namespace warmline::proxy {

http::Task<> Attempt::open(router::SharedLease lease, workers::Submission submission, const Channel& channel) {
  conversation_ = submission.conversation;
  records_ = conversation_->records;
  session_ = engine->open(std::move(lease), std::move(submission));
  if (!session_->needs_preparing()) co_return;
  // The job has the session to itself, so a keep-alive that comes meanwhile cannot read it.
  const Stopwatch watch;
  std::unique_ptr<workers::Session> session = std::move(session_);
  const ScopeExit hand_back([&] { session_ = std::move(session); });
  const workers::OnPrefill on_prefill = [&](std::size_t cached, std::size_t processed) {
    channel.running.note_prefill(cached, processed, std::nullopt, steady_now());
  };
  const auto job = [&] { session->prepare(channel.waiting.cancelled(), on_prefill); };
  channel.running.enter(TurnPhase::restoring, steady_now());
  co_await channel.waiting.offload(job);
  channel.report.prepare_s += watch.seconds();
}

void Attempt::commit_request(bool keeps_recent) {
  const auto slot = static_cast<std::uint32_t>(session_->slot().value_or(session_->rank()));
  const workers::Endpoint& endpoint = *worker->endpoint;
  if (conversation_->raw) conversation_->raw->commit({endpoint.id, slot});
  if (!conversation_->history) return;
  pending_ = conversation_->history->commit({endpoint.id, slot, engine->process()});
  if (keeps_recent) recent = RecentConversation::of(*conversation_, endpoint.model->config.name, endpoint.id);
}

http::Task<> Attempt::forward(const Channel& channel) {
  is_ready_ = true;
  workers::WorkerRequest request = session_->request();
  request.headers.add(conversation_->request->caller.trace_headers);
  channel.report.was_streamed = request.streams;
  channel.running.enter(request.streams ? TurnPhase::prefill : TurnPhase::running, steady_now());
  const workers::Endpoint& endpoint = *worker->endpoint;
  const config::Timeouts& timeouts = channel.timeouts;
  http::WorkerCall call(
      channel.client.executor(), endpoint.peer,
      {.connect = timeouts.worker_connect,
       .first_output = std::min(timeouts.worker_first_token, request.patience.value_or(config::Duration::max())),
       .gap = timeouts.worker_gap,
       .idle = timeouts.worker_idle,
       .outages = channel.ends_on_outage ? &endpoint.outages : nullptr});
  const Waiting::Watch watch = channel.waiting.watch(call);
  const auto commit = [&] { commit_request(channel.keeps_recent); };
  try {
    co_await call.send("POST", conversation_->request->path, request.headers, request.body);
  } catch (const Error&) {
    if (channel.client.gone()) static_cast<void>(ran_in_memory(commit));  // its resend should find its prefill
    throw;
  }
  session_->hear(call.head());
  if (const auto tokens = session_->told_prompt_tokens()) channel.relay.expect_prompt(tokens);
  if (const int status = call.head().status; status != 200) {
    Error refusal = co_await channel.relay.receive_error(call);
    session_->refused(refusal.is_refusal() ? refusal.status() : status);
    throw session_->meaning_of(std::move(refusal));
  }
  if (is_huge(conversation_->request->sent.raw()) || !ran_in_memory(commit))
    co_await channel.waiting.finish_on_pool(commit);
  Relay::Expected expected{{.context = engine->profile().context, .usage = session_->earlier_usage()},
                           session_->resumption(),
                           [this] { return worker->status().recalls_replies; },
                           channel.can_move};
  co_await channel.relay.receive(call, request, std::move(expected));
  if (!request.streams || !channel.relay.lacks_message()) co_return;
  std::string text;
  const auto job = [&] { text = session_->unparsed_text(channel.relay.reply()); };
  co_await channel.waiting.offload(job);
  channel.relay.supply_content(std::move(text));
}

bool Attempt::first_output() {
  if (!session_->first_output()) return false;
  if (pending_) pending_->detach();
  conversation_.reset();
  return true;
}

http::Task<workers::Outcome> Attempt::finish(const Relay& relay, Waiting& waiting) {
  Reply reply = relay.reply();
  std::optional<Key> key;
  if (pending_ && reply.complete()) {
    // An engine fails on a history with empty arguments, and clients replay them as {}.
    for (ReplyCall& call : reply.calls) call.arguments = json::trim(call.arguments).empty() ? "{}" : call.arguments;
    pending_->prepend_prefill(reply);
    const auto commit = [&] { key = pending_->commit(reply); };
    if (!ran_in_memory(commit)) co_await waiting.finish_on_pool(commit);
  } else if (pending_) {
    const auto cut = [&] { pending_->cut(reply.usage); };
    if (!ran_in_memory(cut)) co_await waiting.finish_on_pool(cut);
  }
  if (recent) std::tie(recent->reply, recent->tokens) = std::pair(key.value_or(Key{}), reply.usage.prompt.value_or(0));
  if (relay.is_resumed())
    std::tie(reply.usage, reply.ids) = std::tie(relay.workers_part().usage, relay.workers_part().ids);
  co_return session_->finish(reply, key);
}

void book_saving(Worker& worker, TurnReport& report, bool streamed) {
  std::optional<double> seconds = report.usage.prefill_seconds;
  if (!seconds && streamed && report.first_token_s)
    seconds = *report.first_token_s - report.queue_s - report.overhead_s;
  if (seconds)
    worker.prefill_seconds_per_token =
        prefill_rate(worker.prefill_seconds_per_token, report.usage.prefilled(), *seconds);
  report.saved_s = seconds_saved(report, worker.prefill_seconds_per_token);
}

}  // namespace warmline::proxy
