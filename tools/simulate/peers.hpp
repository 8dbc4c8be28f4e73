#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "tools/simulate/setup.hpp"
#include "tools/simulate/trace.hpp"

// Other routers' policies. Each picks a worker as a request arrives, and knows exactly what every worker has cached.
namespace warmline::router::sim {

// One worker that could take the request. Queued requests count as well as running ones.
struct Candidate {
  std::size_t worker = 0;
  std::size_t requests = 0;
  std::size_t active_tokens = 0;   // of those requests' prompts
  std::size_t pending_tokens = 0;  // that they have yet to prefill
  std::size_t new_tokens = 0;      // that this request would prefill
};

struct Arrival {
  const TraceEntry& request;
  std::uint64_t seed = 0;
  std::span<const Candidate> candidates;  // the least recently chosen first
};

// One policy with one choice of parameters.
struct Tuning {
  std::string name;
  std::function<const Candidate&(const Arrival&)> pick;
};

struct Peer {
  std::string name;
  bool cache_aware = false;  // it reads `new_tokens` or `pending_tokens`
  std::vector<Tuning> tunings;
};

std::vector<Peer> peers();
// Plain conversation hashing, by which load is measured.
Peer yardstick();

Result run_peer(const Trace& trace, const Setup& setup, const Peer& peer, const Tuning& tuning);

}  // namespace warmline::router::sim
