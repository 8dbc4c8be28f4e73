// What a turn does once an attempt has failed or answered.
#include "proxy/turn/reporting.hpp"
#include "proxy/turn/turn.hpp"
#include "telemetry/metric_names.hpp"

namespace warmline::proxy {

using http::Task;

// Finds out what a failure means, and holds it against the worker if that is to blame.
Task<Failure> Turn::diagnose(Error error) {
  // Some servers, such as a host, outlive their engine and report its death as an error in the stream.
  if (error.fault() == Fault::erred && relay_.has_output() && relay_.prospect.can_resume && !client_.gone()) {
    const auto check = [this] {
      // A worker may fail one check and stay up.
      for (int checks = 0; checks < 2 && attempt_->worker->is_up(); ++checks) model().check(*attempt_->worker);
    };
    co_await waiting_.offload(check);
    if (!attempt_->worker->takes_turns()) error = worker_died(error.what());
  }
  const Fault fault = error.fault();
  Failure failure{.error = error, .had_output = relay_.has_output(), .streams = relay_.form.streams};
  failure.is_final =
      client_.gone() || !intake_.has_texts() || (failure.had_output && failure.streams && !relay_.prospect.can_resume);
  if (client_.gone()) co_return failure;
  workers::Session* session = attempt_ ? attempt_->session() : nullptr;
  failure.can_resend = session != nullptr && attempt_->is_ready() && !failure.had_output && session->fall_back(error);
  if (failure.can_resend) co_return failure;
  failure.worker_is_leaving = attempt_ && !attempt_->worker->is_member();
  if (fault == Fault::died && intake_.is_keyed() && !failure.worker_is_leaving)
    model().retries.note_death(intake_.identity(), standing_, unix_now());
  if (!attempt_) co_return failure;

  Worker& worker = *attempt_->worker;
  if (error.blame() == Blame::worker && (fault != Fault::declined || error.status() >= 500)) ++worker.errors;
  if (fault == Fault::unreachable) worker.endpoint->mark_down(error.what());
  const bool was_up = worker.is_up();
  if (fault == Fault::died || fault == Fault::silent) model().blame(worker, error.code());
  if (failure.is_final) co_return failure;
  const auto check = [&] { model().check(worker); };
  if (fault == Fault::died && worker.is_up()) co_await waiting_.offload(check);
  failure.worker = worker.index();
  failure.worker_is_lost =
      fault == Fault::died ? !worker.is_up() || worker.engine() != attempt_->engine : error.is_outage() && !was_up;
  failure.may_blame_splice = session != nullptr && session->may_blame_splice();
  failure.has_hidden_text = intake_.conversation()->has_hidden_text();
  co_return failure;
}

// A front counts the replies that it has a host resume.
void Turn::count_resumption(std::string_view outcome) const {
  if (!relay_.form.begun) pipeline_.metrics.add(metric::resumed_replies, {report_.model, outcome});
}

Task<> Turn::finish(const Try& how) {
  const SharedWorker worker = attempt_->worker;
  const std::uint64_t place = attempt_->engine->place();
  model().note_answer(*worker);
  if (standing_ != Standing::clear || how.deaths > 0) model().retries.note_answer(intake_.identity());
  for (const std::size_t index : how.erred) {
    if (const SharedWorker erred = model().worker_at(index)) model().blame(*erred, "worker_error");
  }
  const workers::Outcome outcome = co_await attempt_->finish(relay_, waiting_);
  note_outcome(report_, outcome);
  if (attempt_->recent) pipeline_.recent.note(std::move(attempt_->recent));
  attempt_.reset();
  report_.usage = relay_.reply().usage;
  report_.finish_reason = relay_.reply().finish_reason;
  relay_.is_resumed() ? count_resumption("ok") : book_saving(*worker, report_, relay_.form.streams);
  if (home_)
    pipeline_.mover.note_reply(choice_.model(), worker, *home_, report_.tenant, report_.usage.prompt.value_or(0));
  co_await deliver(place);
}

// `place` is that of the engine which has the conversation, or 0.
Task<> Turn::deliver(std::uint64_t place) {
  const ResponseStore& responses = pipeline_.responses;
  const std::uint64_t store_errors = responses.database.errors();
  relay_.seal();
  const auto sync = [&] {
    try {
      responses.sync(store_errors);
    } catch (const Error&) {
      StoredResponses(responses, report_.tenant, nullptr).erase("resp_" + report_.id);
      throw;
    }
  };
  if (relay_.form.is_stored) co_await waiting_.finish_on_pool(sync);
  // The next turn may reach another replica at once.
  if (SharedResponses* shared = intake_.shared()) co_await shared->flush(place);
  let_go();
  relay_.finish();
}

void Turn::fail(const std::exception& thrown) {
  const Error error = note_failure(report_, thrown, client_);
  note_progress(relay_.reply().usage.cached);
  if (attempt_ && relay_.has_output()) attempt_->session()->cut_off();
  const bool was_broken = relay_.is_resumed() || (relay_.has_output() && relay_.form.streams && error.is_outage());
  if (was_broken && !client_.gone()) count_resumption("failed");
  let_go();
  relay_.fail(error);
}

// Before the last bytes go out, since the client may answer them at once.
void Turn::let_go() {
  charge_.charge_in_full(relay_, attempt_ && client_.gone());
  pass_.end();
  choice_.release();
}

}  // namespace warmline::proxy
