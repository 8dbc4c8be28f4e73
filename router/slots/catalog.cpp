#include "router/slots/catalog.hpp"

#include <cmath>
#include <tuple>

namespace warmline::router {
namespace {

constexpr Seconds hit_half_life = std::chrono::hours(1);
// A file that holds just the wanted prefix is smaller and needs no rewind, which is worth a few tokens.
constexpr std::size_t exact_fit_bonus = 64;
// Thousands of snapshots can share one system prompt, and any of them serves as well as the next.
constexpr std::size_t rewound_candidates = 16;

double decayed_hits(const Snapshot& snapshot, Seconds now) {
  return snapshot.hits * std::exp2(-std::max(now - snapshot.used, Seconds{}) / hit_half_life);
}

}  // namespace

bool Catalog::add(Snapshot snapshot, const ResumeRules& rules) {
  if (snapshot.position == 0 || !rules.admits(snapshot.position) || snapshot.bytes > max_bytes_) return false;
  const std::scoped_lock lock(mutex_);
  Entry& entry = entries_[snapshot.key.low];
  bytes_ += snapshot.bytes - (entry.snapshot ? entry.snapshot->bytes : 0);
  Key tree = snapshot.scope;
  tree += snapshot.identity;
  tree_.insert(snapshot.key.low, tree, snapshot.tokens);
  entry.snapshot = std::make_shared<const Snapshot>(std::move(snapshot));
  entry.discarded = false;
  return true;
}

Catalog::Entry* Catalog::entry(Key key) {
  const auto found = entries_.find(key.low);
  return found == entries_.end() || found->second.snapshot->key != key ? nullptr : &found->second;
}

SharedSnapshot Catalog::find(Key key) const {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(key.low);
  const bool present = found != entries_.end() && found->second.snapshot->key == key && !found->second.discarded;
  return present ? found->second.snapshot : nullptr;
}

void Catalog::discard(Key key) {
  const std::scoped_lock lock(mutex_);
  if (Entry* found = entry(key)) {
    found->discarded = true;
    tree_.erase(key.low);
  }
}

void Catalog::pin(Key key) {
  const std::scoped_lock lock(mutex_);
  pins_.insert(key);
}

void Catalog::unpin(Key key) {
  const std::scoped_lock lock(mutex_);
  pins_.erase(pins_.find(key));
}

void Catalog::resumed(Key key, Seconds now) {
  const std::scoped_lock lock(mutex_);
  Entry* found = entry(key);
  if (found == nullptr) return;
  Snapshot snapshot = *found->snapshot;
  snapshot.hits = decayed_hits(snapshot, now) + 1;
  snapshot.used = now;
  snapshot.ordered = 0;
  found->snapshot = std::make_shared<const Snapshot>(std::move(snapshot));
}

std::uint64_t Catalog::bytes() const {
  const std::scoped_lock lock(mutex_);
  return bytes_;
}

std::size_t Catalog::size() const {
  const std::scoped_lock lock(mutex_);
  return entries_.size();
}

// Lowest goes first: states that their conversation has moved past, then those never resumed, then the rest by hits
// times the tokens, and so the prefill time, that a byte saves.
std::pair<int, double> Catalog::worth(const Snapshot& snapshot, Seconds now) const {
  const bool spared = snapshot.kind == MarkKind::shared_block || snapshot.kind == MarkKind::branch;
  if (!spared && tree_.branches(snapshot.key.low) == 1) return {0, snapshot.used.count()};
  if (snapshot.hits == 0) return {1, snapshot.used.count()};
  const double tokens_per_byte = static_cast<double>(snapshot.position) / static_cast<double>(snapshot.bytes + 1);
  return {2, decayed_hits(snapshot, now) * tokens_per_byte};
}

std::vector<Key> Catalog::trim(Seconds now, std::uint64_t headroom) {
  const std::scoped_lock lock(mutex_);
  std::vector<Key> given_up;
  const auto give_up = [&](Key key) {
    bytes_ -= entries_.at(key.low).snapshot->bytes;
    tree_.erase(key.low);
    entries_.erase(key.low);
  };
  for (const auto& [id, entry] : entries_) {
    if (!pins_.contains(entry.snapshot->key) && (entry.discarded || now - entry.snapshot->used > ttl_))
      given_up.push_back(entry.snapshot->key);
  }
  for (const Key key : given_up) give_up(key);
  if (headroom > max_bytes_) headroom = 0;  // no eviction could make that much room
  if (bytes_ + headroom <= max_bytes_) return given_up;

  std::vector<std::pair<std::pair<int, double>, Key>> ranked;
  for (const auto& [id, entry] : entries_) {
    if (!pins_.contains(entry.snapshot->key)) ranked.emplace_back(worth(*entry.snapshot, now), entry.snapshot->key);
  }
  std::ranges::sort(ranked);
  for (auto next = ranked.begin(); next != ranked.end() && bytes_ + headroom > max_bytes_; ++next) {
    give_up(given_up.emplace_back(next->second));
  }
  return given_up;
}

Restorable Catalog::lookup(Key scope, Key identity, TokenSpan prompt, const ResumeRules& rules, Rewind rewind,
                           Seconds now) const {
  const std::scoped_lock lock(mutex_);
  Restorable out;
  std::size_t best_score = 0;
  scope += identity;
  for (const Match match : tree_.matches(scope, prompt, rewound_candidates)) {
    const SharedSnapshot& shared = entries_.at(match.state).snapshot;
    const Snapshot& snapshot = *shared;
    if (now - snapshot.used > ttl_ || !rules.admits(snapshot.position)) continue;
    if (match.shared > out.shared) std::tie(out.shared, out.closest) = std::pair(match.shared, shared);
    if (rules.snap(match.shared) >= snapshot.position) out.marks.push_back(snapshot.position);
    std::size_t resume = std::min(snapshot.position, rules.resume(match.shared, prompt.size()));
    const bool fits = resume == snapshot.position;
    if (!fits && rewind != Rewind::free) resume = last_checkpoint(snapshot.checkpoints, resume);
    if (resume == 0 || !rules.admits(resume)) continue;
    const std::size_t score = resume + (fits ? exact_fit_bonus : 0);
    if (score > best_score || (score == best_score && snapshot.bytes < out.best->bytes)) {
      best_score = score;
      out.best = shared;
      out.resume = resume;
    }
  }
  return out;
}

std::vector<Snapshot> Catalog::list() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Snapshot> out;
  for (const auto& [id, entry] : entries_) {
    if (!entry.discarded) out.push_back(*entry.snapshot);
  }
  return out;
}

}  // namespace warmline::router
