#include "proxy/turn/turn.hpp"

#include "base/clock.hpp"
#include "proxy/cluster/fronts.hpp"
#include "proxy/http/content_coding.hpp"
#include "proxy/turn/attempt.hpp"
#include "proxy/turn/failover.hpp"
#include "proxy/turn/media_links.hpp"
#include "proxy/turn/model_choice.hpp"
#include "proxy/turn/outline_cost.hpp"
#include "proxy/turn/reporting.hpp"
#include "proxy/turn/token_charge.hpp"
#include "telemetry/log.hpp"
#include "telemetry/metric_names.hpp"
#include "transcript/json/writer.hpp"
#include "workers/host_protocol.hpp"

namespace warmline::proxy {
namespace {

using http::Task;

// Rendering a prompt holds about this many copies of it at once.
constexpr std::size_t copies_to_compose = 4;
// An outline is copied as it grows, and a translation has one of its own.
constexpr std::size_t outlines_to_parse = 3;
// Each copies the request. After these, all old images go at once.
constexpr std::size_t max_single_mendings = 4;
constexpr std::size_t max_fetches = 16;  // at once, for each tenant
constexpr auto longest_wait_for_disk = std::chrono::seconds(5);

class Turn {
 public:
  Turn(const Pipeline& pipeline, http::Exchange& client, Route route, Tenant::Pass pass)
      : steps_(pipeline),
        settings_(pipeline.parser.settings),
        responses_(pipeline.parser.responses),
        client_(client),
        route_(route),
        pass_(std::move(pass)),
        waiting_(pipeline.pool, client),
        report_(begin_report(client, info(route).name, pass_.tenant().name(), *settings_)) {
    ++steps_.activity.open_turns;
    ++steps_.activity.begun_turns;
  }

  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

  ~Turn() {
    report_.total_s = watch_.seconds();
    if (relay_) report_.gaps = relay_->gaps();
    steps_.log.add(std::move(report_));
    attempt_.reset();
    --steps_.activity.open_turns;
  }

  Task<> run() {
    try {
      co_await serve();
    } catch (const Error& error) {
      fail(error);
    } catch (const std::exception& error) {
      log::error("request {} failed unexpectedly: {}", report_.id, error.what());
      fail(Error(500, "internal_error", "warmline failed on this request; its log has the cause"));
    }
  }

 private:
  Task<> serve() {
    co_await read();
    co_await parse();
    for (std::size_t mendings = 0;;) {
      std::optional<Error> refusal;
      try {
        co_await load();
        if (parsed_->request.transcript && needs_media_bytes(*parsed_->model)) co_await fetch_media();
        co_await answer();
        co_return;
      } catch (const Error& error) {
        if (!parsed_ || report_.first_token_s) throw;
        if (error.is_refusal()) refusal = error;
        if (!refusal && !choice_->fall_back(error, steps_.parser.fleet, pass_.tenant().settings())) throw;
      }
      if (refusal) co_await mend(*refusal, mendings++ < max_single_mendings ? refusal->image() : std::string_view());
      if (!refusal) responses_.metrics.add(metric::fallbacks, {report_.model});
      attempt_.reset();
      report_.attempts = 0;
      identity_ = {};
      plainly_ = false;
    }
  }

  // A request is translated for what its model can do, which shows only once that has been loaded.
  Task<> load() {
    const Stopwatch watch;
    co_await choice_->load(waiting_, steps_.loader, steps_.health, report_.tenant, *settings_);
    report_.queue_s += watch.seconds();
    const SharedModel& model = choice_->model();
    relay_->name_model(model->config().launch ? model->name() : "");
    if (parsed_->model == model && abilities_ == &model->abilities()) co_return;
    abilities_ = &model->abilities();
    const auto job = [&] {
      parsed_ = steps_.parser.parse(received_, shared_ ? &*shared_ : nullptr, report_.model, model).first;
    };
    co_await parse_on_pool(job);
  }

  Task<> fetch_media() {
    const json::Value chat = parsed_->request.body;
    const std::vector<MediaLink> links = media_links(chat);
    if (links.empty()) co_return;
    const auto job = [&] {
      reserve_to_parse();
      parsed_ = steps_.parser.view(
          parsed_, with_media_bytes(chat, links, settings_->limits.body, received_->share, waiting_.cancelled()));
    };
    // A fetch holds its thread for as long as a stranger's server likes.
    co_await waiting_.offload(pass_.tenant().quota().fetches, max_fetches, job);
    reserve_parsed(parsed_bytes_ + parsed_->size_bytes());
  }

  // Any number of jobs run on the pool at once, so one that parses takes the most that it can need beforehand. The
  // share keeps that until `reserve_parsed`.
  void reserve_to_parse() { received_->share.grow_by(outlines_to_parse * outline_bytes(received_->body)); }

  Task<> parse_on_pool(std::function<void()> job) {
    const auto admitted = [&] {
      reserve_to_parse();
      job();
    };
    co_await waiting_.offload(admitted);
  }

  // Starts the turn again without the old items that may have been refused. If it has none, the refusal stands.
  Task<> mend(const Error& refusal, std::string_view culprit) {
    const auto job = [&] { parsed_ = steps_.parser.mended(parsed_, culprit); };
    co_await parse_on_pool(job);
    if (!parsed_) throw Error(refusal);
    reserve_parsed(parsed_bytes_ + parsed_->own_text.size() + parsed_->own->outline().size_bytes());
  }

  Task<> answer() {
    const SharedModel model = parsed_->model;
    const auto key = [&] { conversation_ = steps_.parser.key(parsed_); };
    if (is_huge(received_->body) || !ran_in_memory(key)) co_await parse_on_pool(key);
    reserve_parsed(parsed_bytes_);

    Failover failover(steps_.retries, steps_.health, *model, [this] { return identity(); });
    const EngineCalls calls{*model, waiting_.cancelled(), [&](const Error& death) {
                              failover.note_death();
                              if (failover.has_killed_enough()) throw death;
                            }};
    if (is_tokenizing(route_)) co_return co_await tokenize(calls);
    if (is_count(route_)) co_return co_await count(calls);
    std::optional<Placement> placement;
    if (steps_.placer.is_needed(*model))
      co_await place(placement.emplace(steps_.placer, *model, parsed_->request, parsed_->tuning->drift));
    if (steps_.pager.concerns(*parsed_, *conversation_)) co_await page(calls);

    for (bool answered = false; !answered;) {
      std::optional<Error> failure;
      try {
        answered = co_await try_a_worker(calls, failover, placement ? &*placement : nullptr);
      } catch (const Error& error) {
        failure = error;
      }
      if (failure) co_await prepare_retry(*failure, failover);
    }
    failover.answered(*attempt_->worker);
    co_await finish();
  }

  Task<> read() {
    if (steps_.activity.draining) throw Error(503, "draining", "warmline is shutting down");
    http::Body body = co_await client_.read_body();
    report_.read_s = std::exchange(watch_, {}).seconds();
    const http::Head& head = client_.head();
    if (const std::string_view coding = head.field("content-encoding"); !coding.empty()) {
      const auto job = [&] { http::decode_body(body, coding, settings_->limits.body); };
      co_await waiting_.offload(job);
    }
    workers::Caller caller{.id = report_.id,
                           .tenant = report_.tenant,
                           .user_agent = std::string(head.field("user-agent")),
                           .paging = std::string(head.field(workers::host::paging_header))};
    caller.key = &pass_.tenant().settings();
    caller.priority = caller.key->priority;
    caller.trace_headers = trace_headers(report_, head);
    // A response is stored under its request's id, and no front sends one here.
    adopt_from_front(*settings_, head, route_ != Route::responses, caller);
    std::tie(report_.id, report_.tenant, from_front_) = std::tie(caller.id, caller.tenant, caller.is_front);
    received_ = std::make_shared<Received>(route_, std::move(caller), std::move(body.bytes), std::move(body.share));
    if (responses_.database.is_behind()) {
      responses_.metrics.add(metric::index_waits);
      const auto job = [this] { responses_.database.wait_while_behind(longest_wait_for_disk); };
      co_await waiting_.offload(job);
    }
    if (!has_items(route_) || !responses_.cluster.responses) co_return;
    co_await shared_.emplace(responses_.shared(report_.tenant)).fetch_for(received_->body);
  }

  Task<> parse() {
    std::pair<std::shared_ptr<Parsed>, ReplyForm> result;
    const auto job = [&] { result = steps_.parser.parse(received_, shared_ ? &*shared_ : nullptr, report_.model); };
    if (is_huge(received_->body) || !ran_in_memory(job)) co_await parse_on_pool(job);
    const Parsed& parsed = *(parsed_ = std::move(result.first));
    choice_.emplace(parsed.model);
    abilities_ = &parsed.model->abilities();
    if (parsed.request.transcript) report_.messages = parsed.request.transcript->messages().size();
    relay_.emplace(
        client_, std::move(result.second), [this](std::optional<std::size_t> cached) { return headers(cached); },
        [this] { first_output(); });
    // A body of many small values takes far more memory once it is parsed.
    reserve_parsed(std::max(parsed.size_bytes(), received_->body.size()));
    if (relay_->form.streams) client_.on_silence(settings_->timeouts.stream_silence, [this] { relay_->keep_alive(); });
  }

  void reserve_parsed(std::size_t bytes) {
    received_->share.grow_to(parsed_bytes_ = bytes);
    received_->share.shrink_to(bytes);
  }

  Task<> count(const EngineCalls& calls) {
    std::size_t tokens = 0;
    const auto job = [&] { tokens = count_tokens(calls, *conversation_); };
    if (is_composable(calls.model, *conversation_)) reserve_to_compose();
    co_await waiting_.call_engines(calls.model, job);
    let_go();
    json::Object body;
    if (route_ == Route::input_tokens) body.text("object", "response.input_tokens");
    client_.respond({.body = body.number("input_tokens", tokens).str(), .fields = headers(std::nullopt)});
  }

  Task<> tokenize(const EngineCalls& calls) {
    std::string body;
    const auto job = [&] { body = pass_through(calls, parsed_->request); };
    co_await waiting_.call_engines(calls.model, job);
    let_go();
    client_.respond({.body = std::move(body), .fields = headers(std::nullopt)});
  }

  // Before the last bytes go out, since the client may answer them at once.
  void let_go() {
    if (relay_) charge_.charge_in_full(*relay_, attempt_ && client_.gone());
    pass_.end();
    if (choice_) choice_->release();
  }

  Task<> place(Placement& placement) {
    std::vector<std::string> homes;
    if (shared_ && shared_->has_asked()) {
      homes.push_back(std::to_string(shared_->place()));  // which spares a second round trip
    } else {
      homes = co_await placement.ask_replicas();
    }
    const auto job = [&] { placement.find_home(homes); };
    if (!ran_in_memory(job)) co_await waiting_.offload(job);
  }

  Task<> page(const EngineCalls& calls) {
    identity_ = identity();
    if (is_composable(calls.model, *conversation_)) admit(estimate_prompt(calls.model, conversation_, {}).route);
    Pager::Paged paged;
    const auto job = [&] { paged = steps_.pager.page(parsed_, conversation_, calls); };
    co_await waiting_.call_engines(calls.model, job);
    conversation_ = std::move(paged.conversation);
    report_.paging = std::move(paged.header);
  }

  void reserve_to_compose() {
    received_->share.grow_to(parsed_bytes_ + (copies_to_compose * conversation_->request->body.raw().size()));
  }

  // To the queue and to the memory, before any engine works on it.
  void admit(const router::RouteRequest& route) {
    steps_.scheduler.require_room(route, queue_limit(*settings_));
    reserve_to_compose();
  }

  Task<> compose(workers::Prompt& prompt, const EngineCalls& calls) {
    admit(prompt.route);
    const auto job = [&] { prompt = compose_prompt(calls, std::move(prompt)); };
    co_await waiting_.call_engines(calls.model, job);
    received_->share.shrink_to(parsed_bytes_ + (prompt.composition ? prompt.composition->size_bytes() : 0));
    conversation_ = prompt.conversation;
  }

  // False if no worker was left, but one has come back.
  Task<bool> try_a_worker(const EngineCalls& calls, Failover& failover, Placement* placement) {
    if (report_.attempts++ > 0)
      co_await choice_->load(waiting_, steps_.loader, steps_.health, report_.tenant, *settings_);
    if (std::exchange(drops_hidden_text_, false)) {
      const auto job = [this] { conversation_ = conversation_->without_hidden_text(steps_.parser.hasher); };
      co_await waiting_.offload(job);
    }
    workers::Prompt prompt = estimate_prompt(calls.model, conversation_, failover.avoid());
    prompt.renders_plainly = plainly_;
    if (!charge_.is_estimated()) {
      note_first_prompt(prompt.route);
      if (charge_.has_limit() && route_ <= Route::infill) co_await wait_for_tokens();
    }
    if (wants_excerpt()) co_await keep_excerpt();
    if (is_composable(calls.model, *conversation_)) co_await compose(prompt, calls);
    relay_->expect_prompt(prompt.route.counted_length());
    if (placement != nullptr) co_await go_to_host(*placement, prompt);
    prompt.route.max_hold = std::min(settings_->timeouts.hold, settings_->timeouts.queue / 2);
    if (report_.attempts == 1) report_.overhead_s = watch_.seconds() - report_.queue_s;

    const Stopwatch queued;
    router::SharedLease lease = co_await waiting_.lease(steps_.scheduler, prompt.route, *settings_);
    // The chosen worker has gone down since.
    if (!lease && std::exchange(prompt.route.only, std::nullopt))
      lease = co_await waiting_.lease(steps_.scheduler, prompt.route, *settings_);
    report_.queue_s += queued.seconds();
    if (report_.attempts == 1) charge_.require_tokens(*relay_);
    const SharedWorker worker = lease ? calls.model.worker_at(lease->grant.worker) : nullptr;
    if (!worker) {
      co_await wait_for_restart(failover);
      --report_.attempts;
      co_return false;
    }
    prompt.home_is_lost = has_lost_home(calls.model, *conversation_);
    if (const SharedWorker other = lease->prefill ? calls.model.worker_at(lease->prefill->grant.worker) : nullptr)
      prompt.prefiller = other->engine();
    Attempt& attempt = attempt_.emplace(worker, worker->engine());
    ++worker->attempts;
    report_.worker = worker->name();
    report_.granted_s = watch_.seconds();
    report_.prepare_s = 0;
    if (placement != nullptr) placement->note(*attempt.engine, lease->grant);
    const Channel channel{client_, waiting_, *relay_, report_, settings_->timeouts, keeps_recent()};
    co_await attempt.run(std::move(lease), std::move(prompt), channel);
    co_return true;
  }

  void note_first_prompt(const router::RouteRequest& route) {
    if (conversation_->history) note_history(report_, *conversation_->history, route);
    const bool is_unknown = conversation_->request->transcript && !conversation_->history;  // only its host can tell
    charge_.charge_estimate(is_unknown ? 0 : route.length(), *relay_);
  }

  Task<> wait_for_tokens() {
    const Stopwatch watch;
    co_await charge_.set_aside_reply(parsed_->request.body, waiting_, *relay_, *settings_);
    report_.queue_s += watch.seconds();
  }

  [[nodiscard]] bool wants_excerpt() const {
    const std::optional<router::History>& history = conversation_->history;
    return settings_->excerpts.enabled && report_.attempts == 1 && history && history->departure() &&
           router::is_change(history->departure()->reason);
  }

  Task<> keep_excerpt() {
    const auto job = [this] {
      report_.excerpt = find_excerpt(*conversation_, steps_.recent, steps_.parser.hasher, settings_->excerpts.size);
    };
    co_await waiting_.offload(job);
  }

  // A conversation that has to leave its host is fetched first.
  Task<> go_to_host(const Placement& placement, workers::Prompt& prompt) {
    placement.choose(prompt);
    const Model& model = *choice_->model();
    if (!model.abilities().keyed_by_workers) co_return;
    const Placement::Home home = placement.home(prompt.route);
    const SharedWorker to = prompt.route.only ? model.worker_at(*prompt.route.only) : nullptr;
    report_.moved_from = steps_.mover.origin_of(home.keys.request);
    if (!to || !home.worker || home.worker == to || !steps_.mover.can_give(*home.worker)) co_return;
    const Stopwatch watch;
    Mover::Moved moved;
    const auto job = [&] { moved = steps_.mover.fetch(model, home, to, report_.tenant, waiting_.cancelled()); };
    co_await waiting_.offload(job);
    report_.queue_s += watch.seconds();
    report_.moved_from = moved.from;
    if (moved.to && moved.to->takes_turns() && std::ranges::count(prompt.route.avoid, moved.to->endpoint->index) == 0)
      prompt.route.only = moved.to->endpoint->index;
  }

  // One that a plain OpenAI server holds cannot be handed over, unless a front asks for it.
  [[nodiscard]] bool keeps_recent() const {
    const Abilities& can = choice_->model()->abilities();
    return settings_->excerpts.enabled ||
           (settings_->handover.enabled && (can.composes || can.tokenizes || from_front_));
  }

  // Throws unless some worker turns out to be back.
  Task<> wait_for_restart(Failover& failover) {
    if (failover.awaits_launch()) {
      choice_->release();
      co_await choice_->load(waiting_, steps_.loader, steps_.health, report_.tenant, *settings_);
    }
    const std::vector<SharedWorker> doubtful = failover.doubtful_workers();
    bool is_back = false;
    const auto job = [&] { is_back = failover.recheck(doubtful); };
    if (!doubtful.empty()) co_await waiting_.call_engines(*choice_->model(), job);
    if (!is_back) throw failover.exhausted();
  }

  // A reply may stream for minutes. Once the client has output there can be no other attempt, so the texts can go.
  void first_output() {
    report_.first_token_s = watch_.seconds();
    if (!attempt_->first_output()) return;
    identity_ = identity();
    conversation_.reset();
    parsed_.reset();
    kept_share_ = std::move(received_->share);
    kept_share_.shrink_to(relay_->form.size_bytes);
    received_.reset();
  }

  Task<> finish() {
    const workers::Outcome outcome = co_await attempt_->finish(relay_->reply(), waiting_);
    note_outcome(report_, outcome);
    if (attempt_->recent) steps_.recent.note(std::move(attempt_->recent));
    finished_ = true;
    report_.usage = relay_->reply().usage;
    report_.finish_reason = relay_->reply().finish_reason;
    book_saving(*attempt_->worker, report_, relay_->form.streams);
    const std::uint64_t store_errors = responses_.database.errors();
    relay_->seal();
    const auto sync = [&] {
      try {
        responses_.sync(store_errors);
      } catch (const Error&) {
        StoredResponses(responses_, report_.tenant, nullptr).erase("resp_" + report_.id);
        throw;
      }
    };
    if (relay_->form.is_stored) co_await waiting_.finish_on_pool(sync);
    // The next turn may reach another replica at once.
    if (shared_) co_await shared_->flush(place_of(responses_.cluster, *attempt_->engine));
    let_go();
    relay_->finish();
  }

  // Throws the error again unless another attempt could do better.
  Task<> prepare_retry(const Error& error, Failover& failover) {
    if (!attempt_ || client_.gone()) throw Error(error);
    failover.failed(error, attempt_->worker, report_.first_token_s.has_value());
    if (relay_->committed()) throw Error(error);
    const auto check = [&] { failover.check_for_loss(attempt_->worker, *attempt_->engine); };
    if (error.fault() == Fault::died) co_await waiting_.call_engines(*choice_->model(), check);
    if (!has_cure(error, failover)) throw Error(error);
    note_progress(std::nullopt);
    attempt_.reset();
    report_.first_token_s.reset();
  }

  bool has_cure(const Error& error, Failover& failover) {
    if (error.fault() == Fault::overflow) return drops_hidden_text_ = conversation_->has_hidden_text();
    const workers::Session* session = attempt_->session();
    if (error.is_refusal()) return session != nullptr && session->may_blame_splice() && !std::exchange(plainly_, true);
    return failover.allows_retry(*attempt_->worker, report_.attempts, settings_->limits.retries);
  }

  void fail(const Error& error) {
    const Error cause = client_.gone() ? client_gone() : error;
    report_.status = cause.status();
    report_.error = cause.code();
    if (relay_) note_progress(relay_->reply().usage.cached);
    if (attempt_ && report_.first_token_s && !finished_) attempt_->session()->cut_off();
    let_go();
    if (finished_ && relay_->form.streams) {
      std::string failure;  // in place of the sealed end, which would tell of success
      relay_->form.writer->fail(error, failure);
      client_.end_stream(failure);
    } else if (relay_) {
      relay_->fail(error);
    } else if (!client_.gone()) {
      client_.respond(error_response(error, is_anthropic(route_), headers(std::nullopt)));
    }
  }

  [[nodiscard]] Key identity() const { return identity_ ? identity_ : conversation_->identity(steps_.parser.hasher); }

  void note_progress(std::optional<std::size_t> cached) {
    if (attempt_ && attempt_->session() != nullptr && !finished_)
      note_outcome(report_, attempt_->session()->outcome(cached));
  }

  http::Fields headers(std::optional<std::size_t> cached) {
    note_progress(cached);
    http::Fields fields;
    fields.add("X-Request-Id", report_.id);
    if (is_anthropic(route_)) fields.add(anthropic_request_id, report_.id);
    if (!report_.paging.empty()) fields.add(client_paging_header, report_.paging);
    if (from_front_) tell_front(report_, relay_ ? relay_->prompt_tokens() : std::nullopt, fields);
    if (report_.worker.empty()) return fields;
    fields.add("X-Warmline-Worker", report_.worker);
    // While its slot is being prepared, what it will reuse is not known yet.
    if (!attempt_ || attempt_->session() != nullptr) add_cache_fields(report_, fields);
    return fields;
  }

  const Pipeline& steps_;
  const Settings& settings_;
  const ResponseStore& responses_;
  http::Exchange& client_;
  Route route_;
  Tenant::Pass pass_;
  Waiting waiting_;
  TurnReport report_;
  TokenCharge charge_{pass_, report_};
  Stopwatch watch_;
  bool from_front_ = false;

  // The request's stages, for as long as another attempt may need them, and what stands for them after that.
  std::shared_ptr<Received> received_;
  std::size_t parsed_bytes_ = 0;
  std::shared_ptr<Parsed> parsed_;
  std::shared_ptr<workers::Conversation> conversation_;
  http::Budget::Share kept_share_;
  Key identity_;

  std::optional<ModelChoice> choice_;
  const Abilities* abilities_ = nullptr;  // that the request was translated for
  std::optional<SharedResponses> shared_;
  std::optional<Relay> relay_;
  std::optional<Attempt> attempt_;
  bool drops_hidden_text_ = false;
  bool plainly_ = false;
  bool finished_ = false;
};

}  // namespace

Task<> serve_turn(const Pipeline& pipeline, http::Exchange& client, Route route, Tenant::Pass pass) {
  Turn turn(pipeline, client, route, std::move(pass));
  co_await turn.run();
}

}  // namespace warmline::proxy
