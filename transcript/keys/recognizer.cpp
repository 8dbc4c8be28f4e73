#include "transcript/keys/recognizer.hpp"

#include <algorithm>

#include "transcript/json/excerpt.hpp"

namespace warmline {
namespace {

constexpr std::size_t min_blocks = 2;  // a shorter text is parsed sooner than it is looked up
// Remembering a history takes about as long as parsing this share of it.
constexpr std::size_t worthwhile_share = 32;
constexpr std::size_t landmark_bytes = 64;

// Where the elements of the first array named `list` start, at whatever depth. The parser tells if it is the root's.
std::size_t start_of(std::string_view text, std::string_view list) {
  const std::string name = std::string(list) + '"';
  const auto after = [&](std::size_t at, char expected) {
    at = text.find_first_not_of(" \t\r\n", at);
    return at != std::string_view::npos && text[at] == expected ? at + 1 : std::string_view::npos;
  };
  for (auto at = text.find(name, 1); at != std::string_view::npos; at = text.find(name, at + 1)) {
    const std::size_t start = after(after(at + name.size(), ':'), '[');
    if (text[at - 1] == '"' && start != std::string_view::npos) return start;
  }
  return text.size();
}

// A history is filed under its last block, and under those 1, 3, 7 and so on before that. So a client that has changed
// its latest messages has at most twice as much parsed as it changed.
template <typename Visit>
void for_landmarks(const std::vector<Key>& blocks, Visit visit) {
  for (std::size_t back = 1; back <= blocks.size(); back *= 2) visit(blocks[blocks.size() - back]);
}

}  // namespace

struct Recognizer::Seen {
  std::vector<Key> blocks;
  json::Excerpt excerpt;
  const DriftRules* rules = nullptr;  // that `canonical` was made by
  Canonical canonical;

  [[nodiscard]] std::size_t size_bytes() const {
    std::size_t bytes = sizeof(Seen) + (blocks.size() * sizeof(Key)) + (canonical.links.size() * sizeof(Link));
    for_landmarks(blocks, [&](Key) { bytes += landmark_bytes; });
    return bytes + excerpt.size_bytes();
  }
};

void Recognizer::Entry::for_each_key(auto visit) const { for_landmarks(seen->blocks, visit); }

Recognizer::SharedSeen Recognizer::find(const std::vector<Key>& blocks) {
  const std::scoped_lock lock(mutex_);
  for (std::size_t i = blocks.size(); i-- > 0;) {
    if (const Entry* found = recent_.use(blocks[i])) return found->seen;
  }
  return nullptr;
}

void Recognizer::add(SharedSeen seen, const Seen* outgrown) {
  const std::size_t bytes = seen->size_bytes();
  if (bytes > max_bytes_ / 4) return;
  std::vector<Entry> dropped;  // freed after the lock, as is `outgrown`, which the caller holds
  const std::scoped_lock lock(mutex_);
  const auto is_outgrown = [&](const Entry& entry) { return entry.seen.get() == outgrown; };
  if (outgrown != nullptr) recent_.remove_if(outgrown->blocks.back(), is_outgrown);
  recent_.add({std::move(seen)}, bytes);
  while (recent_.size() > max_bytes_) dropped.push_back(recent_.remove_oldest());
}

void Recognizer::clear() {
  const std::scoped_lock lock(mutex_);
  recent_.clear();
}

std::size_t Recognizer::size_bytes() const {
  const std::scoped_lock lock(mutex_);
  return recent_.size();
}

Recognizer::Reading::Reading(Recognizer& recognizer, std::string& text, std::string_view list, std::size_t max_depth,
                             std::string_view tenant)
    : recognizer_(recognizer) {
  const Hasher& hasher = recognizer.hasher_;
  const std::size_t block = recognizer.block_bytes_;
  const std::size_t start = list.empty() || text.size() < min_blocks * block ? text.size() : start_of(text, list);
  if (text.size() - start < min_blocks * block) {
    outline_ = json::Outline::repairing(text, max_depth);
    return;
  }
  blocks_.reserve(text.size() / block);
  Key key = Digest(hasher).add(tenant).add(max_depth).key();
  for (std::size_t at = start; at + block <= text.size(); at += block) {
    key = blocks_.emplace_back(chain(hasher, key, hasher(std::string_view(text).substr(at, block))));
  }
  json::Known known{.start = text.data() + start};
  seen_ = recognizer.find(blocks_);
  if (seen_) {
    shared_blocks_ = static_cast<std::size_t>(std::ranges::mismatch(blocks_, seen_->blocks).in1 - blocks_.begin());
    known.excerpt = {seen_, &seen_->excerpt};
    known.elements = seen_->excerpt.elements_within(shared_blocks_ * block);
  }
  outline_ = json::Outline::repairing(text, max_depth, known);
  const json::Value history = outline_[list];
  if (history.is_array() && history.raw().data() + 1 == known.start) history_ = history;
}

Canonical Recognizer::Reading::canonicalize(const Transcript& transcript, const DriftRules& rules,
                                            std::string_view tenant, std::string_view model) {
  Earlier earlier;
  if (history_ && seen_ && seen_->rules == &rules) earlier = {&seen_->canonical, recognized()};
  Canonical canonical = warmline::canonicalize(transcript, recognizer_.hasher_, rules, tenant, model, earlier);
  remember(&canonical, &rules);
  return canonical;
}

void Recognizer::Reading::remember(const Canonical* canonical, const DriftRules* rules) {
  if (!history_) return;
  const std::size_t block = recognizer_.block_bytes_;
  const std::size_t count = std::min(blocks_.size(), (history_.raw().size() - 2) / block);
  const bool keys_hold =
      canonical == nullptr || (seen_ && seen_->rules == rules && seen_->canonical.root == canonical->root);
  if (count == 0 || (seen_ && keys_hold && count <= shared_blocks_ + (count / worthwhile_share))) return;
  auto seen = std::make_shared<const Seen>(Seen{{blocks_.begin(), blocks_.begin() + static_cast<std::ptrdiff_t>(count)},
                                                json::Excerpt(outline_, history_, count * block),
                                                rules,
                                                canonical != nullptr ? *canonical : Canonical()});
  const bool outgrows = seen_ && shared_blocks_ == seen_->blocks.size();
  recognizer_.add(std::move(seen), outgrows ? seen_.get() : nullptr);
}

}  // namespace warmline
