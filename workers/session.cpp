#include "workers/session.hpp"

#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"

namespace warmline::workers {

Session::Session(router::SharedLease granted, Submission described, const Endpoint& worker)
    : lease(std::move(granted)),
      submission(std::move(described)),
      forecast{.source = lease->grant.source, .predicted = lease->grant.cached.value_or(0), .exact = false},
      client_streams(asked().streams),
      wants_several_(asked().wants_several) {
  lease->untouched = true;  // until something is sent
  forecast.prompt = submission.route.counted_length().value_or(0);
  forecast.wants_live = worker.model->tuning->continuation == config::Continuation::live;
  const std::optional<router::History>& history = submission.conversation->history;
  if (!history) return;
  forecast.departure = history->departure();
  forecast.cut_reply_end = history->cut_reply_end();
  for (const router::ServedLink& link : history->links()) {
    if (link.record && link.record->worker == worker.id) ordered += link.record->ordered;
  }
  const std::optional<std::size_t> last = history->last_generated();
  if (!last) return;
  const router::ServedLink& reply = history->links()[*last];
  forecast.first_new = reply.first + reply.count;
  forecast.expected = reply.record->tokens;
  if (forecast.source == router::Source::live && !lease->grant.cached) forecast.predicted = forecast.expected;
  const bool at_home = reply.record->worker == worker.id && !lease->grant.slot;
  forecast.shortfall = lease->grant.loss.value_or(submission.home_is_lost && !at_home ? router::Reason::worker_lost
                                                                                      : router::Reason::evicted);
  if (submission.dropped_hidden_text) forecast.failure = router::Reason::context_full;
}

void Session::note_history_unchanged() {
  if (forecast.departure && forecast.departure->reason == router::Reason::options_changed) forecast.departure.reset();
}

std::optional<std::size_t> Session::slot() const {
  return lease->grant.slot ? std::optional(lease->grant.slot->index) : std::nullopt;
}

BodyEdits Session::common_edits(std::string_view model, bool streams) const {
  const json::Value body = asked().body;
  BodyEdits edits;
  if (std::string name = json::quote(model); body["model"].raw() != name) edits.set("model", std::move(name));
  if (streams) edits.set("stream", "true");
  if (const json::Value options = body["stream_options"]; streams && !options["include_usage"].is_true())
    edits.set("stream_options", json::Object(options, {"include_usage"}).flag("include_usage", true).str());
  if (!asked().loaded_tools.empty()) edits.remove(loaded_tools_field);
  return edits;
}

void Session::refused(int status) {
  // With any other status, the engine may have begun.
  lease->untouched = status < 500 || status == 501 || status == 503;
}

bool Session::first_output() {
  if (!client_streams) return false;  // an unstreamed reply does not show when its prefill ended
  lease->prefilled();
  submission = {};
  return true;
}

Outcome Session::outcome(std::optional<std::size_t> cached) const {
  const std::optional<std::size_t> reported = reused_first ? reused_first : cached;
  const router::Verdict verdict = router::judge(forecast, reported);
  return {.source = verdict.source,
          .miss = verdict.miss,
          .slot = slot(),
          .predicted = forecast.predicted,
          .reported = reported,
          .saved = cached ? *cached - std::min(*cached, ordered) : 0};
}

Outcome Session::finish(const Reply& reply, std::optional<Key> /*key*/) {
  const Usage& usage = reply.usage;
  forecast.prompt = usage.prompt.value_or(forecast.prompt);
  Outcome result = outcome(usage.cached);
  router::Observation seen{
      .prompt_tokens = usage.prompt, .cached_tokens = result.reported, .completion_tokens = usage.completion};
  if (usage.prefill_seconds) seen.prefill = {usage.prefilled(), Seconds(*usage.prefill_seconds)};
  if (!wants_several_) lease->observe(seen);
  return result;
}

}  // namespace warmline::workers
