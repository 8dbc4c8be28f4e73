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
  std::uint64_t bytes = 0;                // of the engine's file
  std::uint64_t whole_file_checksum = 0;  // only in format 1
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

// The snapshots of all models. It touches no file: whoever calls it deletes what it gives up.
// Thread-safe.
class Catalog {
 public:
  explicit Catalog(Seconds ttl) : ttl_(ttl) {}

  // False for a state off the grid.
  bool add(Snapshot snapshot, const ResumeRules& rules);
  // A snapshot in use is hidden at once, and given up by the first trim after its last unpin.
  void discard(Key key);
  // Discards earlier states of a snapshot's conversation. If the snapshot rewinds freely, it stands for them all.
  // Otherwise a few stay for edits, further and further apart.
  void thin_out_before(Key key, Rewind rewind);
  // Gives up what has expired or was discarded.
  std::vector<Key> trim(Seconds now);
  // The order in which to make room. It leaves out what is in use.
  [[nodiscard]] std::vector<Key> least_useful_first(Seconds now) const;

  // `context` is the most tokens that the slot takes, or 0.
  [[nodiscard]] Restorable lookup(Key scope, Key identity, TokenSpan prompt, const ResumeRules& rules, Rewind rewind,
                                  Seconds now, std::size_t context = 0) const;
  // A key can be pinned whether it has a snapshot or not.
  void pin(Key key);
  void unpin(Key key);
  void resumed(Key key, Seconds now);

  [[nodiscard]] SharedSnapshot find(Key key) const;
  [[nodiscard]] std::vector<Snapshot> list() const;
  // The one that a conversation of this tenant used last, or null.
  [[nodiscard]] SharedSnapshot latest(std::string_view tenant, std::string_view model) const;
  [[nodiscard]] std::size_t size() const;

 private:
  struct Entry {
    SharedSnapshot snapshot;
    bool discarded = false;
  };
  [[nodiscard]] std::pair<int, double> worth(const Snapshot& snapshot, Seconds now) const;
  [[nodiscard]] bool is_moved_past(const Snapshot& snapshot) const;
  Entry* entry(Key key);

  Seconds ttl_;
  mutable std::mutex mutex_;
  std::multiset<Key> pins_;
  std::unordered_map<StateId, Entry> entries_;  // by the low half of the key
  PrefixTree tree_;
};

}  // namespace warmline::router
