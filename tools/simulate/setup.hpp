#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "router/cost.hpp"

namespace warmline::router::sim {

// Each list is dealt out to the workers in turn.
struct FleetSpec {
  std::size_t workers = 8;
  std::size_t slots = 4;
  std::vector<double> prefill{4000};            // tokens per second
  std::vector<std::size_t> context{0};          // tokens per slot; 0: unlimited
  std::size_t half_speed_at = 0;                // the position at which prefill is half as fast; 0: nowhere
  double decode = 60;                           // tokens per second, for each request
  std::uint64_t kv_bytes = 32'000;              // per token
  std::uint64_t ssd_bytes = 2'000'000'000'000;  // per worker; 0: no snapshots
  std::vector<double> ssd_speed{3e9};           // bytes per second
  bool shared_ssd = false;                      // the workers pool their space in one folder
  bool self_managed = false;                    // the router sees neither slots nor snapshots
  SavePolicy saves;
  // Engines like vLLM, which also manage themselves. Their `slots` are the requests that they run at once.
  bool batching = false;
  std::size_t kv_tokens = 1U << 20U;  // per worker
  std::size_t step_tokens = 2048;     // the most that one step prefills
  double batch_slowdown = 0.02;       // of a step, for each reply after the first

  [[nodiscard]] bool has_own_caches() const { return self_managed || batching; }
};

// Chances per request. They strike warmline's policy only, and are for testing it.
struct Faults {
  double crash = 0;
  double drain = 0;
  double cancel = 0;
  double damaged_file = 0;
  double whole_worker = 0;
};

struct Setup {
  FleetSpec fleet;
  double speed = 1;  // the trace's delays are divided by this
  std::uint64_t seed = 0;
  CostTerms terms;
  Seconds max_hold{120};
  bool by_throughput = false;  // the best tuning of a peer finishes the most turns a minute
  Faults faults;
};

struct Result {
  std::string tuning;
  std::size_t served = 0;
  std::size_t failed = 0;  // too long for every worker, or struck by a fault
  double hit_rate = 0;
  // Both until nine in ten requests have arrived or ended, since the rest is a few conversations with long pauses.
  double busy = 0;  // the share of slot time in use; of a batching engine's time, the share that prefills
  double turns_per_minute = 0;
  Seconds ttft_mean{};
  Seconds ttft_p50{};
  Seconds ttft_p90{};
  Seconds ttft_p99{};
  Seconds ttft_max{};
  Seconds latency_mean{};  // until the last token
  double written_bytes = 0;
};

}  // namespace warmline::router::sim
