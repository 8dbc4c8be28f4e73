// The order of a parsed request's steps, in one loop of attempts.
#pragma once

#include "proxy/turn/attempt.hpp"
#include "proxy/turn/failover.hpp"
#include "proxy/turn/intake.hpp"
#include "proxy/turn/model_choice.hpp"
#include "proxy/turn/pipeline.hpp"
#include "proxy/turn/remote_search.hpp"
#include "proxy/turn/token_charge.hpp"

namespace warmline::proxy {

class Turn {
 public:
  // What a request has from its arrival on. All of it outlives the turn.
  struct Arrival {
    const Pipeline& pipeline;
    http::Exchange& client;
    Tenant::Pass& pass;
    Waiting& waiting;
    TurnReport& report;
    const Stopwatch& watch;                // since its body was read
    const http::Budget* bodies = nullptr;  // that its body counts against
  };

  Turn(const Arrival& arrival, Intake& intake, ReplyForm form);
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { report_.gaps = relay_.gaps(); }

  // Answers the client, whatever happens.
  http::Task<> run();

 private:
  http::Task<Try> attempt_until_answered();
  // In turn_summary.cpp.
  http::Task<Try> attempt_until_summarized();
  // In turn_warm_up.cpp. False if the warm-up has to be served as a turn of one token.
  http::Task<bool> warm_up(const Try& how);
  http::Task<Usage> prefill_sure_start(const Try& how);
  // The steps of one attempt.
  http::Task<> make_change(Try& how);
  http::Task<> load();
  http::Task<> key_and_page(const Try& how);
  http::Task<> find_home();
  http::Task<> await_worker(Try& how);
  http::Task<> answer_without_slot();
  http::Task<> plan(const Try& how, workers::Submission& submission);
  http::Task<> fetch_from_home(workers::Submission& submission, router::SharedLease& granted);
  http::Task<> lease_and_prepare(const Try& how);
  [[nodiscard]] SharedModel fallback() const;
  [[nodiscard]] std::optional<config::Duration> patience() const;
  [[nodiscard]] Channel channel(const Try& how);
  http::Task<bool> can_move();
  // After it, in turn_ending.cpp.
  http::Task<Failure> diagnose(Error error);
  http::Task<> finish(const Try& how);
  http::Task<> deliver(std::uint64_t place);
  void fail(const std::exception& thrown);
  void count_resumption(std::string_view outcome) const;
  void let_go();

  void first_output();
  [[nodiscard]] Relay::Prospect prospect() const;
  void note_progress(std::optional<std::size_t> cached);
  [[nodiscard]] http::Fields headers(std::optional<std::size_t> cached);
  [[nodiscard]] ModelRuntime& model() const { return *choice_.model(); }

  const Pipeline& pipeline_;
  http::Exchange& client_;
  Tenant::Pass& pass_;
  Waiting& waiting_;
  TurnReport& report_;
  const Stopwatch& watch_;
  const http::Budget* bodies_;
  Intake& intake_;
  TokenCharge charge_{pass_, report_};
  ModelChoice choice_;
  RunningTurn running_;
  Relay relay_;
  Seconds next_look_{};  // for a worker that could take over a reply
  Standing standing_ = Standing::clear;
  std::optional<HomeSearch> home_;                    // only where homes are needed
  std::optional<RemoteSearch> remote_;                // only with a remote tier
  workers::SnapshotManager::SharedFetch read_ahead_;  // until a slot is prepared
  std::optional<Attempt> attempt_;                    // from the grant of a worker until that has failed or answered
};

}  // namespace warmline::proxy
