#pragma once

#include <span>
#include <utility>

#include "router/placement.hpp"

namespace warmline::router {

// Less reuse than this is not worth a restore or a mention.
inline constexpr std::size_t few_tokens = 64;
// An estimate must promise at least this much before a request waits for it, or a conversation moves.
inline constexpr Seconds hesitation{1};
// Time in the queue beyond this counts against waiting longer.
inline constexpr Seconds patience{30};

// The worker and the slot whose frontier it is.
inline std::pair<std::size_t, std::size_t> where(Match match) { return {match.state >> 20U, match.state & 0xfffffU}; }

// The reasons for which a request stays in the queue, though it could be served now. Each is bounded in time.
struct Deferral {
  const RouteRequest& request;
  const FleetView& fleet;
  Seconds waited;

  [[nodiscard]] bool behind_prefill(const Choice& choice) const;
  [[nodiscard]] bool for_working_set(const Choice& choice) const;
  // `destroyed`: the tokens that the choice would overwrite.
  [[nodiscard]] bool for_return(const Choice& choice, std::size_t destroyed) const;
  [[nodiscard]] bool for_block(const Choice& choice, std::span<const Match> matches) const;
  [[nodiscard]] bool for_fork(const Choice& choice, std::span<const Match> matches) const;
};

// Whether a state that shares this much of a conversation's next prompt is that conversation's own: it goes well past
// the system prompt, or nearly to the end.
inline bool is_own_state(const RouteRequest& request, std::size_t shared) {
  constexpr std::size_t turn_end = 4;  // tokens
  return shared > request.block_end + few_tokens || shared + turn_end >= request.prompt.size();
}

}  // namespace warmline::router
