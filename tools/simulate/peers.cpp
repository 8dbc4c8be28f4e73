#include "tools/simulate/peers.hpp"

#include <numeric>

#include <fmt/format.h>

#include "tools/simulate/simulated_worker.hpp"

namespace warmline::router::sim {
namespace {

template <typename Score>
const Candidate& lowest(const Arrival& arrival, Score score) {
  return *std::ranges::min_element(arrival.candidates, {}, score);
}

const Candidate& next_in_turn(const Arrival& arrival) { return arrival.candidates.front(); }
const Candidate& least_loaded(const Arrival& arrival) { return lowest(arrival, &Candidate::requests); }

// Rendezvous hashing. With a bound, it passes over a worker that has that multiple of the mean load.
Tuning hashing(bool by_prefix, double bound) {
  const auto pick = [=](const Arrival& arrival) -> const Candidate& {
    const std::vector<std::int64_t>& blocks = arrival.request.blocks;
    const auto key =
        by_prefix && blocks.size() > 1 ? static_cast<std::size_t>(blocks[1]) : arrival.request.conversation;
    double load = 1;
    for (const Candidate& candidate : arrival.candidates) load += static_cast<double>(candidate.requests);
    const double limit = std::ceil(bound * load / static_cast<double>(arrival.candidates.size()));
    return lowest(arrival, [&](const Candidate& candidate) {
      const bool full = bound > 0 && static_cast<double>(candidate.requests) >= limit;
      return std::pair(full, scramble(scramble(key + scramble(arrival.seed)) + candidate.worker));
    });
  };
  const std::string name = by_prefix ? "first two blocks" : "conversation";
  return {bound > 0 ? fmt::format("{}, load bound {}", name, bound) : name, pick};
}

// SGLang's and SMG's cache_aware: the best match if it is good enough and loads are balanced, else the least loaded.
Tuning thresholds(double match, std::size_t gap) {
  constexpr double ratio = 1.5;
  const auto pick = [=](const Arrival& arrival) -> const Candidate& {
    const auto [least, most] = std::ranges::minmax(arrival.candidates, {}, &Candidate::requests);
    const bool unbalanced = most.requests - least.requests > gap &&
                            static_cast<double>(most.requests) > ratio * static_cast<double>(least.requests);
    const Candidate& best = lowest(arrival, [](const Candidate& c) { return std::pair(c.new_tokens, c.requests); });
    const double matched = 1 - static_cast<double>(best.new_tokens) / static_cast<double>(arrival.request.input);
    return !unbalanced && matched > match ? best : least_loaded(arrival);
  };
  return {fmt::format("match {}, gap {}", match, gap), pick};
}

double prefill_tokens(const Candidate& candidate, bool pending) {
  return static_cast<double>(candidate.new_tokens + (pending ? candidate.pending_tokens : 0));
}

// Dynamo's KV router: weighted blocks to prefill, plus the blocks of active requests.
Tuning block_cost(double weight, bool pending) {
  const auto pick = [=](const Arrival& arrival) -> const Candidate& {
    return lowest(arrival, [&](const Candidate& candidate) {
      return weight * prefill_tokens(candidate, pending) + static_cast<double>(candidate.active_tokens);
    });
  };
  return {fmt::format("weight {}{}", weight, pending ? ", with pending prefill" : ""), pick};
}

// LMetric: tokens to prefill times batch size.
Tuning product(bool pending) {
  const auto pick = [=](const Arrival& arrival) -> const Candidate& {
    return lowest(arrival, [&](const Candidate& candidate) {
      return prefill_tokens(candidate, pending) * static_cast<double>(candidate.requests + 1);
    });
  };
  return {pending ? "with pending prefill" : "new tokens only", pick};
}

}  // namespace

Peer yardstick() { return {"conversation-hash", false, {hashing(false, 0)}}; }

std::vector<Peer> peers() {
  Peer hash{"conversation-hash", false};
  Peer sglang{"sglang-thresholds", true};
  Peer dynamo{"dynamo-block-cost", true};
  Peer lmetric{"tokens-times-batch", true};
  for (const bool variant : {false, true}) {
    for (const double bound : {0.0, 1.25, 1.5, 2.0}) hash.tunings.push_back(hashing(variant, bound));
    for (const double weight : {0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 64.0})
      dynamo.tunings.push_back(block_cost(weight, variant));
    lmetric.tunings.push_back(product(variant));
  }
  for (const double match : {0.1, 0.3, 0.5, 0.8}) {
    for (const std::size_t gap : {2U, 4U, 8U, 64U}) sglang.tunings.push_back(thresholds(match, gap));
  }
  return {{"round-robin", false, {{"", next_in_turn}}},
          {"least-loaded", false, {{"", least_loaded}}},
          hash,
          sglang,
          dynamo,
          lmetric};
}

Result run_peer(const Trace& trace, const Setup& setup, const Peer& peer, const Tuning& tuning) {
  Replay replay(trace, setup);
  std::vector<std::unique_ptr<SimulatedWorker>> workers;
  std::vector<Candidate> loads;
  for (std::size_t index = 0; index < setup.fleet.workers; ++index) {
    workers.push_back(make_worker(replay, index));
    loads.push_back({.worker = index});
  }
  std::vector<std::size_t> turns(workers.size());
  std::iota(turns.begin(), turns.end(), 0);
  std::vector<Candidate> candidates;

  Result result = replay.run([&](RequestId id) {
    const std::size_t input = trace[id].input;
    candidates.clear();
    for (const std::size_t index : turns) {
      if (!replay.hardware.engines[index].fits(trace[id])) continue;
      candidates.emplace_back(loads[index]).new_tokens = input - (peer.cache_aware ? workers[index]->overlap(id) : 0);
    }
    if (candidates.empty()) return replay.finish(id, false);
    const Arrival arrival{trace[id], setup.seed, candidates};
    const Candidate chosen = tuning.pick(arrival);
    std::erase(turns, chosen.worker);
    turns.push_back(chosen.worker);

    Candidate& load = loads[chosen.worker];
    ++load.requests;
    load.active_tokens += input;
    load.pending_tokens += chosen.new_tokens;
    const auto first_token = [&replay, &load, id, fresh = chosen.new_tokens](std::size_t cached) {
      load.pending_tokens -= fresh;
      replay.first_token(id, cached);
    };
    const auto done = [&replay, &load, id, input] {
      --load.requests;
      load.active_tokens -= input;
      replay.finish(id);
    };
    workers[chosen.worker]->submit({id, first_token, done});
  });
  result.tuning = tuning.name;
  return result;
}

}  // namespace warmline::router::sim
