#include "proxy/turn/attempt.hpp"

#include "proxy/cache/next_start.hpp"
#include "proxy/report/log.hpp"
#include "transcript/dialects/callable_tools.hpp"
#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"
#include "transcript/worker_body.hpp"
#include "workers/descriptor.hpp"

namespace warmline::proxy {
namespace {

using router::Reason;

constexpr std::string_view thinking_budget_field = "thinking_budget_tokens";
constexpr std::size_t min_timed_prefill = 64;  // tokens; a shorter one is mostly fixed cost
constexpr double rate_smoothing = 0.2;
// Someone else's request in the slot also looks like a failed rewind, so it takes a few.
constexpr int tolerated_failed_rewinds = 2;

bool may_repeat(const Request& request) {
  return !request.history || request.history->ends_in_prefill() || request.history->links().back().record;
}

}  // namespace

Attempt::Attempt(Core& core, std::shared_ptr<Request> request, Wanted wanted, SharedLease lease)
    : core_(core),
      request_(std::move(request)),
      wanted_(std::move(wanted)),
      lease_(std::move(lease)),
      backend_(core.fleet.backend(lease_->grant.worker)),
      probed_(backend_.probed()),
      occupant_{request_->scope,
                request_->tenant,
                std::string(request_->chat["lora"] ? request_->chat["lora"].raw() : ""),
                wanted_.wish.prompt,
                wanted_.wish.whole_worker,
                may_repeat(*request_)},
      forecast_(forecast()) {
  lease_->refused = true;  // until something is sent
  if (const router::SlotLease* leased = slot()) {
    const router::Plan& plan = leased->plan;
    rewinds_ =
        plan.restore ? plan.resume < plan.restore->position : plan.resume > 0 && plan.resume != leased->frontier.length;
  }
}

bool Attempt::is_current() const {
  if (probed_->engine() == nullptr || wanted_.wish.whole_worker) return true;
  return probed_->profile.chat.id == wanted_.composed.template_id;
}

router::Forecast Attempt::forecast() const {
  const router::SlotLease* leased = slot();
  router::Forecast out{.source = lease_->grant.source, .exact = leased != nullptr && occupant_.prompt.exact};
  if (out.exact) out.predicted = leased->plan.resume;
  const std::optional<router::History>& history = request_->history;
  if (!history) return out;
  out.departure = history->departure();
  const std::optional<std::size_t> last = history->last_generated();
  if (!last) return out;
  const router::ServedLink& reply = history->links()[*last];
  out.first_new = reply.first + reply.count;
  out.expected = out.exact ? backend_.model.rules.snap(wanted_.composed.expected) : reply.record->tokens;
  out.shortfall = shortfall(*reply.record);
  if (!out.exact && out.source == router::Source::live) out.predicted = out.expected;
  if (wanted_.dropped_hidden_text) out.failure = Reason::context_full;
  return out;
}

Reason Attempt::shortfall(const router::Record& reply) const {
  if (lease_->grant.loss) return *lease_->grant.loss;
  if (const router::SlotLease* leased = slot();
      leased != nullptr && leased->frontier.tokens && occupant_.prompt.tokens) {
    const bool same_slot = reply.worker == backend_.id && reply.slot == leased->slot;
    const std::size_t shared = common_prefix(*leased->frontier.tokens, *occupant_.prompt.tokens);
    if (same_slot && shared > wanted_.composed.block_end + 8 && !leased->plan.restore) return Reason::template_drift;
  }
  if (reply.worker == backend_.id && slot() == nullptr) return Reason::evicted;
  for (const Backend* home : core_.fleet.backends(backend_.model)) {
    if (home->id == reply.worker && home->up && home->probed()->process == reply.process) return Reason::evicted;
  }
  return Reason::worker_lost;
}

bool Attempt::needs_preparing() const { return proxy::needs_preparing(core_, *lease_, backend_, *probed_, occupant_); }

void Attempt::prepare(const std::function<bool()>& cancelled) {
  try {
    prepared_ = prepare_slot(core_, *lease_, occupant_, cancelled);
  } catch (const workers::TransportError& error) {
    if (workers::lacks_descriptors()) throw out_of_descriptors();
    // A mark is a prefill of the request's own prompt, which may be what killed the worker.
    const bool died = error.is_death() && slot() != nullptr && !slot()->plan.marks.empty();
    throw Error(502, died ? "worker_failed" : "worker_unreachable",
                std::string("the worker's slot could not be prepared: ") + error.what());
  }
  before_.ordered = prepared_.ordered;
  if (!prepared_.failure) return;
  forecast_.failure = prepared_.failure;
  forecast_.source = router::Source::cold;
  forecast_.predicted = 0;
}

// llama-server goes on with an unstreamed request whose client has left, for as long as it has other work. But it
// streams no logprobs beside tools.
bool Attempt::streams() const {
  const json::Value chat = request_->chat;
  const bool plain = !chat["logprobs"].is_true() && !chat["n_probs"] && !chat["verbose"] && !request_->wants_several;
  return request_->streams || (probed_->engine() != nullptr && request_->history && plain);
}

Rope Attempt::start(bool without_output_limit) {
  const json::Value chat = request_->chat;
  const bool is_engine = probed_->engine() != nullptr;
  BodyEdits edits;
  Runs messages;
  if (request_->history && !is_on_host()) {
    messages =
        is_engine && !wanted_.composed.messages.empty() ? Runs{wanted_.composed.messages} : request_->history->runs();
    edits = {messages, request_->history->tools()};
  }
  const auto set = [&](std::string_view name, std::string json) { edits.fields.emplace_back(name, std::move(json)); };
  const workers::Profile& profile = probed_->profile;
  if (std::string name = json::quote(profile.model); chat["model"].raw() != name) set("model", std::move(name));
  if (profile.traits.takes_salt && !core_.live->tenants.empty())
    set("cache_salt", json::quote(core_.cluster.cache_salt(request_->tenant)));
  if (!request_->loaded_tools.empty()) set(loaded_tools_field, is_on_host() ? request_->loaded_tools : "");
  // llama-server reads it as a 32-bit number.
  if (request_->thinking_budget && (is_engine || is_on_host()) && !chat[thinking_budget_field])
    set(thinking_budget_field, std::to_string(std::min<std::size_t>(*request_->thinking_budget, INT32_MAX)));
  if (request_->from_front && !is_engine && !is_on_host()) set(thinking_budget_field, "");
  if (streams()) set("stream", "true");
  // llama-server's last chunk has the counts in any case.
  if (streams() && !(is_engine && request_->streams) && !chat["stream_options"]["include_usage"].is_true()) {
    set("stream_options", json::Object(chat["stream_options"], {"include_usage"}).flag("include_usage", true).str());
  }
  if (without_output_limit) {
    for (const char* name : {"max_tokens", "max_completion_tokens"}) set(name, "");
  } else if (profile.traits.only_max_tokens && chat["max_completion_tokens"]) {
    set("max_tokens", std::string(chat["max_completion_tokens"].raw()));
  }
  lease_->refused = false;
  if (!is_engine) return worker_body(chat, edits);

  router::SlotLease* leased = slot();
  const bool reuses = leased != nullptr ? may_reuse_slot(core_, backend_, *probed_, leased->frontier, occupant_.prompt)
                                        : may_reuse_unleased(core_, backend_, *probed_, occupant_, prepared_);
  edits.fit_effort(chat, profile.chat.options);
  set("cache_prompt", reuses ? "true" : "false");
  set("n_cache_reuse", "0");  // shifted chunks are close to a prefill, but not equal to one
  if (streams() && request_->history) set("return_progress", "true");
  if (leased != nullptr) {
    set("id_slot", std::to_string(leased->slot));
    before_ = leased->frontier;
    if (!before_.scope)
      leased->frontier = {.scope = occupant_.scope, .tenant = occupant_.tenant, .adapters = occupant_.adapters};
    if (!reuses) leased->frontier.held = 0;
    leased->frontier.started(occupant_.prompt);
    leased->frontier.ordered = 0;
  }
  Rope body = worker_body(chat, edits);
  if (request_->loaded_tools.empty() && !chat["tool_choice"].is_object()) return body;
  rewritten_ = body.str();
  if (auto callable = with_callable_tools(json::Outline(rewritten_).root(), request_->loaded_tools))
    rewritten_ = std::move(*callable);
  return std::move(Rope().refer(rewritten_));
}

router::Placement Attempt::placement() const {
  return {backend_.id, static_cast<std::uint32_t>(slot() == nullptr ? 0 : slot()->slot), probed_->process};
}

void Attempt::accepted() {
  if (request_->history) pending_ = request_->history->commit(placement());
}

void Attempt::refused(int status) {
  // With any other status, the engine may have begun.
  if (status >= 500 && status != 501 && status != 503) return;
  lease_->refused = true;
  if (slot() != nullptr) slot()->frontier = before_;
}

void Attempt::cut_off() {
  if (slot() != nullptr) slot()->frontier.answered(occupant_.prompt, occupant_.prompt.size(), std::nullopt);
}

void Attempt::first_output() {
  if (streams()) lease_->prefilled();  // an unstreamed reply does not show when its prefill ended
  if (!request_->streams || probed_->engine() != nullptr) return;
  if (pending_) pending_->detach();
  wanted_ = {};
  request_->shed(core_);
}

void Attempt::describe(TurnReport& report, std::optional<std::size_t> cached) const {
  report.worker = backend_.name;
  report.slot = slot() == nullptr ? std::nullopt : std::optional(slot()->slot);
  report.spliced = wanted_.composed.spliced && probed_->engine() != nullptr;
  report.predicted = forecast_.predicted;
  report.reported = prepared_.reported ? prepared_.reported : cached;
  report.saved = cached ? *cached - std::min(*cached, before_.ordered) : 0;
  const router::Verdict verdict = router::judge(forecast_, report.reported);
  report.source = verdict.source;
  report.miss = verdict.miss;
  if (!told_) return;
  report.source = told_->source.value_or(report.source);
  report.miss = told_->miss;
  report.saved = told_->saved.value_or(0);
  report.paging = told_->paging;
  report.predicted = report.reported.value_or(0);  // the prediction is the host's
}

void Attempt::finish(Reply reply, TurnReport& report) {
  describe(report, reply.usage.cached);
  learn_from(reply.usage, report);
  if (router::SlotLease* leased = slot()) {
    correct_plan(router::judge(forecast_, report.reported));
    const router::Prompt& prompt = occupant_.prompt;
    if (reply.usage.prompt) leased->frontier.answered(prompt, *reply.usage.prompt, reply.usage.completion);
    // The engine read another prompt than was worked out, so nothing that follows from it can be trusted.
    if (prompt.exact && reply.usage.prompt != prompt.size()) {
      leased->frontier.length.reset();
      leased->frontier.stable = 0;
      core_.metrics.add(metric::cache_failures, {"prompt"});
      wanted_.composed.prompt.tokens = nullptr;
    }
  }
  if (!reply.complete()) {
    const bool has_words = reply.finish_reason == "length" && reply.usage.completion > 1U && !reply.content.empty();
    if (has_words && request_->history && slot() != nullptr && occupant_.prompt.exact && wanted_.composed.prompt.tokens)
      settle(std::move(reply), {});
    return;
  }
  if (!pending_) return;
  // An engine fails on a history with empty arguments, and clients replay them as {}.
  for (ReplyCall& call : reply.calls) call.arguments = json::trim(call.arguments).empty() ? "{}" : call.arguments;
  const std::optional<Key> key = pending_->commit(reply);
  if (key && probed_->engine() != nullptr && wanted_.composed.prompt.tokens && !wanted_.wish.whole_worker)
    settle(std::move(reply), *key);
}

void Attempt::learn_from(const Usage& usage, TurnReport& report) {
  report.usage = usage;
  const std::string_view flag = probed_->profile.traits.counting_flag;
  if (!usage.cached && !flag.empty() && forecast_.source == router::Source::live &&
      !backend_.asked_for_counts.exchange(true))
    log::warn("worker {} reported no cached tokens for a continued conversation: was it started with {}?",
              backend_.name, flag);
  const std::size_t prefilled =
      usage.prompt && usage.cached ? *usage.prompt - std::min(*usage.prompt, *usage.cached) : 0;
  router::Observation seen{.prompt_tokens = usage.prompt, .cached_tokens = report.reported};
  if (usage.prefill_seconds) seen.prefill = {prefilled, router::Seconds(*usage.prefill_seconds)};
  if (!request_->wants_several) lease_->observe(seen);
  std::optional<double> seconds = usage.prefill_seconds;
  if (!seconds && request_->streams && report.first_token_s)
    seconds = *report.first_token_s - report.queue_s - report.overhead_s;
  if (seconds && prefilled >= min_timed_prefill) {
    const double rate = *seconds / static_cast<double>(prefilled);
    const double known = backend_.prefill_seconds_per_token;
    backend_.prefill_seconds_per_token = known == 0 ? rate : known + (rate_smoothing * (rate - known));
  }
  report.saved_s = static_cast<double>(report.saved) * backend_.prefill_seconds_per_token;
}

void Attempt::correct_plan(const router::Verdict& verdict) {
  const bool fell_short = verdict.fell_short;
  const std::optional<router::Snapshot>& restored = slot()->plan.restore;
  if (!forecast_.exact || prepared_.failure || !probed_->profile.slot.keeps_idle_slots) return;
  if (rewinds_ && !restored) backend_.failed_rewinds = fell_short ? backend_.failed_rewinds + 1 : 0;
  if (!fell_short) return;
  // Some builds take a hybrid model back to a checkpoint for no reason, but not far.
  const bool surprising = probed_->profile.slot.rewinds_freely || verdict.source != router::Source::live;
  if (!restored && !rewinds_ && surprising) ++backend_.surprises;
  if (restored && !rewinds_) {
    log::warn("snapshot {} is deleted: worker {} did not resume from it", restored->key.hex(), backend_.name);
    core_.vault.discard(restored->key);
  } else if (rewinds_ && (restored || backend_.failed_rewinds > tolerated_failed_rewinds)) {
    core_.dispatcher.with_router(
        [&](router::Router& router) { router.distrust_rewind(backend_.index, restored.has_value()); });
  }
}

// The next turn may come at once. It waits for the promise, and then for the slot.
void Attempt::settle(Reply reply, Key key) {
  lease_->publish(router::Phase::tending);
  auto turn =
      std::make_shared<const Answered>(Answered{request_, probed_, std::move(wanted_.composed), std::move(reply), key});
  core_.pool.post(
      [&core = core_, turn = std::move(turn), lease = lease_, promise = core_.texts.promise(key)]() mutable {
        learn_next_start(core, *turn, *lease);
        lease->publish(router::Phase::tending);
        turn.reset();
        promise.reset();
        if (lease->grant.lease) tend_slot(core, *lease, std::nullopt);
      });
}

}  // namespace warmline::proxy
