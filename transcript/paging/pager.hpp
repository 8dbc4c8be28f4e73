#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "transcript/paging/scorer.hpp"
#include "transcript/paging/texts.hpp"
#include "transcript/paging/view.hpp"

namespace warmline::paging {

// docs/configuration.md describes these.
struct Settings {
  std::size_t min_tokens = 16384;
  double keep = 0.3;
  std::size_t taper_tokens = 32768;
  std::vector<std::string> tools;
  std::size_t recall_tokens = 2048;
  Gate gate = bm25_gate;
  bool fail_closed = false;
  std::size_t context = 0;  // of a slot; 0: unknown
};

// What paging asks of the world, and only once it has something to decide. `body` is a chat request, or empty for the
// client's own.
struct Surroundings {
  std::function<std::size_t(std::string_view text)> count_tokens;
  // How many leading links a worker has been served before.
  std::function<std::size_t(std::string_view body)> known_links;
  // How many tokens at the end of the prompt no slot or snapshot holds. Optional, like its answer.
  std::function<std::optional<std::size_t>(std::string_view body)> uncached_tokens;
  Reranker reranker;  // none: BM25
};

enum class PagingOutcome : std::uint8_t {
  none,
  continued,
  paged,
  recalled,
  // Long new content is served whole, and a view goes on.
  cached,
  reread,
  no_lines,
  no_signal,
  // The request is served as with paging off.
  opted_out,
  cold_history,
  unreadable_turn,
  scorer_failed,
};

inline constexpr std::array<std::string_view, 12> outcome_names{
    "none",     "continued", "paged",     "recalled",     "cached",          "reread",
    "no_lines", "no_signal", "opted_out", "cold_history", "unreadable_turn", "scorer_failed"};

struct Decision {
  PagingOutcome outcome = PagingOutcome::none;
  std::string body;         // the chat request to key and serve; empty: the client's own
  bool ends_views = false;  // the conversation's stored views must be deleted
  bool broken = false;      // the views end because a stored view failed its check
  View grown;               // to store after that; empty if the view has not changed
  Tally whole;              // over the view
  Tally added;              // by this turn
  std::string failure;      // of the scorer
};

// `keys` are the conversation's view keys, and `stored` is the deepest view found under them, or empty. Throws Error
// (503) if the scorer fails and the settings say to fail closed.
Decision page(const KeyedTranscript& conversation, std::span<const Key> keys, const View& stored, const Hasher& hasher,
              const Settings& settings, const Surroundings& world);

// False if a conversation without a view surely stays as it is. It costs nearly nothing.
bool may_page(const KeyedTranscript& conversation, const Settings& settings);

// For workers that cannot count.
std::size_t estimate_tokens(std::string_view text);

inline std::vector<Score> score(const Surroundings& world, std::string_view query, Passages passages) {
  return world.reranker ? score_reranked(world.reranker, query, passages) : score_bm25(query, passages);
}

}  // namespace warmline::paging
