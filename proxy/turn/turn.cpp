#include "proxy/turn/turn.hpp"

#include <algorithm>

#include "base/scope_exit.hpp"
#include "proxy/request/media_links.hpp"
#include "proxy/request/offloaded.hpp"
#include "proxy/turn/reporting.hpp"
#include "proxy/turn/warmed_workers.hpp"
#include "telemetry/metric_names.hpp"
#include "transcript/json/writer.hpp"

namespace warmline::proxy {

using Change = Try::Change;
using http::Task;

namespace {

// How long an interrupted reply waits for an attached worker to be started again, if no other is up.
constexpr std::chrono::seconds restart_patience{30};
constexpr std::chrono::milliseconds restart_poll{100};
// Over a WebSocket, the first keep-alive of a warm-up is its answer.
constexpr config::Duration longest_warm_up_silence = std::chrono::seconds(5);

}  // namespace

Turn::Turn(const Arrival& arrival, Intake& intake, ReplyForm form)
    : pipeline_(arrival.pipeline),
      client_(arrival.client),
      pass_(arrival.pass),
      waiting_(arrival.waiting),
      report_(arrival.report),
      watch_(arrival.watch),
      bodies_(arrival.bodies),
      intake_(intake),
      choice_(intake.parsed().model, report_.tenant, pipeline_.settings),
      running_(pipeline_.log.running, arrival_of(report_, Seconds(watch_.seconds())), steady_now()),
      relay_(
          client_, running_, std::move(form), [this](std::optional<std::size_t> cached) { return headers(cached); },
          [this] { first_output(); }) {
  if (pipeline_.remote != nullptr) remote_.emplace(*pipeline_.remote, intake_, waiting_, report_);
  config::Duration silence = pipeline_.settings->timeouts.stream_silence;
  if (relay_.form.purpose == Purpose::warm_up) silence = std::min(silence, longest_warm_up_silence);
  if (relay_.form.streams) client_.on_silence(silence, [this] { relay_.keep_alive(); });
}

Task<> Turn::run() {
  try {
    Task<Try> attempts =
        relay_.form.purpose == Purpose::summary ? attempt_until_summarized() : attempt_until_answered();
    const Try last = co_await std::move(attempts);
    if (attempt_) co_await finish(last);
  } catch (const std::exception& thrown) {
    fail(thrown);
  }
}

Task<Try> Turn::attempt_until_answered() {
  for (Try how;;) {
    std::optional<Error> error;
    try {
      if (how.change != Change::first && how.change != Change::resend) co_await make_change(how);
      if (!attempt_ && choice_.may_wait()) co_await load();
      if (!how.is_prepared) co_await key_and_page(how);
      how.is_prepared = true;
      if (!relay_.form.route.needs_slot()) {
        co_await answer_without_slot();
        co_return how;
      }
      if (!attempt_ && relay_.form.purpose == Purpose::warm_up) {
        const bool is_answered = co_await warm_up(how);
        if (is_answered) co_return how;
      }
      if (!attempt_) co_await lease_and_prepare(how);
      if (attempt_) {
        const Channel to_client = channel(how);
        co_await attempt_->forward(to_client);
        co_return how;
      }
    } catch (const Error& thrown) {
      error = thrown;
    }
    Failure failure{.error = no_worker(), .found_no_worker = true};
    if (error) failure = co_await diagnose(*error);
    failure.has_fallback = fallback() != nullptr;
    failure.is_impatient = patience() && !charge_.found_no_place();
    failure.model_is_out = std::ranges::none_of(*model().workers(), &Worker::takes_turns);
    how = next_try(std::move(how), failure, {pipeline_.settings->limits.retries, standing_}, model().retries);
  }
}

SharedModel Turn::fallback() const {
  return relay_.is_resumed() ? nullptr : choice_.fallback(pipeline_.fleet, pass_.tenant().settings());
}

// How long it waits in its model's queue, if it has somewhere else to go.
std::optional<config::Duration> Turn::patience() const {
  const std::optional<config::Duration> limit = model().config().fallback_after;
  const SharedModel next = limit ? fallback() : nullptr;
  return next && next->is_up() ? limit : std::nullopt;
}

// Ends the failed attempt, and does what has to differ in the next.
Task<> Turn::make_change(Try& how) {
  note_progress(std::nullopt);
  if (how.broken_by && relay_.has_output()) attempt_->session()->cut_off();
  attempt_.reset();
  relay_.end_attempt();
  running_.wait_for(model().name(), TurnPhase::queued, steady_now());
  if (!how.broken_by) report_.first_token_s.reset();
  if (how.change == Change::mend_culprit || how.change == Change::mend_all) {
    const Error refusal = std::exchange(how.cause, std::nullopt).value();
    const std::string_view culprit = how.change == Change::mend_culprit ? refusal.image() : std::string_view();
    co_await intake_.mend(refusal, culprit);
  }
  if (how.change == Change::fall_back) {
    SharedModel next = fallback();
    if (!next) throw no_worker();  // a reload has just removed it
    pipeline_.metrics.add(metric::fallbacks, {report_.model});
    home_.reset();
    relay_.name_model(next->settings->listed_name());
    choice_.take(std::move(next));
  }
  if (how.change == Change::await_worker) co_await await_worker(how);
  if (how.change == Change::drop_hidden_text) co_await intake_.drop_hidden_text();
}

Task<> Turn::load() {
  const Stopwatch watch;
  // A prompt has no tokens before its model is loaded. The conversation that ran last is the likeliest to return.
  const std::optional<Transcript>& transcript = intake_.parsed().request.transcript;
  if (model().config().launch && !model().scheduler->is_loaded() && transcript &&
      std::ranges::count(transcript->messages(), Role::assistant, &Message::role) > 0)
    read_ahead_ = pipeline_.snapshots.read_latest_ahead(report_.tenant, model().name());
  running_.wait_for(model().name(), TurnPhase::loading, steady_now());
  co_await choice_.load(waiting_);
  running_.enter(TurnPhase::queued, steady_now());
  report_.queue_s += watch.seconds();
}

// Takes the parsed request as far as it goes before a worker is asked.
Task<> Turn::key_and_page(const Try& how) {
  report_.attempts = 0;
  if (!intake_.suits(choice_.model())) co_await intake_.translate_for(choice_.model());
  if (intake_.parsed().request.transcript && needs_media_bytes(model()))
    co_await intake_.fetch_media(pass_.tenant().quota());
  co_await intake_.key();
  RetryPolicy& retries = model().retries;
  retries.note_request();
  if (const Seconds now = unix_now(); how.deaths == 0 && retries.suspects_any(now))
    standing_ = retries.standing(intake_.identity(), now);
  if (standing_ == Standing::banned) throw kills_workers();
  if (!relay_.form.route.needs_slot()) co_return;
  if (pipeline_.homes.are_needed(model())) co_await find_home();
  if (pipeline_.pager.concerns(intake_.parsed(), *intake_.conversation())) {
    co_await intake_.page(pipeline_.pager);
  } else if (remote_) {
    co_await remote_->find_transcript();
  }
}

Task<> Turn::find_home() {
  const Parsed& parsed = intake_.parsed();
  const auto read = [&] { home_.emplace(pipeline_.homes, model(), parsed.request, parsed.tuning->drift); };
  if (intake_.is_huge() || !ran_in_memory(read)) co_await waiting_.offload(read);
  HomeSearch& search = home_.value();
  std::vector<std::string> places;
  if (const SharedResponses* shared = intake_.shared();
      shared != nullptr && shared->has_asked() && model().abilities().preparation >= workers::Preparation::keyed) {
    places.push_back(std::to_string(shared->place()));  // which spares a round trip. But a front moves conversations
  } else {
    places = co_await search.ask_replicas();
  }
  const auto find = [&] { search.find(places); };
  if (!ran_in_memory(find)) co_await waiting_.offload(find);
  pipeline_.mover.note_request(search);
  // A conversation that is leaving a crowded host is followed to its new one.
  const Key latest = search.keys_at_home().request;
  if (!pipeline_.mover.is_leaving(latest)) co_return;
  const auto follow = [&] {
    if (const SharedWorker to = pipeline_.mover.await_arrival(latest, waiting_.cancelled()))
      search.note_move(*to->engine());
  };
  co_await waiting_.offload(follow);
}

// Gives the workers that were lost the time to come back, as after a quick restart, and new ones the time to be probed.
Task<> Turn::await_worker(Try& how) {
  const auto is_among = [](const std::vector<std::size_t>& indices, const SharedWorker& worker) {
    return std::ranges::count(indices, worker->index()) > 0;
  };
  const auto is_relaunched = [&](const SharedWorker& worker) {
    return worker->is_launched() && !worker->is_up() &&
           (!is_among(how.avoid, worker) || is_among(how.unreached, worker));
  };
  if (std::ranges::any_of(*model().workers(), is_relaunched)) {
    choice_.release();
    co_await load();
  }
  std::vector<SharedWorker> doubtful = *model().workers();
  std::erase_if(doubtful, [&](const SharedWorker& worker) {
    return !worker->status().is_restarting && !worker->is_expected() && !is_among(how.unreached, worker);
  });
  const auto recheck = [&] {
    for (const SharedWorker& worker : doubtful) {
      if (!worker->is_up()) model().check(*worker);
      if (worker->takes_turns() && is_among(how.unreached, worker)) std::erase(how.avoid, worker->index());
      if (worker->takes_turns() && !is_among(how.avoid, worker)) return;
    }
  };
  if (!doubtful.empty()) co_await waiting_.offload(recheck);
  // The client cannot ask for the rest of a reply, so that is worth a wait. A front has other hosts to try.
  if (!how.broken_by || report_.is_from_front || doubtful.empty()) co_return;
  const Seconds patience = std::min<Seconds>(restart_patience, pipeline_.settings->timeouts.worker_gap);
  for (const Stopwatch watch;
       std::ranges::none_of(doubtful, &Worker::takes_turns) && Seconds(watch.seconds()) < patience;)
    co_await waiting_.pause(restart_poll);
  co_await waiting_.offload(recheck);
}

Task<> Turn::answer_without_slot() {
  const Route route = relay_.form.route;
  const workers::Conversation& conversation = *intake_.conversation();
  if (route.job == Job::count && is_describable(model(), conversation)) intake_.reserve_to_render();
  std::string body;
  const auto job = [&] {
    if (route.job != Job::count)
      return static_cast<void>(body = pass_through(model(), *conversation.request, waiting_.cancelled()));
    json::Object count;
    if (!route.is_anthropic()) count.text("object", "response.input_tokens");
    body = count.number("input_tokens", count_tokens(model(), conversation, waiting_.cancelled())).str();
  };
  running_.enter(TurnPhase::running, steady_now());
  co_await waiting_.offload(job);
  let_go();
  client_.respond({.body = std::move(body), .fields = headers(std::nullopt)});
}

// Adds all that the router needs to an estimated prompt.
Task<> Turn::plan(const Try& how, workers::Submission& submission) {
  const config::Config& config = *pipeline_.settings;
  submission.renders_plainly = !how.splices;
  submission.route.max_hold = std::min(config.timeouts.hold, config.timeouts.queue / 2);
  const workers::Conversation& conversation = *submission.conversation;
  const std::optional<router::History>& history = conversation.history;
  if (!charge_.is_estimated()) {
    if (history) note_history(report_, *history, submission.route);
    const bool is_unknown = conversation.request->transcript && !history;  // only its host can tell
    charge_.charge_estimate(is_unknown ? 0 : submission.route.length(), relay_);
    if (charge_.has_limit() && relay_.form.route.generates()) {
      const Stopwatch watch;
      co_await charge_.set_aside_reply(intake_.parsed().request.body, waiting_, relay_, config);
      report_.queue_s += watch.seconds();
    }
  }
  const auto is_of_interest = config.excerpts.enabled ? router::is_change : router::is_edit;
  if (how.attempts == 0 && history && history->departure() && is_of_interest(history->departure()->reason)) {
    const auto job = [&] {
      note_departure(report_, conversation, pipeline_.recent, pipeline_.hasher, model().config().drift,
                     config.excerpts);
    };
    co_await waiting_.offload(job);
  }
  if (is_describable(model(), conversation)) co_await intake_.describe(submission);
  if (const std::shared_ptr<const workers::Engine> home = engine_to_locate(model(), submission)) {
    const auto job = [&] { home->locate(submission, waiting_.cancelled()); };
    co_await waiting_.offload(job);
  }
  relay_.expect_prompt(submission.route.counted_length());
  if (home_) std::tie(submission.route.home, submission.front_keys) = std::pair(home_->home(), home_->front_keys());
  if (relay_.form.purpose == Purpose::warm_up) {
    spread_warm_up(pipeline_.hasher, intake_.parsed().request, submission.route);
  } else if (relay_.form.route.dialect == Dialect::responses) {
    share_first_system(intake_.parsed().request, submission.route);
    follow_warm_up(pipeline_.parser, model(), intake_.parsed().request, submission.route);
  }
}

// A conversation that has to leave its host is fetched before its turn goes on. That can change the lease.
Task<> Turn::fetch_from_home(workers::Submission& submission, router::SharedLease& granted) {
  const HomeSearch& search = home_.value();
  const SharedWorker from = search.home_worker();
  if (!from) co_return;
  report_.moved_from = pipeline_.mover.origin_of(search.keys_at_home().request);
  const SharedWorker to = model().worker_at(granted->grant.worker);
  if (!to || to == from || !Mover::can_give(*from)) co_return;

  const auto is_usable = [&](const Worker& worker) {
    return worker.takes_turns() && std::ranges::count(submission.route.avoid, worker.index()) == 0;
  };
  Mover::Moved moved;
  const auto job = [&] {
    moved = pipeline_.mover.fetch(model(), search, to, is_usable(*from), report_.tenant, waiting_.cancelled());
  };
  granted->untouched = true;
  co_await waiting_.offload(job);
  report_.moved_from = moved.from;
  if (!moved.to || moved.to == to || !is_usable(*moved.to)) co_return;
  // It was on its way to another host already.
  granted.reset();
  submission.route.only = moved.to->index();
  granted = co_await waiting_.lease(*model().scheduler, submission.route, *pipeline_.settings);
}

// Begins an attempt, unless no worker is left.
Task<> Turn::lease_and_prepare(const Try& how) {
  running_.wait_for(model().name(), TurnPhase::queued, steady_now());
  workers::Submission submission = estimate_submission(intake_.conversation(), how.avoid);
  if (relay_.is_resumed() && submission.conversation->request->transcript) {
    submission.begun = std::make_shared<const Reply>(relay_.reply());
    submission.route.may_split = false;
  }
  report_.attempts = how.attempts + 1;
  co_await plan(how, submission);
  if (remote_) co_await remote_->find_state(submission);
  if (how.attempts == 0) report_.overhead_s = watch_.seconds() - report_.queue_s;
  const Stopwatch queued;
  const auto read_ahead = [&] {
    prefetch_for(model(), submission);
    if (const router::SharedSnapshot likely = model().scheduler->likely_restore(submission.route))
      read_ahead_ = pipeline_.snapshots.read_ahead(*likely);
  };
  const config::Duration limit = patience().value_or(config::Duration::max());
  router::SharedLease granted;
  {
    const ScopeExit count([&] { report_.queue_s += queued.seconds(); });
    granted = co_await waiting_.lease(*model().scheduler, submission.route, *pipeline_.settings, read_ahead, limit);
    if (granted && home_) co_await fetch_from_home(submission, granted);
  }
  if (how.attempts == 0) charge_.require_tokens(relay_);
  const SharedWorker worker = granted ? model().worker_at(granted->grant.worker) : nullptr;
  if (!worker) co_return;

  submission.home_is_lost = has_lost_home(model(), *submission.conversation);
  if (const SharedWorker other = granted->prefill ? model().worker_at(granted->prefill->grant.worker) : nullptr)
    submission.prefiller = other->engine();
  Attempt& attempt = attempt_.emplace(worker, worker->engine());
  ++worker->attempts;
  report_.worker = worker->name();
  running_.begin_attempt(report_.worker, submission.route.counted_length());
  report_.granted_s = watch_.seconds();
  report_.prepare_s = 0;
  if (home_) home_->note(*attempt.engine);
  if (relay_.form.purpose == Purpose::warm_up)
    note_warm_up(pipeline_.parser, model(), intake_.parsed().request, *worker);
  const Channel to_client = channel(how);
  co_await attempt.open(std::move(granted), std::move(submission), to_client);
  read_ahead_.reset();
}

Channel Turn::channel(const Try& how) {
  const config::Config& config = *pipeline_.settings;
  // A conversation that no engine can prefill ahead cannot be handed over, unless a front asks for it.
  const bool can_move = model().abilities().preparation >= workers::Preparation::described || report_.is_from_front ||
                        prefetches(model());
  return {client_,
          waiting_,
          relay_,
          report_,
          running_,
          config.timeouts,
          config.excerpts.enabled || remote_ || (config.handover.enabled && can_move),
          how.attempts < config.limits.retries,
          std::bind_front(&Turn::can_move, this)};
}

// A reply leaves a worker that still serves it only if the engines are sure to go on from its text. A host cannot tell.
Task<bool> Turn::can_move() {
  constexpr Seconds look_interval{5};
  if (steady_now() < next_look_ || !is_describable(model(), *intake_.conversation())) co_return false;
  next_look_ = steady_now() + look_interval;
  workers::Submission trial = estimate_submission(intake_.conversation(), {attempt_->worker->index()});
  trial.begun = std::make_shared<const Reply>(relay_.reply());
  try {
    co_await intake_.describe(trial);
  } catch (const Error&) {
    co_return false;
  }
  co_return trial.composition&& trial.composition->resumption.has_text;
}

void Turn::first_output() {
  if (!report_.first_token_s) report_.first_token_s = watch_.seconds();
  running_.enter(TurnPhase::decoding, steady_now());
  relay_.prospect = prospect();
  const bool is_let_go = attempt_->first_output();
  if (relay_.form.purpose == Purpose::summary) return;  // which may have to be asked for again
  if (!is_let_go || (relay_.prospect.can_resume && bodies_ != nullptr && bodies_->has_room())) return;
  relay_.prospect = {};
  intake_.release_texts(relay_.form.size_bytes);
}

Relay::Prospect Turn::prospect() const {
  const workers::Request& request = *intake_.conversation()->request;
  if (!request.streams || !request.transcript || request.wants_several || !attempt_->session()->resumes_replies() ||
      report_.attempts > pipeline_.settings->limits.retries)
    return {};
  return {true, can_go_on_from_text(*request.transcript)};
}

void Turn::note_progress(std::optional<std::size_t> cached) {
  if (attempt_ && attempt_->session() != nullptr) note_outcome(report_, attempt_->session()->outcome(cached));
}

http::Fields Turn::headers(std::optional<std::size_t> cached) {
  note_progress(cached);
  http::Fields fields =
      response_fields(report_, relay_.form.route, !attempt_ || attempt_->session() != nullptr, relay_.prompt_tokens());
  if (relay_.form.begun && relay_.is_resumed()) fields.add(workers::resumed_header, "true");
  return fields;
}

}  // namespace warmline::proxy
