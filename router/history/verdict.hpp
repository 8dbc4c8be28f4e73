#pragma once

#include <cstddef>
#include <optional>

#include "router/history/miss.hpp"

namespace warmline::router {

// What was foreseen of a turn's reuse, in tokens.
struct Forecast {
  std::optional<Miss> departure;
  std::optional<Reason> failure;  // of a step that was planned
  Source source = Source::cold;
  std::size_t predicted = 0;
  std::size_t block = 0;   // in which the engine caches, if that is known
  std::size_t prompt = 0;  // its size; 0: unknown
  bool wants_live = false;
  bool exact = true;  // the prediction comes from the tokens that were served

  // For a known conversation: the reuse of continuing it, its first new message, and why the plan has less, if it has.
  std::size_t expected = 0;
  std::size_t first_new = 0;
  Reason shortfall = Reason::evicted;
  std::size_t cut_reply_end = 0;  // of a replayed reply that ran out of tokens; 0: there is none, or it is unknown

  // Where the engine manages its own cache.
  std::optional<Reason> loss;  // why the conversation is not on this worker's GPU
  std::size_t known = 0;       // an estimate of the prompt's start that was served before
  std::size_t held = 0;        // that the conversation had after its last reply; 0: unknown
  // Less reuse than this is the cache's doing, and more is that of a reply that was rendered again.
  std::optional<std::size_t> drift_from;
};

struct Verdict {
  Source source = Source::cold;
  std::optional<Miss> miss;
  bool fell_short = false;  // the engine reused less than the plan counted on
};

// The engine's count corrects the forecast. Without one, the forecast stands.
Verdict judge(const Forecast& forecast, std::optional<std::size_t> reported);

}  // namespace warmline::router
