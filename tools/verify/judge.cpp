#include "tools/verify/judge.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/readable.hpp"

namespace warmline::verify {
namespace {

// A few samples understate the noise.
constexpr double noise_margin = 3;
// For an engine whose samples happen to be exact.
constexpr double least_limit = 0.005;
// How far beyond the limit another prompt must lie, so that a wrong cache would be seen.
constexpr double clearance = 2;

struct Ruling {
  Verdict verdict;
  std::string note;
};

Ruling by_logprobs(const Distances& distances, const Noise& noise, std::string if_passed) {
  if (!distances.turn || !distances.other_prompt || noise.samples.empty())
    return {Verdict::skipped, "the engine gives no logprobs"};
  if (*distances.turn > noise.limit()) return {Verdict::failed, "it differs from a fresh prefill"};
  if (*distances.other_prompt < clearance * noise.limit())
    return {Verdict::skipped, "the noise is too large to tell another prompt from this one"};
  return {Verdict::passed, std::move(if_passed)};
}

// Why the turn shows nothing about the cache that it was to come from.
std::optional<Ruling> by_reuse(const CachedTurn& turn, const Noise& noise) {
  const bool is_cached = 4 * turn.cached.value_or(0) >= 3 * turn.earlier_prompt;
  if (is_cached && (turn.origin != Origin::snapshot || turn.source == "snapshot")) return std::nullopt;
  if (is_cached) return Ruling{Verdict::skipped, "the engine still had it in memory"};
  if (turn.origin != Origin::snapshot && !noise.engine_reuses)
    return Ruling{Verdict::skipped, "the engine caches nothing, or does not count cached tokens"};
  if (turn.origin == Origin::prefill_ahead && !is_failed_restore(turn.miss))
    return Ruling{Verdict::skipped, "the other worker had not prefilled it ahead"};
  return Ruling{Verdict::failed, fmt::format("it was served cold ({})", turn.miss.empty() ? "no reason" : turn.miss)};
}

}  // namespace

bool is_failed_restore(std::string_view miss) { return miss == "restore_failed" || miss == "snapshot_damaged"; }

double Noise::largest() const { return samples.empty() ? 0 : std::ranges::max(samples); }
double Noise::limit() const { return std::max(noise_margin * largest(), least_limit); }

Check judge(std::string name, const CachedTurn& turn, const Distances& distances, const Noise& noise) {
  Ruling ruling = by_logprobs(distances, noise,
                              fmt::format("{} of {} tokens {}", grouped(turn.cached.value_or(0)), grouped(turn.prompt),
                                          turn.origin == Origin::prefill_ahead ? "prefilled ahead" : "cached"));
  if (ruling.verdict != Verdict::failed) ruling = by_reuse(turn, noise).value_or(ruling);
  return {std::move(name), ruling.verdict, std::move(ruling.note), distances, true};
}

Check judge(std::string name, const SplicedTurn& turn, const Distances& distances, const Noise& noise) {
  Ruling ruling = by_logprobs(distances, noise, "the same number of tokens");
  if (turn.prompt != turn.expected_prompt) {
    ruling = {Verdict::failed, fmt::format("the engine read {} tokens, and not {}", turn.prompt, turn.expected_prompt)};
  } else if (turn.has_expected_text) {
    ruling = *turn.has_expected_text ? Ruling{Verdict::passed, "the very same text"}
                                     : Ruling{Verdict::failed, "the engine read another text"};
  }
  return {std::move(name), ruling.verdict, std::move(ruling.note), distances};
}

Verdict overall(const std::vector<Check>& checks) {
  if (std::ranges::count(checks, Verdict::failed, &Check::verdict) > 0) return Verdict::failed;
  const auto shows_cache = [](const Check& check) { return check.is_of_cache && check.verdict == Verdict::passed; };
  return std::ranges::any_of(checks, shows_cache) ? Verdict::passed : Verdict::skipped;
}

}  // namespace warmline::verify
