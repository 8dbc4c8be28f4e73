#include "proxy/turn/turn.hpp"

#include "config/text.hpp"
#include "proxy/clock.hpp"
#include "proxy/cluster/placing.hpp"
#include "proxy/cluster/shared_responses.hpp"
#include "proxy/cluster/tiers.hpp"
#include "proxy/report/log.hpp"
#include "proxy/turn/attempt.hpp"
#include "proxy/turn/failover.hpp"
#include "proxy/turn/paging.hpp"
#include "proxy/turn/relay.hpp"
#include "proxy/turn/waiting.hpp"
#include "transcript/json/writer.hpp"
#include "workers/random_hex.hpp"

namespace warmline::proxy {
namespace {

using http::Task;

class Turn {
 public:
  Turn(Core& core, http::Exchange& client, Route route, Tenant::Pass pass)
      : core_(core),
        client_(client),
        pass_(std::move(pass)),
        request_(std::make_shared<Request>()),
        waiting_(core, client),
        failover_(core, *request_),
        relay_(
            client, *request_, [this](std::optional<std::size_t> cached) { return headers(cached); },
            [this] {
              report_.first_token_s = watch_.seconds();
              attempt_->first_output();
            }) {
    ++core_.open_turns;
    request_->route = route;
    request_->id = new_request_id();
    request_->tenant = pass_.tenant().name();
    request_->user_agent = client.head().field("user-agent");
    report_ = {.id = request_->id, .time = unix_now(), .route = info(route).name, .tenant = request_->tenant};
  }

  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

  ~Turn() {
    report_.total_s = watch_.seconds();
    core_.journal.add(std::move(report_));
    attempt_.reset();
    --core_.open_turns;
  }

  Task<> run() {
    try {
      co_await serve();
    } catch (const Error& error) {
      fail(error);
    } catch (const std::exception& error) {
      log::error("request {} failed unexpectedly: {}", request_->id, error.what());
      fail(Error(500, "internal_error", "warmline failed on this request; its log has the cause"));
    }
  }

 private:
  Task<> serve() {
    co_await read();
    parse();
    key();
    co_await place();
    if (request_->route == Route::count_tokens) co_return co_await count();
    co_await page();
    while (!answered_) {
      try {
        co_await plan();
        co_await prepare();
        co_await forward_and_relay();
      } catch (const Error& error) {
        if (!may_retry(error)) throw;
      }
    }
    record_and_settle();
    co_await finish();
  }

  Task<> read() {
    if (core_.draining) throw Error(503, "draining", "warmline is shutting down");
    http::Body body = co_await client_.read_body();
    request_->body = std::move(body.bytes);
    request_->share = std::move(body.share);
    watch_ = {};
    if (!client_.head().field(front_header).empty()) {
      adopt_from_front(core_, client_.head(), *request_);
      report_.id = request_->id;
      report_.tenant = request_->tenant;
    }
    if (!core_.cluster.responses || request_->route != Route::responses) co_return;
    request_->shared = &shared_.emplace(core_, request_->tenant);
    co_await shared_->fetch_for(request_->body);
  }

  void parse() {
    request_->parse(core_);
    // A body of many small values takes far more memory once it is parsed.
    request_->share.grow_to(request_->size_bytes());
    report_.model = request_->model->config.name;
    if (request_->streams) client_.on_silence(core_.live->timeouts.stream_silence, [this] { relay_.keep_alive(); });
  }

  void key() {
    request_->key(core_);
    if (request_->transcript) report_.messages = request_->transcript->messages().size();
    failover_.admit();
  }

  Task<> place() {
    if (Placing::is_needed(core_, *request_)) co_await placing_.emplace(core_, *request_).look_up();
  }

  Task<> page() {
    if (!concerns_paging(core_, *request_)) co_return;
    const std::string choice(client_.head().field(config::lowercase(paging_header)));
    std::string done;
    const auto job = [&] { done = page_request(core_, *request_, choice, waiting_.cancelled()); };
    co_await waiting_.offload(job);
    report_.paging = std::move(done);
  }

  Task<> count() {
    std::size_t tokens = 0;
    const auto job = [&] { tokens = count_tokens(core_, *request_, waiting_.cancelled()); };
    if (request_->history) {
      co_await waiting_.offload(job);
    } else {
      tokens = co_await count_at_host(core_, *request_, client_.head());
    }
    pass_.end();
    client_.respond({.body = json::Object().number("input_tokens", tokens).str(), .fields = headers(std::nullopt)});
  }

  Task<> plan() {
    ++report_.attempts;
    Wanted wanted;
    const auto job = [&] { wanted = make_wish(core_, *request_, failover_.avoid(), waiting_.cancelled()); };
    if (needs_engine(*request_)) {
      co_await waiting_.offload(job);
    } else {
      job();
    }
    if (placing_) placing_->choose(wanted.wish);
    if (report_.attempts == 1) report_.overhead_s = watch_.seconds();
    const Stopwatch queued;
    SharedLease lease = co_await waiting_.lease(wanted.wish);
    // The chosen worker has gone down since.
    if (!lease && std::exchange(wanted.wish.only, std::nullopt)) lease = co_await waiting_.lease(wanted.wish);
    report_.queue_s += queued.seconds();
    if (!lease) throw failover_.exhausted();
    if (placing_) placing_->note(core_.fleet.backend(lease->grant.worker), lease->grant);
    attempt_.emplace(core_, request_, std::move(wanted), std::move(lease));
    if (!attempt_->is_current())
      throw Error(503, "worker_changed", "the worker's model changed while the request waited");
  }

  Task<> prepare() {
    if (!attempt_->needs_preparing()) co_return;
    const Stopwatch preparing;
    const auto job = [&] { attempt_->prepare(waiting_.cancelled()); };
    co_await waiting_.offload(job);
    report_.prepare_s += preparing.seconds();
  }

  Task<> forward_and_relay() {
    const Backend& backend = attempt_->backend();
    const Rope body = attempt_->start(failover_.without_output_limit());
    const std::string_view path = info(is_conversation(request_->route) ? Route::chat : request_->route).path;
    http::WorkerCall call(client_.executor(), backend.config.url, backend.tls, core_.live->timeouts, backend.stalls);
    const Waiting::Watch watch = waiting_.watch(call);
    const bool to_host = attempt_->is_on_host();
    const http::Fields host_fields = to_host ? fields_for_host(backend, *request_, client_.head()) : http::Fields();
    const http::Fields& fields = to_host ? host_fields : backend.credentials;
    try {
      co_await call.post(path, fields, body);
    } catch (const Error&) {
      if (client_.gone()) attempt_->accepted();  // it will be sent again, and should find its prefill
      throw;
    }
    if (to_host) attempt_->hear(hear_host(call.head(), placing_ ? placing_->loss() : std::nullopt));
    if (const int status = call.head().status; status != 200) {
      attempt_->refused(status);
      const Error refusal = co_await relay_.receive_error(call);
      throw to_host ? host_error(call.head(), refusal) : Error(refusal);
    }
    attempt_->accepted();
    co_await relay_.receive(call, attempt_->streams());
    answered_ = true;
  }

  void record_and_settle() {
    failover_.answered(attempt_->backend());
    attempt_->finish(relay_.reply(), report_);
  }

  Task<> finish() {
    relay_.seal();
    if (request_->stores_response) co_await waiting_.until_written();
    // The next turn may reach another replica at once.
    if (shared_) co_await shared_->flush(attempt_->backend().place);
    pass_.end();
    relay_.finish();
  }

  bool may_retry(const Error& error) {
    if (!attempt_ || client_.gone() || !failover_.allows_retry(error, *attempt_, report_, relay_.committed()))
      return false;
    attempt_->describe(report_, std::nullopt);
    attempt_.reset();
    report_.first_token_s.reset();
    return true;
  }

  void fail(const Error& error) {
    const Error cause = client_.gone() ? client_gone() : error;
    report_.status = cause.status();
    report_.error = cause.code();
    if (attempt_) attempt_->describe(report_, relay_.reply().usage.cached);
    if (attempt_ && report_.first_token_s) attempt_->cut_off();
    pass_.end();
    relay_.fail(error);
  }

  http::Fields headers(std::optional<std::size_t> cached) {
    if (attempt_ && !answered_) attempt_->describe(report_, cached);
    http::Fields fields;
    fields.add("X-Request-Id", request_->id);
    if (is_anthropic(request_->route)) fields.add(anthropic_request_id, request_->id);
    if (!report_.paging.empty()) fields.add(paging_header, report_.paging);
    if (request_->from_front) tell_front(report_, fields);
    if (report_.worker.empty()) return fields;
    fields.add("X-Warmline-Worker", report_.worker).add("X-Warmline-Cache", name(report_.source));
    if (attempt_ && attempt_->told() && !attempt_->told()->engine.empty())
      fields.add("X-Warmline-Engine", attempt_->told()->engine);
    if (const auto& miss = report_.miss) {
      fields.add("X-Warmline-Miss", name(miss->reason)).add("X-Warmline-Miss-Message", std::to_string(miss->message));
    }
    return fields;
  }

  Core& core_;
  http::Exchange& client_;
  Tenant::Pass pass_;  // ended before the last bytes go out, since the client may answer them at once
  std::shared_ptr<Request> request_;
  Waiting waiting_;
  Failover failover_;
  Relay relay_;
  TurnReport report_;
  Stopwatch watch_;

  std::optional<SharedResponses> shared_;
  std::optional<Placing> placing_;
  std::optional<Attempt> attempt_;
  bool answered_ = false;
};

}  // namespace

Task<> serve_turn(Core& core, http::Exchange& client, Route route, Tenant::Pass pass) {
  Turn turn(core, client, route, std::move(pass));
  co_await turn.run();
}

std::string new_request_id() { return workers::random_hex(12); }

}  // namespace warmline::proxy
