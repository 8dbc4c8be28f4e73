// The turns that are under way, and how far each has got.
#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/time.hpp"

namespace warmline::proxy {

enum class TurnPhase : std::uint8_t {
  queued,
  loading,    // its model
  restoring,  // its slot is saved, restored or cleared
  prefill,
  decoding,
  running,  // on a worker that answers in one piece
};

// A running turn at one moment. A missing count is unknown.
struct TurnProgress {
  std::string id;
  std::string_view route;
  std::string tenant;
  std::string client;
  std::string user_agent;

  std::string model;
  std::string worker;
  TurnPhase phase = TurnPhase::queued;
  Seconds elapsed{};
  Seconds in_phase{};
  std::optional<std::size_t> prompt_tokens;
  std::optional<std::size_t> cached_tokens;
  std::optional<std::size_t> prefilled_tokens;  // so far, after the cached ones
  std::optional<std::size_t> completion_tokens;
  std::optional<double> tokens_per_second;  // of this phase

  [[nodiscard]] std::string json() const;
};

class RunningTurn;

// Times are a steady clock's. Thread-safe.
class RunningTurns {
 public:
  // The oldest first.
  [[nodiscard]] std::vector<TurnProgress> list(Seconds now, std::size_t limit) const;

 private:
  friend class RunningTurn;
  mutable std::mutex mutex_;
  std::list<const RunningTurn*> turns_;
};

// Lists a turn for as long as it lives. Only its start and its end take the list's lock. Thread-safe.
class RunningTurn {
 public:
  RunningTurn(RunningTurns& list, TurnProgress arrival, Seconds now);
  RunningTurn(const RunningTurn&) = delete;
  RunningTurn& operator=(const RunningTurn&) = delete;
  ~RunningTurn();

  // Forgets any earlier attempt. `phase` is queued or loading.
  void wait_for(std::string_view model, TurnPhase phase, Seconds now);
  void begin_attempt(std::string_view worker, std::optional<std::size_t> prompt_tokens);
  void enter(TurnPhase phase, Seconds now);
  // An engine's report on any of the prefills that the attempt takes. `processed` includes `cached`.
  void note_prefill(std::size_t cached, std::size_t processed, std::optional<std::size_t> prompt_tokens, Seconds now);
  // For each piece of output, so it takes no lock.
  void note_output(std::size_t completion_tokens) {
    completion_tokens_.store(completion_tokens, std::memory_order_relaxed);
  }

  [[nodiscard]] TurnProgress progress(Seconds now) const;

 private:
  struct Prefill {
    std::size_t cached = 0;
    std::size_t processed = 0;
    std::size_t timed_tokens = 0;  // between the first report and the last
    Seconds first_report{};
    Seconds last_report{};
  };

  void change_phase(TurnPhase phase, Seconds now);

  RunningTurns& list_;
  std::list<const RunningTurn*>::iterator place_;
  const Seconds start_;
  std::atomic<std::size_t> completion_tokens_ = 0;
  mutable std::mutex mutex_;
  TurnProgress known_;  // but for what is worked out when it is asked for
  Seconds phase_start_;
  std::optional<Prefill> prefill_;
};

}  // namespace warmline::proxy
