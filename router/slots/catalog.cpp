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

Key tree_of(Key scope, Key identity) { return scope += identity; }

double decayed_hits(const Snapshot& snapshot, Seconds now) {
  return snapshot.hits * std::exp2(-std::max(now - snapshot.used, Seconds{}) / hit_half_life);
}

}  // namespace

bool Catalog::add(Snapshot snapshot, const ResumeRules& rules) {
  if (snapshot.position == 0 || !rules.admits(snapshot.position)) return false;
  const std::scoped_lock lock(mutex_);
  Entry& entry = entries_[snapshot.key.low];
  tree_.insert(snapshot.key.low, tree_of(snapshot.scope, snapshot.identity), snapshot.tokens);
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

SharedSnapshot Catalog::latest(std::string_view tenant, std::string_view model) const {
  const std::scoped_lock lock(mutex_);
  SharedSnapshot found;
  for (const auto& [id, entry] : entries_) {
    const Snapshot& snapshot = *entry.snapshot;
    if (entry.discarded || snapshot.kind != MarkKind::frontier || (found && found->used > snapshot.used)) continue;
    if (snapshot.tenant == tenant && snapshot.model == model) found = entry.snapshot;
  }
  return found;
}

std::size_t Catalog::size() const {
  const std::scoped_lock lock(mutex_);
  return entries_.size();
}

bool Catalog::is_moved_past(const Snapshot& snapshot) const {
  const bool spared = snapshot.kind == MarkKind::shared_block || snapshot.kind == MarkKind::branch;
  return !spared && tree_.branches(snapshot.key.low) == 1;
}

// Lowest goes first: states that their conversation has moved past, then those never resumed, then the rest by hits
// times the tokens, and so the prefill time, that a byte saves.
std::pair<int, double> Catalog::worth(const Snapshot& snapshot, Seconds now) const {
  if (is_moved_past(snapshot)) return {0, snapshot.used.count()};
  if (snapshot.hits == 0) return {1, snapshot.used.count()};
  const double tokens_per_byte = static_cast<double>(snapshot.position) / static_cast<double>(snapshot.bytes + 1);
  return {2, decayed_hits(snapshot, now) * tokens_per_byte};
}

void Catalog::thin_out_before(Key key, Rewind rewind) {
  const std::scoped_lock lock(mutex_);
  const Entry* found = entry(key);
  if (found == nullptr || found->discarded) return;
  const Snapshot& head = *found->snapshot;
  std::vector<Entry*> earlier;  // the deepest first
  for (const Match match : tree_.matches(tree_of(head.scope, head.identity), *head.tokens, 0)) {
    if (Entry& other = entries_.at(match.state); other.snapshot->position < head.position) earlier.push_back(&other);
  }
  std::size_t kept = head.position;
  for (std::size_t i = 0; i < earlier.size(); ++i) {
    const Snapshot& snapshot = *earlier[i]->snapshot;
    const std::size_t next = i + 1 < earlier.size() ? earlier[i + 1]->snapshot->position : 0;
    // Without it, an edit would go back at most twice as far as it has to.
    if (is_moved_past(snapshot) && (rewind == Rewind::free || kept - next <= head.position - kept)) {
      earlier[i]->discarded = true;
      tree_.erase(snapshot.key.low);
    } else {
      kept = snapshot.position;
    }
  }
}

std::vector<Key> Catalog::trim(Seconds now) {
  const std::scoped_lock lock(mutex_);
  std::vector<Key> given_up;
  for (const auto& [id, entry] : entries_) {
    if (!pins_.contains(entry.snapshot->key) && (entry.discarded || now - entry.snapshot->used > ttl_))
      given_up.push_back(entry.snapshot->key);
  }
  for (const Key key : given_up) {
    tree_.erase(key.low);
    entries_.erase(key.low);
  }
  return given_up;
}

std::vector<Key> Catalog::least_useful_first(Seconds now) const {
  const std::scoped_lock lock(mutex_);
  std::vector<std::pair<std::pair<int, double>, Key>> ranked;
  for (const auto& [id, entry] : entries_) {
    if (!entry.discarded && !pins_.contains(entry.snapshot->key))
      ranked.emplace_back(worth(*entry.snapshot, now), entry.snapshot->key);
  }
  std::ranges::sort(ranked);
  std::vector<Key> keys;
  keys.reserve(ranked.size());
  for (const auto& [its_worth, key] : ranked) keys.push_back(key);
  return keys;
}

Restorable Catalog::lookup(Key scope, Key identity, TokenSpan prompt, const ResumeRules& rules, Rewind rewind,
                           Seconds now, std::size_t context) const {
  const std::scoped_lock lock(mutex_);
  Restorable out;
  std::size_t best_score = 0;
  for (const Match match : tree_.matches(tree_of(scope, identity), prompt, rewound_candidates)) {
    const SharedSnapshot& shared = entries_.at(match.state).snapshot;
    const Snapshot& snapshot = *shared;
    if (now - snapshot.used > ttl_ || !rules.admits(snapshot.position)) continue;
    if (context > 0 && snapshot.position > context) continue;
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
