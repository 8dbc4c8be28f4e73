#pragma once

#include <deque>
#include <map>

#include "tools/simulate/clock.hpp"
#include "tools/simulate/setup.hpp"
#include "tools/simulate/trace.hpp"

// The simulated machines, which are the same for every policy.
namespace warmline::router::sim {

// The KV of one request, or of the start of its prompt.
struct State {
  RequestId request = 0;
  std::size_t tokens = 0;  // 0: nothing
  auto operator<=>(const State&) const = default;
};

// Snapshot files. When space runs out, those that a later file extends go first, then the least recently used.
class Disk {
 public:
  Disk(const Trace& trace, std::size_t capacity_tokens) : trace_(trace), capacity_(capacity_tokens), prompts_(trace) {}

  [[nodiscard]] bool can_hold(State file) const { return file.tokens <= capacity_; }
  // Returns the files that made room.
  std::vector<State> add(State file);
  // Whether the file is there.
  bool read(State file);
  void remove(State file);
  // Among the files that hold a whole prompt.
  [[nodiscard]] PromptSet::Closest closest(RequestId id) const { return prompts_.closest(id); }

 private:
  using Rank = std::pair<bool, std::uint64_t>;
  void rank(State file, bool current);
  [[nodiscard]] bool is_whole(State file) const { return file.tokens >= trace_[file.request].input; }

  const Trace& trace_;
  std::size_t capacity_;
  std::size_t used_ = 0;
  std::uint64_t uses_ = 0;
  PromptSet prompts_;
  std::map<State, Rank> files_;
  std::map<Rank, State> ranked_;
};

// One worker. It saves, restores and prefills one piece at a time, in the order given, and its replies stall meanwhile.
class SimulatedEngine {
 public:
  SimulatedEngine(const FleetSpec& spec, std::size_t index, Clock& clock, Disk& disk);

  [[nodiscard]] Seconds prefill_time(std::size_t from, std::size_t to) const;
  [[nodiscard]] Seconds file_time(std::size_t tokens) const { return file_token_ * static_cast<double>(tokens); }
  [[nodiscard]] bool fits(const TraceEntry& request) const { return context_ == 0 || request.input < context_; }
  [[nodiscard]] std::size_t context() const { return context_; }
  [[nodiscard]] Disk& disk() const { return disk_; }
  [[nodiscard]] std::size_t written_tokens() const { return written_; }

  // These return when the work will end.
  Seconds work(Seconds time);
  Seconds write(std::size_t tokens);
  // Generates a reply once the work given so far is done.
  void decode(std::size_t tokens, Action done);
  void crash();

  std::vector<State> slots;

 private:
  void finish_at(Seconds unstalled, Action done);

  Clock& clock_;
  Disk& disk_;
  Seconds prefill_token_;
  Seconds decode_token_;
  Seconds file_token_;
  double half_speed_at_;
  std::size_t context_;
  Seconds free_at_{};
  Seconds worked_{};
  std::size_t written_ = 0;
};

struct Hardware {
  Hardware(const Trace& trace, const FleetSpec& spec, Clock& clock);

  std::deque<Disk> disks;
  std::deque<SimulatedEngine> engines;
};

// All that a slot holds after serving a request.
inline State answered(const Trace& trace, RequestId id) { return {id, trace[id].input + trace[id].output}; }

// An engine always evaluates a prompt's last token.
inline std::size_t reusable(const Trace& trace, State state, RequestId id) {
  return state.tokens == 0 ? 0 : std::min({trace.shared(state.request, id), state.tokens, trace[id].input - 1});
}

}  // namespace warmline::router::sim
