#pragma once

#include "tools/simulate/hardware.hpp"

namespace warmline::router::sim {

// One run of a trace: it plays the clients, and keeps the score.
class Replay {
 public:
  Replay(const Trace& played, const Setup& given);

  // Hands each request to `arrive` when it is due. Throws std::logic_error unless each ends exactly once.
  Result run(std::function<void(RequestId)> arrive);

  void first_token(RequestId id, std::size_t cached);
  void finish(RequestId id, bool served = true);
  // A slot has become busy or free, or a batching engine has begun or ended a prefill.
  void occupy(int change);

  const Trace& trace;
  const Setup& setup;
  Clock clock;
  Hardware hardware;

 private:
  struct Timing {
    Seconds arrived{};
    Seconds first_token{};
    std::optional<Seconds> ended;
    std::size_t cached = 0;
    bool served = false;
  };

  void schedule(RequestId id, Seconds delay);
  [[nodiscard]] Result score() const;

  std::function<void(RequestId)> arrive_;
  std::vector<Timing> outcomes_;
  std::size_t arrivals_ = 0;
  int occupied_ = 0;
  Seconds counted_until_{};
  Seconds slot_time_{};
};

// Spreads consecutive numbers over 64 bits.
inline std::uint64_t scramble(std::uint64_t value) {
  for (int round = 0; round < 3; ++round) value = ((value ^ (value >> 31U)) + 1) * 0x9e3779b97f4a7c15ULL;
  return value ^ (value >> 32U);
}

// Replays the trace through the production router. Throws std::logic_error if a slot is leased twice, a request is
// lost, or a load count or a pin is leaked.
Result run_warmline(const Trace& trace, const Setup& setup);

}  // namespace warmline::router::sim
