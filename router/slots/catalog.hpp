// Which snapshots there are, and which to give up first.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "router/slots/frontier.hpp"
#include "router/slots/prefix_tree.hpp"
#include "router/slots/resume_rules.hpp"

namespace warmline::router {

// Why a position was saved.
enum class MarkKind : std::uint8_t { frontier, history, shared_block, branch };
inline constexpr std::array<std::string_view, 4> mark_names{"frontier", "history", "shared_block", "branch"};

struct Snapshot {
  Key key;       // the KV key: a hash of the scope, the identity and the tokens
  Key scope;     // tenant, model and adapters
  Key identity;  // weights, template, engine build and KV types
  std::string tenant;
  std::string model;
  SharedTokens tokens;       // the state's tokens, then its lookahead
  std::size_t position = 0;  // how many tokens the state holds
  MarkKind kind = MarkKind::frontier;
  std::uint64_t bytes = 0;
  std::uint64_t checksum = 0;
  Seconds used{};
  double hits = 0;                       // as of `used`; they decay
  std::vector<std::size_t> checkpoints;  // that a restore brings back
  std::string template_id;
  std::size_t ordered = 0;  // of its tokens, those that were prefilled ahead of time, until a turn has resumed it
};

using SharedSnapshot = std::shared_ptr<const Snapshot>;

// What the snapshots offer one prompt.
struct Restorable {
  SharedSnapshot best;
  std::size_t resume = 0;
  std::size_t shared = 0;  // with the closest snapshot, resumable or not
  SharedSnapshot closest;
  std::vector<std::size_t> marks;  // positions of the snapshots that the prompt extends
};

// The snapshots of all models, within one budget. It touches no file: whoever calls it deletes what it gives up.
// Thread-safe.
class Catalog {
 public:
  Catalog(std::uint64_t max_bytes, Seconds ttl) : max_bytes_(max_bytes), ttl_(ttl) {}

  // False for a state off the grid, or one that the budget could never hold.
  bool add(Snapshot snapshot, const ResumeRules& rules);
  // A snapshot in use is hidden at once, and given up by the first trim after its last unpin.
  void discard(Key key);
  // Gives up what has expired or was discarded, then the least useful until `headroom` more bytes would fit.
  std::vector<Key> trim(Seconds now, std::uint64_t headroom = 0);

  [[nodiscard]] Restorable lookup(Key scope, Key identity, TokenSpan prompt, const ResumeRules& rules, Rewind rewind,
                                  Seconds now) const;
  // A key can be pinned whether it has a snapshot or not.
  void pin(Key key);
  void unpin(Key key);
  void resumed(Key key, Seconds now);

  [[nodiscard]] SharedSnapshot find(Key key) const;
  [[nodiscard]] std::vector<Snapshot> list() const;
  [[nodiscard]] std::uint64_t bytes() const;
  [[nodiscard]] std::uint64_t max_bytes() const { return max_bytes_; }
  [[nodiscard]] std::size_t size() const;

 private:
  struct Entry {
    SharedSnapshot snapshot;
    bool discarded = false;
  };
  [[nodiscard]] std::pair<int, double> worth(const Snapshot& snapshot, Seconds now) const;
  Entry* entry(Key key);

  std::uint64_t max_bytes_;
  Seconds ttl_;
  mutable std::mutex mutex_;
  std::multiset<Key> pins_;
  std::uint64_t bytes_ = 0;
  std::unordered_map<StateId, Entry> entries_;  // by the low half of the key
  PrefixTree tree_;
};

}  // namespace warmline::router
