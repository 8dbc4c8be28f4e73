#include <fmt/format.h>

#include "tools/simulate/comparison.hpp"
#include "transcript/json/writer.hpp"

namespace warmline::router::sim {
namespace {

double share_of_ceiling(const Comparison& comparison, const Result& result) {
  return comparison.ceiling > 0 ? result.hit_rate / comparison.ceiling : 1;
}

}  // namespace

std::string to_text(const Comparison& comparison) {
  const FleetSpec& fleet = comparison.setup.fleet;
  std::string out = fmt::format(
      "{} requests in {} conversations; an unlimited cache would serve {:.1f}% of their tokens.\n"
      "{} workers of {} {}; at {:.3g} times the trace's speed, conversation hashing keeps {:.0f}% busy.\n\n",
      comparison.requests, comparison.conversations, 100 * comparison.ceiling, fleet.workers, fleet.slots,
      fleet.batching ? "seats" : "slots", comparison.setup.speed, 100 * comparison.busy);
  out += fmt::format("{:44}{:-^35}\n", "", " seconds to first token ");
  out += fmt::format("{:20}{:>9}{:>14}{:>9}{:>9}{:>9}{:>9}{:>12}{:>11}  {}\n", "policy", "hit rate", "of ceiling",
                     "mean", "p50", "p90", "p99", "last token", "turns/min", "best tuning");
  std::size_t failed = 0;
  for (const auto& [name, result] : comparison.policies) {
    out += fmt::format("{:20}{:8.1f}%{:13.1f}%{:9.2f}{:9.2f}{:9.2f}{:9.2f}{:12.2f}{:11.1f}{}{}\n", name,
                       100 * result.hit_rate, 100 * share_of_ceiling(comparison, result), result.ttft_mean.count(),
                       result.ttft_p50.count(), result.ttft_p90.count(), result.ttft_p99.count(),
                       result.latency_mean.count(), result.turns_per_minute, result.tuning.empty() ? "" : "  ",
                       result.tuning);
    failed = std::max(failed, result.failed);
  }
  if (failed > 0) out += fmt::format("\n{} requests fit no worker's context, and are left out.\n", failed);
  return out;
}

std::string to_json(const Comparison& comparison) {
  json::Object policies;
  for (const auto& [name, result] : comparison.policies) {
    json::Object policy;
    policy.real("hit_rate", result.hit_rate).real("share_of_ceiling", share_of_ceiling(comparison, result));
    policy.real("ttft_mean_s", result.ttft_mean.count()).real("ttft_p50_s", result.ttft_p50.count());
    policy.real("ttft_p90_s", result.ttft_p90.count()).real("ttft_p99_s", result.ttft_p99.count());
    policy.real("ttft_max_s", result.ttft_max.count()).real("latency_mean_s", result.latency_mean.count());
    policy.real("turns_per_minute", result.turns_per_minute);
    policy.real("busy", result.busy).real("written_bytes", result.written_bytes);
    policy.number("served", result.served).number("failed", result.failed).text("tuning", result.tuning);
    policies.raw(name, policy.str());
  }
  json::Object out;
  out.number("requests", comparison.requests).number("conversations", comparison.conversations);
  out.real("hit_ceiling", comparison.ceiling).real("speed", comparison.setup.speed).real("busy", comparison.busy);
  out.number("workers", comparison.setup.fleet.workers).number("slots", comparison.setup.fleet.slots);
  return out.raw("policies", policies.str()).str() + "\n";
}

}  // namespace warmline::router::sim
