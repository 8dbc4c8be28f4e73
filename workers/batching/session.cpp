#include "workers/batching/session.hpp"

#include <algorithm>

#include "telemetry/metric_names.hpp"
#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"
#include "workers/batching/composer.hpp"
#include "workers/batching/opening_line.hpp"
#include "workers/batching/request_fields.hpp"
#include "workers/partition.hpp"

namespace warmline::workers::batching {
namespace {

constexpr std::string_view rank_header = "X-Data-Parallel-Rank";
// A prefiller keeps its blocks for 30 s. A decoder that fetches them later answers with wrong text and status 200.
constexpr std::chrono::seconds transfer_patience{15};
constexpr std::size_t most_failed_transfers = 3;

// Empty if the engine takes a salt, or the request needs no part of the cache to itself.
std::string opening_line_for(const BatchingEngine& engine, const Request& request) {
  if (engine.traits.takes_salt) return "";
  const Key partition = engine.partition_for(request);
  return partition || engine.services.partition(request).has_neighbours ? opening_line(partition) : "";
}

// A conversation's messages as an engine gets them.
struct ServedMessages {
  void write(const Conversation& conversation, std::string_view line, bool folds) {
    const router::History& history = conversation.history.value();
    runs = served_runs(conversation);
    if (!line.empty()) {
      const std::size_t first = std::min(history.head_size() + 1, history.links().size());
      runs = served_runs(conversation, first);
      runs.insert(runs.begin(), opening = with_opening_line(history.runs(0, first), line));
    }
    if (folds && has_late_system(history)) runs = {folded = fold_system_messages(runs)};
  }

  Runs runs;  // they refer to the conversation, and to these two
  std::string opening;
  std::string folded;
};

class BatchingSession final : public Session {
 public:
  BatchingSession(const BatchingEngine& engine, router::SharedLease granted, Submission described)
      : Session(std::move(granted), std::move(described), *engine.endpoint),
        engine_(engine),
        records_(submission.conversation->records),
        options_(submission.conversation->canonical.options) {
    const Conversation& conversation = *submission.conversation;
    composed_ = std::dynamic_pointer_cast<const Composed>(submission.composition);
    if (composed_ && composed_->template_id != engine.profile().template_id) composed_.reset();
    echoes_ = engine.continues(conversation);
    if (composed_ && composed_->base_reply && !echoes_) composed_.reset();
    remembers_ = echoes_;
    stores_reply_ = engine.offloading.stores_replies() && allows_prompt_ids(conversation, *engine.traits.protocol);
    echoes_ = echoes_ || resumes() || stores_reply_;
    folds_ = engine.folds_system;
    keeps_answer_ = keeps_reply_whole(asked().body, false);
    keeps_calls_ = keeps_reply_whole(asked().body, true);
    prefiller_ = std::dynamic_pointer_cast<const BatchingEngine>(submission.prefiller);
    if (prefiller_ && !engine.takes_prefill_of(*prefiller_)) {
      prefiller_.reset();
      count_split("failed");
    }
    if (!prefiller_) lease->prefill.reset();
    foresee_losses();
    salt_ = engine.salt_for(asked());
    opening_line_ = opening_line_for(engine, asked());
    if (!opening_line_.empty() && engine.services.partition(asked()).has_neighbours) {
      if (conversation.history) {
        most_cached_ = explained_tokens(*conversation.history);
      } else if (!asked().has_raw_prompt || !opened_prompts(asked().body, opening_line_)) {
        most_cached_ = 0;
      }
    }
  }

  [[nodiscard]] Usage earlier_usage() const override { return {.cached_before = most_cached_}; }

  [[nodiscard]] bool resumes_replies() const override { return engine_.found.chat.has_value(); }
  [[nodiscard]] Resumption resumption() const override { return composed_ ? composed_->resumption : Resumption(); }

  [[nodiscard]] bool needs_preparing() const override {
    return prefiller_ != nullptr || engine_.offloading.is_prefetching(submission.route.conversation);
  }

  void prepare(const Cancelled& cancelled, const OnPrefill& /*on_prefill*/) override {
    engine_.offloading.await_prefetch(submission.route.conversation);
    if (!prefiller_) return;
    const router::SharedLease prefill = std::exchange(lease->prefill, nullptr);
    try {
      transfer_ = prefill_elsewhere(*prefill, cancelled);
    } catch (const Error& error) {
      if (error.fault() == Fault::cancelled) throw;
      if (error.is_outage()) prefiller_->endpoint->mark_down(error.what());
    }
    if (transfer_.empty()) count_split("failed");
  }

  [[nodiscard]] bool fall_back(const Error& error) override {
    if (std::exchange(is_split_, false)) {
      count_split("failed");
      // Engines that do not fit together would prefill every long prompt twice.
      if (error.fault() == Fault::erred && ++engine_.failed_transfers >= most_failed_transfers)
        engine_.stop_splitting();
      return true;
    }
    // Some engines count the output limit against the context. What is left of this worker's is less than that limit.
    if (error.fault() == Fault::overflow)
      return (asked().body["max_tokens"] || asked().body["max_completion_tokens"]) &&
             !std::exchange(is_unlimited_, true);
    if (error.fault() != Fault::request && error.fault() != Fault::declined && error.fault() != Fault::erred)
      return false;
    if (sends_budget_ &&
        std::string_view(error.what()).find(engine_.traits.protocol->budget_field) != std::string::npos) {
      engine_.refuses_budgets = true;
      return true;
    }
    if (continues() || resumes()) {
      composed_.reset();
      echoes_ = remembers_ = false;
      return true;
    }
    // Where the template could not be probed, only a refusal tells.
    const std::optional<router::History>& history = submission.conversation->history;
    if (folds_ || engine_.found.chat || !history || !has_late_system(*history)) return false;
    return folds_ = true;
  }

  [[nodiscard]] bool first_output() override {
    if (folds_) engine_.folds_system = true;
    if (continues()) engine_.splices.check_later(submission.conversation, composed_->splice);
    if (is_split_) {
      count_split("ok");
      engine_.failed_transfers = 0;
    }
    engine_.offloading.note_served(submission.route.conversation);
    if (!Session::first_output()) return false;
    for (std::string* text : {&messages_.folded, &messages_.opening, &rewritten_}) std::string().swap(*text);
    return true;
  }

  [[nodiscard]] Outcome outcome(std::optional<std::size_t> cached) const override {
    Outcome result = Session::outcome(cached && most_cached_ ? std::min(cached, most_cached_) : cached);
    result.spliced = continues();
    return result;
  }

  Outcome finish(const Reply& reply, std::optional<Key> key) override {
    if (continues() && !reply.ids.prompt.empty() && reply.ids.prompt != composed_->ids) {
      engine_.doubt_prompt_ids();
      composed_.reset();
    } else if (remembers_ && key) {
      remember_sampled(reply, *key);
    }
    if (stores_reply_ && !reply.ids.prompt.empty()) store_reply(reply.ids);
    Reply counted{.usage = reply.usage};
    if (reply.usage.cached) {
      engine_.has_counted = true;
    } else if (reply.usage.prompt && engine_.has_counted && !engine_.traits.counting_flag.empty()) {
      counted.usage.cached = 0;
    } else if (forecast.source == router::Source::live) {
      engine_.ask_for_counts();
    }
    return Session::finish(counted, key);
  }

  std::size_t prefill_alone(const Cancelled& cancelled) {
    engine_.offloading.await_prefetch(submission.route.conversation);
    lease->untouched = false;
    Reply reply;
    reply.absorb(json::Document(ask_for_prefill(engine_, rank(), "", cancelled)).root());
    lease->prefilled();
    lease->observe({.prompt_tokens = reply.usage.prompt, .cached_tokens = reply.usage.cached});
    const std::size_t tokens = reply.usage.prompt.value_or(0);
    return tokens - std::min(tokens, reply.usage.cached.value_or(0));
  }

 private:
  [[nodiscard]] bool continues() const { return composed_ && composed_->base_reply; }
  [[nodiscard]] bool resumes() const { return composed_ && composed_->resumption.has_text; }
  [[nodiscard]] TokenSpan sent_ids() const {
    return composed_ && composed_->replaces_prompt ? TokenSpan(composed_->ids) : TokenSpan();
  }

  // Tells the verdict what the router and this engine's way of caching know of the turn.
  void foresee_losses() {
    const std::optional<router::OffloadShape>& offload = engine_.found.offload.shape;
    const bool may_fetch = offload && forecast.source != router::Source::live;
    forecast.block = std::max(engine_.found.loads.block, may_fetch && offload->chunk > 1 ? offload->chunk : 0);
    forecast.loss = lease->grant.loss;
    if (continues()) note_history_unchanged();
    const std::optional<router::History>& history = submission.conversation->history;
    const std::vector<router::PrefixKey>& prefixes = submission.route.prefixes;
    if (!history || prefixes.size() != history->links().size()) return;
    forecast.held = history->held_tokens();
    if (history->known() > history->head_size()) forecast.known = prefixes[history->known() - 1].tokens;
    const std::size_t last = history->last_generated().value_or(0);
    if (last == 0) return;
    // Where the reply starts is known only by estimates, so the lower one counts, less a tenth.
    const std::size_t before = prefixes[last - 1].tokens;
    const std::size_t start =
        std::min(before, forecast.expected * before / std::max<std::size_t>(prefixes[last].tokens, 1));
    const bool is_as_sampled = continues() && composed_->base_reply == history->links()[last].key;
    forecast.drift_from = is_as_sampled ? SIZE_MAX : start - (start / 10);
  }

  void count_split(std::string_view outcome) const {
    engine_.services.metrics.add(metric::splits, {engine_.endpoint->model->config.name, outcome});
  }

  // What both legs of a split have in common. The result refers to the session.
  BodyEdits edits_for(const BatchingEngine& engine, bool streams) {
    BodyEdits edits = common_edits(engine.profile().model, streams);
    if (const std::optional<router::History>& history = submission.conversation->history) {
      messages_.write(*submission.conversation, opening_line_, folds_);
      if (composed_ && !composed_->begun_message.empty()) {
        messages_.runs.push_back(composed_->begun_message);
        edits.continue_last_message();
      }
      edits.messages = messages_.runs;
      edits.tools = history->tools();
    }
    fit_request(edits, asked(), engine.traits);
    if (const std::string salt = engine.salt_for(asked()); !salt.empty()) edits.set("cache_salt", json::quote(salt));
    if (!opening_line_.empty()) {
      edits.remove("return_progress");  // such events have the engine's own count
      if (auto prompts = asked().has_raw_prompt ? opened_prompts(asked().body, opening_line_) : std::nullopt)
        edits.set("prompt", std::move(*prompts));
    }
    if (asked().caller.is_front) edits.remove(thinking_budget_field);
    return edits;
  }

  [[nodiscard]] WorkerRequest write_request() override {
    // The parameters of a transfer are used once.
    const std::string transfer = std::exchange(transfer_, {});
    is_split_ = !transfer.empty();
    WorkerRequest request{.streams = client_streams || is_split_, .echoes_ids = echoes_};
    BodyEdits edits = edits_for(engine_, request.streams);
    if (is_unlimited_) {
      edits.set("max_tokens", asked().has_raw_prompt ? "null" : "");  // there, a missing limit means 16
      edits.remove("max_completion_tokens");
    } else {
      const json::Value limit = asked().body["max_completion_tokens"];
      if (limit && engine_.traits.only_max_tokens) edits.set("max_tokens", std::string(limit.raw()));
      const std::size_t begun = resumes() ? composed_->resumption.tokens : 0;
      if (begun > 0) lower_output_limits(edits, asked().body, begun);
      clamp_output_limit(edits, asked(), engine_.profile().context,
                         composed_ ? std::optional(composed_->ids.size()) : std::nullopt, begun);
    }
    if (const Protocol* protocol = engine_.traits.protocol) {
      set_prompt_ids(edits, *protocol, sent_ids(), transfer);
      const std::optional<std::size_t> budget =
          asked().caller.is_front ? asked().body[thinking_budget_field].count() : asked().thinking_budget;
      sends_budget_ = budget && !protocol->budget_field.empty() && !asked().body[protocol->budget_field] &&
                      !engine_.refuses_budgets;
      if (sends_budget_) edits.set(protocol->budget_field, std::to_string(budget.value()));
      for (const std::string_view flag : echoes_ ? protocol->echo_flags : std::span<const std::string_view>())
        edits.set(flag, "true");
    }
    if (const std::string id = engine_.rank_id(rank()); !id.empty()) request.headers.add(rank_header, id);
    if (is_split_) request.patience = transfer_patience;
    if (is_split_) request.whole_form = prefillers_reply_;
    request.body = body_with(edits);
    return request;
  }

  // The result refers to the session.
  Rope body_with(const BodyEdits& edits) {
    Rope body = worker_body(asked().body, edits);
    std::optional<std::string> own = engine_.services.with_own_ids(asked(), body);
    if (!own) return body;
    return std::move(Rope().refer(rewritten_ = std::move(*own)));
  }

  std::string ask_for_prefill(const BatchingEngine& engine, std::size_t its_rank, std::string_view transfer,
                              const Cancelled& cancelled) {
    BodyEdits edits = edits_for(engine, false);
    for (const std::string_view field :
         {"stream", "stream_options", "max_completion_tokens", "min_tokens", "stop", "stop_token_ids", "n"})
      edits.remove(field);
    edits.set("max_tokens", "1");
    edits.set("ignore_eos", "true");  // some releases hand over only a request that reached its limit
    set_prompt_ids(edits, *engine.traits.protocol, sent_ids(), transfer);
    CallOptions options{engine_.services.settings->timeouts.worker_first_token, cancelled,
                        asked().caller.trace_headers};
    if (const std::string id = engine.rank_id(its_rank); !id.empty()) options.headers.add(rank_header, id);
    return body_of(engine.http.post(asked().path, body_with(edits).str(), options), asked().path);
  }

  // Returns the members of the parameters with which the decoder fetches the prefill.
  std::string prefill_elsewhere(router::Lease& prefill, const Cancelled& cancelled) {
    std::string text = ask_for_prefill(*prefiller_, prefill.grant.rank, R"("do_remote_decode":true)", cancelled);
    if (!client_streams) prefillers_reply_ = text;
    const json::Document answer(std::move(text));
    Reply reply;
    reply.absorb(answer.root());
    prefill.prefilled();
    prefill.observe({.prompt_tokens = reply.usage.prompt, .cached_tokens = reply.usage.cached});
    const json::Value parameters = answer[transfer_field];
    if (!parameters && reply.ran_out()) prefiller_->stop_splitting();
    // One that ignored the ids has prefilled another prompt.
    if (continues() && reply.usage.prompt != composed_->ids.size()) return {};
    return json::Object(parameters, {"prompt_token_ids"}).members();
  }

  void store_reply(const TokenEcho& echo) const {
    Tokens ids = echo.prompt;
    ids.insert(ids.end(), echo.sampled.begin(), echo.sampled.end());
    http::Fields headers;
    if (const std::string id = engine_.rank_id(rank()); !id.empty()) headers.add(rank_header, id);
    engine_.offloading.store_reply(std::move(ids), echo.prompt.size(), salt_, std::move(headers));
  }

  void remember_sampled(const Reply& reply, Key key) {
    const TokenEcho& echo = reply.ids;
    const bool has_calls = !reply.calls.empty();
    if (!(has_calls ? keeps_calls_ : keeps_answer_) || !reply.stop_word.empty()) return;
    if (echo.prompt.size() != reply.usage.prompt || echo.sampled.size() != reply.usage.completion ||
        !engine_.found.chat.value().splice.ends_turn(echo.sampled, has_calls))
      return engine_.services.metrics.add(metric::cache_failures, {"sampled_text"});
    Sampled sampled{key, echo.prompt, continues() ? composed_->base_reply : Key{}, continues() ? composed_->kept : 0,
                    options_};
    sampled.ids.insert(sampled.ids.end(), echo.sampled.begin(), echo.sampled.end());
    const Services& services = engine_.services;
    services.pool.post([engine = std::static_pointer_cast<const BatchingEngine>(engine_.shared_from_this()),
                        records = records_, sampled = std::move(sampled),
                        promise = services.texts.promise(key)]() mutable {
      const std::shared_ptr<void> kept = std::move(promise);
      remember(*engine, *records, std::move(sampled));
    });
  }

  const BatchingEngine& engine_;
  std::shared_ptr<router::Index::Scope> records_;
  Key options_;
  std::shared_ptr<const Composed> composed_;
  std::shared_ptr<const BatchingEngine> prefiller_;
  std::string transfer_;
  std::string prefillers_reply_;
  ServedMessages messages_;
  std::string salt_;
  std::string rewritten_;
  std::string opening_line_;  // empty if it needs none
  std::optional<std::size_t> most_cached_;
  bool echoes_ = false;
  bool remembers_ = false;  // the sampled tokens, for the next turn
  bool stores_reply_ = false;
  bool folds_ = false;
  bool sends_budget_ = false;
  bool is_split_ = false;      // the last request fetched its prefill
  bool is_unlimited_ = false;  // the output limit is left out
  bool keeps_answer_ = false;
  bool keeps_calls_ = false;
};

}  // namespace

std::size_t prefill_alone(const BatchingEngine& engine, router::SharedLease lease, Submission submission,
                          const Cancelled& cancelled) {
  return BatchingSession(engine, std::move(lease), std::move(submission)).prefill_alone(cancelled);
}

std::string served_chat(const BatchingEngine& engine, const Conversation& conversation) {
  const Request& request = *conversation.request;
  ServedMessages messages;
  messages.write(conversation, opening_line_for(engine, request), engine.folds_system);
  BodyEdits edits{.messages = messages.runs, .tools = conversation.history.value().tools()};
  edits.set("model", json::quote(engine.profile().model));
  fit_request(edits, request, engine.traits);
  // It refuses a limit that does not fit beside the prompt.
  for (const std::string_view field : {"stream", "stream_options", "max_tokens", "max_completion_tokens"})
    edits.remove(field);
  return worker_body(request.body, edits).str();
}

std::unique_ptr<Session> open_session(const BatchingEngine& engine, router::SharedLease lease, Submission submission) {
  return std::make_unique<BatchingSession>(engine, std::move(lease), std::move(submission));
}

}  // namespace warmline::workers::batching
