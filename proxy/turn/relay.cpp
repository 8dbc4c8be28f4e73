#include "proxy/turn/relay.hpp"

#include <algorithm>

#include "base/clock.hpp"
#include "transcript/dialects/chat_writer.hpp"
#include "transcript/dialects/messages_writer.hpp"
#include "transcript/json/writer.hpp"

namespace warmline::proxy {
namespace {

constexpr std::size_t max_reply_bytes = 256 * config::mib;
constexpr std::size_t max_held_bytes = config::mib;
constexpr std::size_t max_results = 1U << 20U;

Error broken(const std::string& cause) {
  return {Fault::erred, 502, "worker_bad_reply", "the worker's reply " + cause};
}

std::size_t size_of(const Reply& reply) {
  std::size_t size = reply.content.size() + reply.reasoning.size() + reply.ids.size_bytes();
  for (const ReplyCall& call : reply.calls)
    size += sizeof call + call.id.size() + call.name.size() + call.arguments.size();
  return size;
}

// An engine says so with status 200 when it drops a request, as on a shutdown or a failed transfer.
void require_not_aborted(json::Value response) {
  const json::Value choice = response["choices"].first();
  const std::string_view reason = choice["index"].count().value_or(0) == 0 ? choice["finish_reason"].escaped() : "";
  if (reason == "abort" || reason == "error")
    throw Error(Fault::erred, 502, "worker_aborted", "the worker gave up on the request before its reply was complete");
}

// Whether a chunk without output was sent only for its token ids.
bool only_has_ids(json::Value chunk) {
  const json::Value choice = chunk["choices"].first();
  return !chunk["usage"] && chunk["sglext"].empty() && !choice["delta"]["role"] && !choice["logprobs"];
}

http::Task<> read_all(http::WorkerCall& call, std::string& body) {
  while (!call.done()) {
    co_await call.read(body);
    if (body.size() > max_reply_bytes) throw broken("is too large");
  }
}

}  // namespace

http::Task<Error> Relay::receive_error(http::WorkerCall& call) {
  std::string body;
  co_await read_all(call, body);
  retry_after_ = call.head().field("retry-after");
  co_return worker_error(call.head().status, body);
}

http::Task<> Relay::receive(http::WorkerCall& call, const workers::WorkerRequest& request, Expected expected) {
  echoes_ids_ = request.echoes_ids;
  reply_ = std::move(expected.blank);
  if (cached_at_first_) reply_.usage.cached_before = cached_at_first_;
  if (resumed_) resumed_->start(expected.resumption);
  pattern_ = {};
  renamer_.restart();
  stops_ = request.stops ? std::optional(StopFinder(request.stops)) : std::nullopt;
  gaps_ = {};
  cached_.reset();
  held_.clear();
  body_.clear();
  has_output_ = ended_ = false;
  has_ended_.clear();
  whole_.reset();
  if (!request.streams) {
    co_await read_all(call, body_);
    if (echoes_ids_) body_ = reply_.ids.take_from(body_);
    take_whole();
    co_return;
  }
  if (!call.head().field("content-type").starts_with("text/event-stream"))
    throw broken("is not the stream that was asked for");
  if (!form.streams) whole_ = std::make_unique<WholeCompletion>(json::Outline::lenient(request.whole_form).root());
  EventReader events;
  while (!call.done() && !(stops_ && stops_->has_stopped())) {
    try {
      co_await call.read(events.buffer());
    } catch (const Error&) {
      if (!ended_ && (form.wants_several || !has_all_results())) throw;
      break;
    }
    while (const auto event = events.next()) sift(*event);
    const std::size_t size = events.buffered() + size_of(reply_) + out_.size() + (whole_ ? whole_->size_bytes() : 0);
    if (size > max_reply_bytes || has_ended_.size() > max_results) throw broken("is too large");
    if (has_output_) call.output_seen(outage_pause());
    // The end waits until the reply is recorded, as a client may answer it at once.
    if (!out_.empty() && ((reply_.finish_reason.empty() && !ended_) || form.wants_several)) {
      client_.send(out_);
      recycle(out_);
    }
    if (!has_output_ || !is_plain_text() || !reply_.finish_reason.empty() || !expected.is_recalled()) continue;
    const bool moves = co_await expected.can_move();
    if (moves)
      throw Error(Fault::changed, 503, "worker_changed", "the worker was drained before its reply was complete");
  }
  if (!ended_ && !has_all_results()) throw worker_died("the worker's stream ended before its reply did");
}

// Otherwise a part of the reply would have to be sampled again, and might differ.
bool Relay::is_plain_text() const { return prospect.can_go_on_from_text && reply().calls.empty(); }

// How long a pause may last on a worker that is found down. Such a worker may only be busy.
std::optional<config::Duration> Relay::outage_pause() const {
  constexpr config::Duration long_pause = std::chrono::seconds(30);
  if (!prospect.can_resume) return std::nullopt;
  return is_plain_text() ? config::Duration() : long_pause;
}

void Relay::end_attempt() {
  if (!std::exchange(has_output_, false) || !form.streams) return;
  if (!resumed_) resumed_ = std::make_unique<ResumedReply>(std::move(reply_), std::move(identity_));
  reply_ = {};
}

void Relay::discard_reply() {
  discarded_tokens_ += reply().usage.completion.value_or(0);
  if (!cached_at_first_) cached_at_first_ = reply().usage.found();
  has_output_ = false;
  resumed_.reset();
  reply_ = {};
}

void Relay::take_own(std::string completion) {
  body_ = std::move(completion);
  const json::Outline outline(body_);
  reply_.absorb(outline.root());
  cached_ = reply_.usage.cached;
  if (!form.streams) return;
  open();
  form.writer->chunk("data: " + body_ + "\n\n", outline.root(), reply_, out_);
}

bool Relay::has_all_results() const {
  if (!form.wants_several) return !reply_.finish_reason.empty();
  return !has_ended_.empty() && std::ranges::all_of(has_ended_, [](const auto& result) { return result.second; });
}

// A chunk of the engine's own format has no choices, and no [DONE] follows the last. That one has only the members that
// the client's `response_fields` name.
void Relay::follow_results(json::Value chunk) {
  const bool is_own_format = form.route.dialect == Dialect::engine;
  const bool stops = is_own_format && chunk["stop"].raw() != "false";
  if (!form.wants_several) return static_cast<void>(ended_ = stops);
  if (is_own_format) {
    const auto open = stops && !chunk["index"] ? std::ranges::find_if(has_ended_, [](auto one) { return !one.second; })
                                               : has_ended_.end();
    has_ended_[open == has_ended_.end() ? chunk["index"].count().value_or(0) : open->first] |= stops;
  }
  for (const json::Value choice : chunk["choices"])
    has_ended_[choice["index"].count().value_or(0)] |= !choice["finish_reason"].escaped().empty();
}

void Relay::note_output() {
  const http::Clock::time_point now = http::Clock::now();
  const Seconds gap = now - std::exchange(last_output_, now);
  if (has_output_ && reply_.finish_reason.empty()) gaps_.add(gap.count());
  // Until the worker tells its count, each piece of output is taken for one token.
  running_.note_output(std::max(gaps_.count + 1, reply_.usage.completion.value_or(0)));
  if (!std::exchange(has_output_, true)) on_first_output_();
}

void Relay::take_whole() {
  const json::Outline response = json::Outline::lenient(body_);
  if (response["error"]) throw worker_error(200, body_);
  const bool has_choices = form.route.generates() && form.route.dialect != Dialect::engine;
  if (!response.root() || (has_choices && response["choices"].empty())) throw broken("is not a completion");
  reply_.absorb(response.root());
  require_not_aborted(response.root());
  cached_ = reply_.usage.cached;
  has_output_ = true;
  if (std::optional<std::string> body = renamer_.whole(response.root())) body_ = std::move(*body);
  on_first_output_();
}

// Takes an event without the token ids that only warmline asked for, and under the model's right name.
void Relay::sift(const Event& event) {
  std::optional<std::string> raw = renamer_.event(event.raw, event.data);
  if (echoes_ids_) raw = reply_.ids.take_from(raw ? *raw : event.raw);
  if (!raw) return take(event);
  EventReader rest;
  rest.feed(*raw);
  if (const std::optional<Event> sifted = rest.next()) take(*sifted);
}

void Relay::take(const Event& event) {
  if (!ended_ && pattern_.absorb(event.raw, reply_)) {
    note_output();
    if (form.streams) form.writer->chunk(event.raw, {}, reply_, out_);
    return;
  }
  if (event.data == "[DONE]") ended_ = true;
  if (event.data.empty() || event.data == "null" || ended_) return;  // null: an engine has begun a further result
  const json::Outline outline = json::Outline::lenient(event.data);
  const json::Value chunk = outline.root();
  if (!chunk.is_object()) throw broken("holds an event that is not JSON");
  if (chunk["error"] || chunk["object"].escaped() == "error") throw worker_error(200, event.data);

  if (const json::Value progress = chunk["prompt_progress"]) {
    cached_ = progress["cache"].count();
    prompt_tokens_ = progress["total"].count();
    running_.note_prefill(cached_.value_or(0), progress["processed"].count().value_or(0), prompt_tokens_, steady_now());
    // Only warmline asked for it. But a template may open the reply with words, which come in such a chunk.
    if (!form.wants_progress && !Reply().absorb(chunk)) return;
    if (!form.wants_progress) return take_rewritten(json::Object(chunk, {"prompt_progress"}).str());
  }
  stops_ ? take_rewritten(std::string(event.data)) : take_chunk(event, chunk, true);
}

void Relay::take_rewritten(std::string data) {
  if (stops_) data = stops_->take(json::Outline(data).root());
  std::ranges::replace(data, '\n', ' ');
  const std::string raw = "data: " + data + "\n\n";
  const std::string_view text = std::string_view(raw).substr(6, raw.size() - 8);
  take_chunk({raw, text}, json::Outline(text).root(), false);
  ended_ = ended_ || (stops_ && stops_->has_stopped());
}

void Relay::take_chunk(const Event& event, json::Value chunk, bool is_as_sent) {
  const json::Value progress = chunk["prompt_progress"];
  require_not_aborted(chunk);
  const bool output = reply_.absorb(chunk) || (form.route.dialect == Dialect::engine && !progress);
  follow_results(chunk);
  if (echoes_ids_ && !output && only_has_ids(chunk)) return;
  if (is_as_sent && !resumed_) pattern_.learn(event.raw, chunk, reply_);
  if (reply_.usage.cached) cached_ = reply_.usage.cached;
  if (output) note_output();
  if (output && prospect.can_resume && !resumed_ && identity_.empty())
    identity_ =
        json::Object().copy("id", chunk["id"]).copy("created", chunk["created"]).copy("model", chunk["model"]).str();
  if (resumed_) {
    take_resumed(chunk);
  } else if (!form.streams) {
    whole_->absorb(chunk);
  } else if (has_output_ || progress) {
    open();
    EventReader earlier;
    earlier.feed(std::exchange(held_, {}));
    while (const std::optional<Event> held = earlier.next())
      form.writer->chunk(held->raw, json::Outline::lenient(held->data).root(), Reply(), out_);
    form.writer->chunk(event.raw, chunk, reply_, out_);
  } else if (held_.size() < max_held_bytes) {
    held_ += event.raw;
  }
}

void Relay::take_resumed(json::Value chunk) {
  std::optional<std::string> data = resumed_->absorb(chunk, reply_);
  if (!data) return;
  open();
  std::ranges::replace(*data, '\n', ' ');
  form.writer->chunk("data: " + *data + "\n\n", json::Outline(*data).root(), resumed_->whole(), out_);
}

std::optional<std::size_t> Relay::prompt_tokens() const {
  if (resumed_) return resumed_->whole().usage.prompt;
  if (reply_.usage.prompt) return reply_.usage.prompt;
  return reply_.ids.prompt.empty() ? prompt_tokens_ : reply_.ids.prompt.size();
}

void Relay::open() {
  if (std::exchange(opened_, true)) return;
  client_.begin_stream(headers_(cached_));
  form.writer->begin({.prompt = prompt_tokens(), .cached = cached_, .cached_before = reply_.usage.cached_before}, out_);
}

void Relay::keep_alive() {
  if (sealed_) return;
  open();
  form.writer->keep_alive(out_);
  client_.send(std::exchange(out_, {}));
}

void Relay::seal() {
  if (std::exchange(sealed_, true)) return;
  if (!form.streams) {
    body_ = form.writer->whole(whole_ ? whole_->str(reply_) : std::move(body_), reply_);
    return;
  }
  open();
  if (form.route.dialect != Dialect::engine) form.writer->end(reply(), out_);
}

void Relay::finish() {
  seal();
  form.streams ? client_.end_stream(out_) : client_.respond({.body = std::move(body_), .fields = headers_(cached_)});
}

void Relay::fail(const Error& error) {
  if (client_.gone()) return;
  if (sealed_) out_.clear();  // that end would tell of success
  if (!opened_ && !(form.streams && form.writer->needs_event(error))) {
    client_.respond(error_response(error, form.route.is_anthropic(), headers_(std::nullopt), retry_after_));
    return;
  }
  open();
  form.writer->fail(error, out_);
  client_.end_stream(out_);
}

http::Response error_response(const Error& error, bool anthropic, http::Fields fields, std::string_view retry_after) {
  if (error.status() == 429 || error.status() == 503)
    fields.add("Retry-After", retry_after.empty() ? "1" : retry_after);
  if (error.status() == 401) fields.add("WWW-Authenticate", "Bearer");
  return {.status = anthropic ? messages_status(error) : error.status(),
          .body = anthropic ? messages_error(error) : openai_error(error),
          .fields = std::move(fields)};
}

}  // namespace warmline::proxy
