// One worker's part of a model's loop: its health checks, its ejection, and its way out. No I/O.
#pragma once

#include <optional>

#include "base/time.hpp"
#include "config/config.hpp"
#include "proxy/models/effect.hpp"

namespace warmline::proxy {

enum class Membership : std::uint8_t {
  member,
  draining,  // it gets no new turns, and saves its frontiers
  leaving,   // the same, and it is removed after that
  removed,
};

// What others may know of a worker's life. It is small enough to be read without a lock.
struct alignas(8) WorkerStatus {
  Membership membership = Membership::member;
  bool is_checked = false;       // at least once, whatever came of it
  bool is_restarting = false;    // a new process answers, and is being probed
  bool is_asleep = false;        // its server answers, but has not loaded the model
  bool owes_handover = false;    // it is draining, and its conversations have yet to be seen to
  bool has_failures = false;     // of requests, since its last answer
  bool recalls_replies = false;  // its drain has outlasted its time, so the replies that can go on elsewhere leave

  [[nodiscard]] bool is_newcomer() const { return membership == Membership::member && !is_checked; }
};

// How a check or a probe ended.
struct Checkup {
  enum class Finding : std::uint8_t {
    serving,
    probed,       // a new engine has been put into service
    unavailable,  // it answers, but takes no requests
    stalled,      // it answers, but gets nowhere with its requests
    replaced,     // another process answers
    outdated,     // it can do more than it was found to
    asleep,
    absent,   // nothing listens there
    failing,  // it answers wrongly or not in time, as a busy engine may
    unknown,  // warmline itself could not ask
  };

  Finding finding = Finding::serving;
  std::string cause;
};

// What is true of a worker at one moment.
struct WorkerFacts {
  bool is_up = false;
  bool has_engine = false;
  bool shows_restarts = false;
  bool may_sleep = false;          // its server loads and unloads the model by itself
  bool is_starting = false;        // it is launched, and its process does not answer yet
  bool cannot_start = false;       // that has failed a few times
  bool has_substitute = false;     // another worker takes turns
  bool expects_newcomer = false;   // an attached worker has joined, and its first probe has yet to end
  bool is_drained = false;         // it has nothing left to serve or to save
  bool announces_leaving = false;  // it is a host that is shutting down
  bool can_give = false;           // its conversations can be moved to another host
  bool awaits_idle_work = false;   // which prefills its conversations elsewhere
};

class WorkerLife {
 public:
  WorkerLife(std::size_t index, bool is_launched) : index_(index), is_launched_(is_launched) {}

  // Events. Each takes effect in the next step.
  void set_membership(Membership membership, bool hands_over);
  // Asks for a check that begins after now. Returns a number for `has_answered`.
  std::uint64_t want_check() { return ++checks_wanted_; }
  void checked(Checkup checkup) { checkup_ = std::move(checkup); }
  void request_failed(std::string_view error_code);
  void request_answered() { request_failures_ = ejection_doublings_ = 0; }
  void handed_over() { handover_ = Handover::ended; }
  // Its engine is being stopped, so that it is checked no more.
  void dismiss() { is_dismissed_ = true; }

  // While `is_awaited`, requests wait for it to come up.
  void step(const WorkerFacts& facts, const config::Config& config, bool is_awaited, Seconds now, Effects& effects);

  [[nodiscard]] WorkerStatus status() const;
  [[nodiscard]] bool has_answered(std::uint64_t wish) const { return checks_answered_ >= wish; }
  [[nodiscard]] bool is_launched() const { return is_launched_; }
  [[nodiscard]] std::uint64_t restarts() const { return restarts_; }
  [[nodiscard]] std::uint64_t ejections() const { return ejections_; }

 private:
  enum class Handover : std::uint8_t { none, under_way, ended };
  struct Step;

  void judge(Checkup checkup, Step& step);
  void judge_answer(Checkup::Finding finding, Step& step);
  void judge_failure(const Checkup& checkup, Step& step);
  void eject_if_due(Step& step);
  void hand_over_if_due(Step& step, bool is_overdue);
  void recover_if_due(Step& step);
  void check_if_due(Step& step);
  void answer_checks(Step& step);

  std::size_t index_;
  bool is_launched_;
  WorkerStatus status_;
  bool is_dismissed_ = false;

  std::optional<Effect::Kind> asking_;  // the check or probe under way
  std::optional<Checkup> checkup_;
  std::optional<Seconds> last_check_;
  std::uint64_t checks_wanted_ = 0;
  std::uint64_t checks_begun_ = 0;
  std::uint64_t checks_answered_ = 0;
  bool counts_as_restart_ = false;  // the probe under way
  int check_failures_ = 0;          // in a row
  std::uint64_t restarts_ = 0;

  std::size_t request_failures_ = 0;  // in a row
  std::string fresh_error_;           // of a request, since the last step
  std::size_t ejection_doublings_ = 0;
  Seconds ejected_until_{};
  std::uint64_t ejections_ = 0;

  Handover handover_ = Handover::none;
  bool has_heeded_leaving_ = false;
  bool owes_welcome_ = false;
  std::optional<Seconds> draining_since_;
  bool was_serving_ = false;
  bool owes_recovery_ = false;  // it was lost without notice, and its conversations have no new home yet
};

}  // namespace warmline::proxy
