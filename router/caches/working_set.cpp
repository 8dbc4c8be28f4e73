#include "router/caches/working_set.hpp"

#include <algorithm>

namespace warmline::router {
namespace {

// A conversation that is quiet for longer is not waited for, however long its pauses are.
constexpr Seconds longest_pause{120};
constexpr Seconds least_grace{2};
constexpr double grace_per_pause = 1.5;

}  // namespace

void WorkingSet::rest(const Entry& entry) {
  if (entries_.size() >= max_entries) entries_.erase(entries_.begin(), entries_.begin() + (max_entries / 8));
  wake(entry.conversation);  // two of its requests may have run at once
  entries_.push_back(entry);
}

std::optional<WorkingSet::Found> WorkingSet::find(std::uint64_t conversation) const {
  std::size_t newer = 0;
  for (auto entry = entries_.rbegin(); conversation != 0 && entry != entries_.rend(); ++entry) {
    if (entry->conversation == conversation) return Found{*entry, newer};
    newer += entry->tokens;
  }
  return std::nullopt;
}

void WorkingSet::wake(std::uint64_t conversation) {
  const auto found = std::ranges::find(entries_, conversation, &Entry::conversation);
  if (conversation != 0 && found != entries_.end()) entries_.erase(found);
}

WorkingSet::UnderWay WorkingSet::under_way(Seconds now) const {
  UnderWay out;
  for (auto entry = entries_.rbegin(); entry != entries_.rend() && now - entry->ended < longest_pause; ++entry) {
    if (entry->chance == 0 || now - entry->ended > grace_per_pause * entry->pause + least_grace) continue;
    out.conversations += entry->chance;
    out.tokens += entry->tokens;
    out.tokens_per_second += entry->chance * static_cast<double>(entry->tokens) /
                             std::max(entry->pause + entry->reply, Seconds(0.1)).count();
  }
  return out;
}

void WorkingSet::tell_capacity(std::size_t tokens) {
  told_ = tokens > 0;
  capacity_ = tokens;
  proven_ = 0;
}

// A miss within the depth of a hit has another cause than size, such as an emptied cache.
void WorkingSet::learn(std::size_t depth, std::size_t lost) {
  if (lost == 0) {
    proven_ = std::max(proven_ - (proven_ / 256), depth);
    if (!told_ && capacity_ > 0) capacity_ = std::max(capacity_, depth);
  } else if (!told_ && proven_ > 0 && depth - lost > proven_) {
    capacity_ = capacity_ == 0 ? depth - lost : std::min(capacity_, depth - lost);
  }
}

}  // namespace warmline::router
