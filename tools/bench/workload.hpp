#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "tools/bench/drift.hpp"
#include "transcript/json/writer.hpp"

// The conversations of `warmline bench`. All but the model's replies follows from a Workload.
namespace warmline::bench {

struct Workload {
  std::string model;
  std::string run_id;  // opens the prompt, so that no other run's cache is of use
  std::uint32_t seed = 1;
  std::size_t conversations = 8;
  std::size_t turns = 8;
  std::size_t system_bytes = 0;
  std::size_t message_bytes = 0;  // on average, like think_s
  double think_s = 0;
  std::size_t max_tokens = 256;
  bool tools = true;
  bool drift = true;
};

// A coding agent. It states a task, and answers each reply with tool results or with a pasted file.
class SimulatedAgent {
 public:
  // `workload` must outlive it.
  SimulatedAgent(const Workload& workload, std::size_t number);

  [[nodiscard]] std::string name() const;
  [[nodiscard]] const Drift& drift() const { return drift_; }
  [[nodiscard]] std::size_t turn() const { return turn_; }  // how many replies it has heard
  [[nodiscard]] double think_s() const;                     // the pause before this turn
  [[nodiscard]] std::string request() const;
  void hear(const Reply& reply);

 private:
  struct Said {
    json::Object speaker;
    std::string text;
  };

  enum class Purpose : std::uint8_t { drift, pause, text };
  [[nodiscard]] Dice dice(Purpose purpose) const;

  const Workload& workload_;
  std::uint32_t number_;
  std::uint32_t turn_ = 0;
  Drift drift_;
  json::Array history_;
  std::vector<Said> newest_;
};

// A request with nothing but what all conversations share. Its usage tells how many tokens that is.
std::string shared_request(const Workload& workload);

}  // namespace warmline::bench
