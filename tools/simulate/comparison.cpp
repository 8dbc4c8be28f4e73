#include "tools/simulate/comparison.hpp"

#include <stdexcept>

#include "tools/simulate/peers.hpp"
#include "tools/simulate/replay.hpp"

namespace warmline::router::sim {
namespace {

double busy_under_hashing(const Trace& trace, const Setup& setup) {
  const Peer peer = yardstick();
  return run_peer(trace, setup, peer, peer.tunings.front()).busy;
}

}  // namespace

double find_speed(const Trace& trace, Setup setup, double busy) {
  double low = 1e-4;
  double high = 1e4;
  std::pair<double, double> best{2, 1};
  for (int round = 0; round < 14 && best.first > 0.002; ++round) {
    setup.speed = std::sqrt(low * high);
    const double reached = busy_under_hashing(trace, setup);
    best = std::min(best, {std::abs(reached - busy), setup.speed});
    (reached < busy ? low : high) = setup.speed;
  }
  return best.second;
}

Comparison compare(const Trace& trace, const Setup& setup, const std::vector<std::string>& names) {
  const std::vector<Peer> all = peers();
  for (const std::string& name : names) {
    if (name == "warmline" || std::ranges::find(all, name, &Peer::name) != all.end()) continue;
    std::string message = "unknown policy \"" + name + "\"; choose from warmline";
    for (const Peer& peer : all) message.append(", ").append(peer.name);
    throw std::runtime_error(message);
  }
  const auto wanted = [&](std::string_view name) {
    return names.empty() || std::ranges::find(names, name) != names.end();
  };
  Comparison out{setup, trace.size(), trace.conversations(), trace.ceiling(), busy_under_hashing(trace, setup)};
  for (const Peer& peer : all) {
    if (!wanted(peer.name)) continue;
    std::vector<Result> results;
    for (const Tuning& tuning : peer.tunings) results.push_back(run_peer(trace, setup, peer, tuning));
    out.policies.emplace_back(peer.name, setup.by_throughput ? std::ranges::max(results, {}, &Result::turns_per_minute)
                                                             : std::ranges::min(results, {}, &Result::ttft_mean));
  }
  if (wanted("warmline")) out.policies.emplace(out.policies.begin(), "warmline", run_warmline(trace, setup));
  return out;
}

void remove_term(CostTerms& terms, std::string_view name) {
  const std::map<std::string_view, Action> removals{
      {"later-work", [&] { terms.later_work = 0; }},       {"slowdown", [&] { terms.slowdown = 0; }},
      {"crowding", [&] { terms.crowding = 0; }},           {"eviction", [&] { terms.eviction = 0; }},
      {"ordering", [&] { terms.ordering = 0; }},           {"backlog", [&] { terms.backlog = false; }},
      {"holding", [&] { terms.holding = false; }},         {"lingering", [&] { terms.lingering = false; }},
      {"waiting", [&] { terms.waiting = false; }},         {"learn-prefill", [&] { terms.learn_prefill = false; }},
      {"working-set", [&] { terms.working_set = false; }}, {"learn-files", [&] { terms.learn_files = false; }},
      {"learn-hits", [&] { terms.learn_hits = false; }},   {"stalling", [&] { terms.stalling = 0; }}};
  if (const auto found = removals.find(name); found != removals.end()) return found->second();
  std::string known;
  for (const auto& [term, removal] : removals) known.append(known.empty() ? "" : ", ").append(term);
  throw std::runtime_error("unknown term \"" + std::string(name) + "\"; choose from " + known);
}

}  // namespace warmline::router::sim
