#include "workers/llama/session.hpp"

#include "telemetry/metric_names.hpp"
#include "transcript/dialects/callable_tools.hpp"
#include "transcript/dialects/loose_tools.hpp"
#include "workers/llama/next_start.hpp"
#include "workers/llama/slot_runner.hpp"

namespace warmline::workers::llama {
namespace {

// Someone else's request in the slot also looks like a failed rewind, so it takes a few.
constexpr int tolerated_failed_rewinds = 2;
// Looking for stop sequences takes time at every token, so a longer list is left to the engine.
constexpr std::size_t most_stop_bytes = 2048;

class LlamaSession final : public Session {
 public:
  LlamaSession(std::shared_ptr<const LlamaEngine> engine, router::SharedLease granted, Submission described,
               std::shared_ptr<const Composed> composed)
      : Session(std::move(granted), std::move(described), *engine->endpoint),
        engine_(std::move(engine)),
        composed_(std::move(composed)),
        slot_(lease->grant.slot ? &*lease->grant.slot : nullptr),
        rules_(slot_rules(*engine_)),
        user_{submission.conversation->scope, asked().caller.tenant,
              std::string(asked().body["lora"] ? asked().body["lora"].raw() : ""), submission.route.prompt,
              asked().refuses_cache()},
        finds_stops_(asked().names_stop && !engine_->can.slot.names_stops &&
                     asked().body["stop"].raw().size() <= most_stop_bytes) {
    if (user_.refuses_cache) {
      forecast = {.prompt = forecast.prompt, .exact = false};
    } else if (slot_ != nullptr) {
      foresee_slot();
    }
    if (composed_->splice || (composed_->base && !composed_->drifts)) note_history_unchanged();
    loosens_tools_ = submission.conversation->history && engine_->services.texts.loosened_tools.find(own_tools());
  }

  LlamaSession(const LlamaSession&) = delete;
  LlamaSession& operator=(const LlamaSession&) = delete;

  ~LlamaSession() override {
    if (slot_ == nullptr || !user_.prompt.tokens || lease->untouched || has_output_) return;
    const std::size_t shared = before_.tokens ? common_prefix(*before_.tokens, *user_.prompt.tokens) : 0;
    const router::Rewind rewind = rules_.rewinds_freely ? router::Rewind::free : router::Rewind::checkpoints;
    slot_->frontier.interrupted(user_.prompt, reuses_ ? before_.resume(shared, rewind) : 0);
  }

  [[nodiscard]] bool needs_preparing() const override {
    if (lease->grant.has_bystanders) return true;
    return slot_ != nullptr ? llama::needs_preparing(*slot_, rules_, user_.prompt) : needs_guard();
  }

  void prepare(const Cancelled& cancelled, const OnPrefill& on_prefill) override {
    try {
      const Prepared prepared = prepare_slots(*engine_, *lease, user_, cancelled, on_prefill);
      reused_first = prepared.reused_first;
      ordered_s = prepared.prefill_seconds;
      if (prepared.failure) give_up_plan(*prepared.failure);
      if (const auto guard = needs_guard() ? guard_any_slot(*engine_, user_, cancelled, on_prefill) : std::nullopt) {
        guarded_ = true;
        reused_first = guard->cached;
        ordered = guard->evaluated;
        ordered_s = guard->seconds;
      }
      if (lease->grant.has_bystanders && engine_->can.slot.keeps_idle_slots)
        if_declined([&] { tasks_before_ = engine_->client.tasks(engine_->can.slots, {.cancelled = cancelled}); });
    } catch (const Error& error) {
      if (!error.is_outage()) throw;
      const std::string cause = std::string("the worker's slot could not be prepared: ") + error.what();
      // A mark is a prefill of the request's own prompt, which may be what killed the worker.
      const bool by_request = error.fault() == Fault::died && slot_ != nullptr &&
                              (!slot_->plan.marks.empty() || !slot_->plan.pauses.empty());
      throw by_request ? worker_died(cause) : worker_unreachable(cause);
    }
  }

  [[nodiscard]] WorkerRequest write_request() override {
    const Request& sent = asked();
    const std::optional<router::History>& history = submission.conversation->history;
    BodyEdits edits = common_edits(engine_->profile().model, streams());
    if (client_streams) edits.keep("stream_options");  // the last chunk has the counts in any case
    Runs messages;
    if (history) {
      edits.messages = messages = composed_->messages.empty() ? history->runs() : Runs{composed_->messages};
      edits.tools = history->tools();
    }
    const bool reuses = !user_.refuses_cache &&
                        (slot_ != nullptr ? may_reuse(slot_->frontier, rules_, user_.prompt) : may_reuse_any_slot());
    edits.set("cache_prompt", reuses ? "true" : "false");
    if (!may_shift()) edits.set("n_cache_reuse", "0");
    if (finds_stops_) {
      edits.remove("stop");
      edits.set("timings_per_token", "true");
    } else if (sent.names_stop) {
      edits.set("verbose", "true");
      edits.set("response_fields", R"(["stopping_word"])");
    }
    edits.fit_effort(sent.body, engine_->can.chat.options);
    if (sent.thinking_budget) edits.set(thinking_budget_field, std::to_string(*sent.thinking_budget));
    if (composed_->resumption.has_text) {
      edits.continue_last_message();
      lower_output_limits(edits, sent.body, composed_->resumption.tokens);
    }
    if (streams() && history && !sent.wants_several) edits.set("return_progress", "true");
    if (slot_ != nullptr) {
      edits.set("id_slot", std::to_string(slot_->index));
      occupy_slot(reuses);
    }
    const json::Value stops = finds_stops_ ? sent.body["stop"] : json::Value();
    Rope body = worker_body(sent.body, edits);
    if (sent.loaded_tools.empty() && !sent.body["tool_choice"].is_object() && !loosens_tools_)
      return {.body = std::move(body), .streams = streams(), .stops = stops};
    rewritten_ = body.str();
    if (auto callable = with_callable_tools(json::Outline(rewritten_).root(), sent.loaded_tools))
      rewritten_ = std::move(*callable);
    if (auto loose = loosens_tools_ ? with_loose_tools(json::Outline(rewritten_).root()) : std::nullopt)
      rewritten_ = std::move(*loose);
    return {.body = std::move(Rope().refer(rewritten_)), .streams = streams(), .stops = stops};
  }

  [[nodiscard]] bool resumes_replies() const override { return true; }
  [[nodiscard]] Resumption resumption() const override { return composed_->resumption; }

  void refused(int status) override {
    Session::refused(status);
    if (lease->untouched && slot_ != nullptr) slot_->frontier = before_;
  }

  // The engine reads its grammar only once it has the request.
  [[nodiscard]] bool fall_back(const Error& error) override {
    if (!error.is_refusal() || !submission.conversation->history || loosens_tools_) return false;
    return loosens_tools_ = !asked().loaded_tools.empty() || with_loose_tools(asked().body);
  }

  [[nodiscard]] bool may_blame_splice() const override { return composed_->splice.has_value(); }

  // The conversation stays, since the slot is settled from it.
  [[nodiscard]] bool first_output() override {
    has_output_ = true;
    if (composed_->splice) engine_->splices.check_later(submission.conversation, *composed_->splice);
    if (loosens_tools_) engine_->services.texts.loosened_tools.put(own_tools(), std::make_shared<const bool>(true), 1);
    if (streams()) lease->prefilled();
    return false;
  }

  [[nodiscard]] std::string unparsed_text(const Reply& reply) const override {
    if (slot_ == nullptr || submission.conversation->history.value().ends_in_prefill()) return {};
    return engine_->client.generated({slot_->index}, "", reply, {}).value_or("");
  }

  // The reply had begun, so the whole prompt is in the slot.
  void cut_off() override {
    if (slot_ != nullptr) slot_->frontier.answered(user_.prompt, user_.prompt.size(), std::nullopt);
  }

  [[nodiscard]] Outcome outcome(std::optional<std::size_t> cached) const override {
    Outcome result = Session::outcome(cached);
    result.spliced = composed_->splice.has_value();
    return result;
  }

  Outcome finish(const Reply& reply, std::optional<Key> key) override {
    Outcome result = Session::finish(reply, key);
    const bool ran_on = finds_stops_ && !reply.stop_word.empty();  // until the engine saw that its stream was closed
    if (slot_ != nullptr) {
      correct_plan(router::judge(forecast, result.reported));
      // Drafted tokens can stay in the slot beyond the reply's end.
      const bool is_counted = !reply.usage.drafted && !asked().wants_several && !ran_on;
      const std::optional<std::size_t> sampled = is_counted ? reply.usage.completion : std::nullopt;
      if (reply.usage.drafted) engine_->drafts = true;
      if (reply.usage.prompt) slot_->frontier.answered(user_.prompt, *reply.usage.prompt, sampled);
      if (reply.usage.cached) note_reuse(*reply.usage.cached);
      if (asked().is_infill && reply.usage.prompt && sampled) keep_whole(*reply.usage.prompt, *sampled);
    }
    const bool is_as_composed = user_.prompt.tokens && read_as_composed(reply.usage);
    if (!tasks_before_.empty()) spare_bystanders();
    if (!is_as_composed || ran_on || submission.route.whole_worker) return result;
    const bool has_words = reply.finish_reason == "length" && reply.usage.completion > 1U && !reply.content.empty();
    const bool keeps_cut_reply =
        has_words && submission.conversation->history && slot_ != nullptr && user_.prompt.exact;
    if (key || keeps_cut_reply) after_reply(reply, key.value_or(Key{}));
    return result;
  }

 private:
  [[nodiscard]] Key own_tools() const { return tools_key(*engine_, *submission.conversation); }

  // With a slot and exact tokens, the plan says what will be reused.
  void foresee_slot() {
    const router::Plan& plan = slot_->plan;
    rewinds_ =
        plan.restore ? plan.resume < plan.restore->position : plan.resume > 0 && plan.resume != slot_->frontier.length;
    forecast.exact = user_.prompt.exact;
    if (forecast.exact) forecast.predicted = plan.resume;
    if (slot_->frontier.is_interrupted && !plan.restore && plan.resume > slot_->frontier.held) {
      rewinds_ = false;  // only the engine knows how far it had got
      forecast.source = router::Source::cold;
      forecast.predicted = 0;
    }
    const std::optional<router::History>& history = submission.conversation->history;
    const std::optional<std::size_t> last = history ? history->last_generated() : std::nullopt;
    if (!last) return;
    if (forecast.exact) forecast.expected = engine_->endpoint->model->rules.snap(composed_->expected);
    const router::Record& reply = *history->links()[*last].record;
    if (composed_->drifts && !lease->grant.loss && !submission.home_is_lost && plan.resume > composed_->block_end + 8)
      forecast.shortfall = router::Reason::template_drift;
    if (lease->grant.loss || submission.home_is_lost || plan.restore || !slot_->frontier.tokens || !user_.prompt.tokens)
      return;
    const bool same_slot = reply.worker == engine_->endpoint->id && reply.slot == slot_->index;
    if (same_slot && common_prefix(*slot_->frontier.tokens, *user_.prompt.tokens) > composed_->block_end + 8)
      forecast.shortfall = router::Reason::template_drift;
  }

  void give_up_plan(router::Reason failure) {
    plan_failed_ = true;
    forecast.failure = failure;
    forecast.source = router::Source::cold;
    forecast.predicted = 0;
  }

  // Any slot of an engine that picks its own may hold a prompt that has been sent before.
  [[nodiscard]] bool may_trap_any_slot() const {
    const std::optional<router::History>& history = submission.conversation->history;
    return !rules_.rewinds_freely &&
           (!history || history->ends_in_prefill() || submission.begun || history->links().back().record);
  }

  [[nodiscard]] bool needs_guard() const {
    return slot_ == nullptr && !user_.refuses_cache && !engine_->constraints().any() && may_trap_any_slot() &&
           !engine_->is_contested() && !submission.route.whole_worker && user_.prompt.tokens &&
           text_prefix(*user_.prompt.tokens) == user_.prompt.size();
  }

  // No such slot is cleared between tenants, or kept on a grid.
  [[nodiscard]] bool may_reuse_any_slot() const {
    if (engine_->constraints().any()) return false;
    return submission.route.whole_worker ? rules_.rewinds_freely || !rules_.traps : guarded_ || !may_trap_any_slot();
  }

  // A state with shifted tokens must get no snapshot, so the engine may shift only where that is seen to happen. It is
  // not seen in a state that comes back from the RAM cache, unless all of those are doubted.
  [[nodiscard]] bool may_shift() const {
    const Capabilities& can = engine_->can;
    const bool is_planned = slot_ != nullptr && !asked().is_infill;  // an infill's sketch is too rough for a plan
    if (!can.identity) return !is_planned || slot_->plan.shifts;
    if (can.slot.recalls() && !can.slot.shifts) return false;
    return is_planned ? slot_->plan.shifts : submission.route.shifts.value_or(can.slot.shifts);
  }

  void note_reuse(std::size_t cached) {
    const bool is_doubtful = may_shift() || rules_.recalls_shifted;
    slot_->frontier.shifted_from = before_.shifted_from;
    slot_->frontier.reused(cached, is_doubtful ? before_.reach(*user_.prompt.tokens) : SIZE_MAX,
                           rules_.recalls_shifted);
  }

  // The engine compares a restored state with the prompt itself, so a sketch can name that state.
  void keep_whole(std::size_t prompt_tokens, std::size_t sampled) {
    if (!rules_.rewinds_freely || rules_.has_resume_rules) return;
    slot_->frontier.length = prompt_tokens + std::max<std::size_t>(sampled, 1) - 1;
    slot_->frontier.is_saved_whole = true;
  }

  // The slots that the engine has not taken for the request keep their frontiers.
  void spare_bystanders() {
    engine_->services.pool.post([engine = engine_, held = lease, before = std::move(tasks_before_)] {
      try {
        const auto after = engine->client.tasks(before.size(), engine->services.for_check());
        for (std::size_t slot = 0; slot < before.size(); ++slot) {
          if (before[slot] && before[slot] == after[slot]) held->grant.spared.push_back(slot);
        }
      } catch (const std::runtime_error&) {
        return;  // so none counts as spared
      }
    });
  }

  // Build 9222 goes on with an unstreamed request whose client has left, for as long as it has other work. So the
  // request is streamed wherever the engine's own unstreamed reply can be put together from that. A stream has no
  // logprobs beside tools, does not repeat a message that it continues, and lacks what only the slot's text can supply.
  [[nodiscard]] bool streams() const {
    const json::Value body = asked().body;
    const std::optional<router::History>& history = submission.conversation->history;
    if (client_streams || finds_stops_ || !history) return client_streams || finds_stops_;
    if (body["logprobs"].is_true() || body["n_probs"] || body["verbose"] || asked().wants_several) return false;
    return history->ends_in_prefill() ? asked().caller.continues_reply
                                      : slot_ != nullptr && engine_->can.slot.exposes_text;
  }

  void occupy_slot(bool reuses) {
    router::Frontier& frontier = slot_->frontier;
    before_ = frontier;
    reuses_ = reuses;
    if (!frontier.scope) frontier = {.scope = user_.scope, .tenant = user_.tenant, .adapters = user_.adapters};
    if (!reuses) frontier.held = 0;
    // Until the engine's count tells better.
    if (reuses && (may_shift() || rules_.recalls_shifted))
      frontier.reused(SIZE_MAX, frontier.reach(*user_.prompt.tokens), rules_.recalls_shifted);
    frontier.started(user_.prompt, rules_.micro_batch);
    ordered = std::exchange(frontier.ordered, 0);
  }

  // If the engine read another prompt than was worked out, nothing that follows from it can be trusted.
  [[nodiscard]] bool read_as_composed(const Usage& usage) {
    if (!user_.prompt.exact || usage.prompt == user_.prompt.size()) return true;
    engine_->services.metrics.add(metric::cache_failures, {"prompt"});
    if (slot_ == nullptr) return false;
    slot_->frontier.length.reset();
    slot_->frontier.stable = 0;
    return false;
  }

  void correct_plan(const router::Verdict& verdict) {
    const std::optional<router::Snapshot>& restored = slot_->plan.restore;
    if (!forecast.exact || plan_failed_ || !engine_->can.slot.keeps_idle_slots) return;
    if (rewinds_ && !restored) engine_->failed_rewinds = verdict.fell_short ? engine_->failed_rewinds + 1 : 0;
    if (!verdict.fell_short) return;
    if (rewinds_) {
      if (restored || engine_->failed_rewinds > tolerated_failed_rewinds) lease->distrust_rewind(restored.has_value());
    } else if (restored) {
      engine_->services.pool.post([engine = engine_, snapshot = *restored] {
        engine->services.snapshots.store()->set_aside(snapshot,
                                                      "worker " + engine->endpoint->name + " did not resume from it");
      });
    } else if (rules_.rewinds_freely || verdict.source != router::Source::live) {
      // Some builds take a hybrid model back to a checkpoint for no reason, but not far.
      engine_->contention.note_surprise();
    }
  }

  // Stores the sampled text, and settles the slot. The next turn may come at once. It waits for the promise, and then
  // for the slot.
  void after_reply(const Reply& reply, Key key) {
    const Services& services = engine_->services;
    lease->publish(router::Phase::upkeep);
    auto turn = std::make_shared<const Answered>(Answered{submission.conversation, composed_, reply, key});
    services.pool.post(
        [engine = engine_, turn = std::move(turn), held = lease, promise = services.texts.promise(key)]() mutable {
          learn_next_start(*engine, *turn, *held);
          held->publish(router::Phase::upkeep);  // with the tokens that the next turn is expected to bring
          turn.reset();
          promise.reset();
          settle(*engine, *held);
        });
  }

  std::shared_ptr<const LlamaEngine> engine_;
  std::shared_ptr<const Composed> composed_;
  router::SlotLease* slot_;  // null if the engine picks it
  SlotRules rules_;
  SlotUser user_;
  bool finds_stops_;      // in the reply, since the engine would not tell which stop sequence it has met
  bool rewinds_ = false;  // the plan counts on going back in the slot's state
  bool plan_failed_ = false;
  bool guarded_ = false;
  bool loosens_tools_ = false;
  bool reuses_ = false;
  bool has_output_ = false;
  router::Frontier before_;                               // the slot, just before the request was sent
  std::vector<std::optional<std::size_t>> tasks_before_;  // of all slots, if the engine may take any
  std::string rewritten_;
};

}  // namespace

std::unique_ptr<Session> open_session(std::shared_ptr<const LlamaEngine> engine, router::SharedLease lease,
                                      Submission submission) {
  auto composed = std::dynamic_pointer_cast<const Composed>(submission.composition);
  lease->untouched = true;
  if (composed ? composed->template_id != engine->can.chat.id : !submission.route.whole_worker) throw worker_changed();
  if (!composed) composed = std::make_shared<const Composed>();
  return std::make_unique<LlamaSession>(std::move(engine), std::move(lease), std::move(submission),
                                        std::move(composed));
}

}  // namespace warmline::workers::llama
