#include "router/caches/cache_model.hpp"

#include <algorithm>
#include <bit>

#include <boost/container/small_vector.hpp>

#include "router/caches/generations.hpp"

namespace warmline::router {
namespace {

// Besides its last few prefixes, a prompt leaves four in each doubling of their number.
constexpr std::size_t kept_tail = 4;

bool is_landmark(std::size_t index) {
  return index < 8 || static_cast<int>(std::bit_width(index)) - std::countr_zero(index) <= 3;
}

struct Use {
  std::uint32_t worker = 0;
  std::uint32_t rank = 0;
  std::uint64_t written = 0;
  Seconds sent{};

  [[nodiscard]] CacheId cache() const { return {worker, rank}; }
};

struct Prefix {
  boost::container::small_vector<Use, 1> uses;  // in the order of their caches
  std::uint32_t users = 0;
};

constexpr std::uint32_t most_users = 1U << 16U;

double promise(const Holding& holding) { return static_cast<double>(holding.tokens) * holding.chance; }

const Holding* holding_in(const std::vector<Holding>& holdings, CacheId cache) {
  const auto found = std::ranges::lower_bound(holdings, cache, {}, &Holding::cache);
  return found != holdings.end() && found->cache == cache ? &*found : nullptr;
}

}  // namespace

const Holding* Holdings::in(CacheId cache) const { return holding_in(caches, cache); }
const Holding* Holdings::formerly_in(CacheId cache) const { return holding_in(former, cache); }

struct CacheModel::Table : Generations<Prefix> {
  using Generations::Generations;
};

CacheModel::CacheModel(std::size_t max_keys) : table_(std::make_unique<Table>(max_keys)) {}
CacheModel::CacheModel(CacheModel&&) noexcept = default;
CacheModel& CacheModel::operator=(CacheModel&&) noexcept = default;
CacheModel::~CacheModel() = default;

std::size_t CacheModel::size() const { return table_->size(); }

CacheModel::Cache& CacheModel::cache(CacheId id) {
  if (id.worker >= caches_.size()) caches_.resize(id.worker + 1);
  if (id.rank >= caches_[id.worker].size()) caches_[id.worker].resize(id.rank + 1);
  return caches_[id.worker][id.rank];
}

void CacheModel::served(CacheId id, const Sent& sent) {
  const Use use{static_cast<std::uint32_t>(id.worker), static_cast<std::uint32_t>(id.rank),
                cache(id).written += sent.fresh, sent.time};
  for (std::size_t index = 0; index < sent.prefixes.size(); ++index) {
    if (!is_landmark(index) && index + kept_tail < sent.prefixes.size()) continue;
    Prefix& prefix = (*table_)[sent.prefixes[index].key];
    if (sent.opens) prefix.users = std::min(prefix.users + 1, most_users);
    const auto place = std::ranges::lower_bound(prefix.uses, id, {}, &Use::cache);
    if (place != prefix.uses.end() && place->cache() == id) {
      *place = use;
    } else {
      prefix.uses.insert(place, use);
    }
  }
}

// A hit speaks for all younger prefixes too, and a miss for all older ones.
void CacheModel::correct(CacheId id, std::size_t age, std::size_t predicted, std::size_t reused) {
  const bool hit = reused * 2 >= predicted;
  if (!hit) cache(id).written += predicted - reused;
  for (std::size_t other = hit ? 0 : age; other < (hit ? age + 1 : ages); ++other) {
    cache(id).hits.at(other).add(predicted, hit ? predicted : 0);
  }
}

void CacheModel::clear(CacheId id) {
  Cache& cleared = cache(id);
  cleared.void_before = ++cleared.written;
}

void CacheModel::clear(std::size_t worker) {
  for (std::size_t rank = 0; worker < caches_.size() && rank < caches_[worker].size(); ++rank) {
    clear({worker, rank});
    caches_[worker][rank].blocks.reset();
  }
}

void CacheModel::clear_former(std::size_t worker) {
  for (std::size_t rank = 0; worker < caches_.size() && rank < caches_[worker].size(); ++rank)
    caches_[worker][rank].unreadable_before = caches_[worker][rank].void_before;
}

void CacheModel::apply(CacheId id, const KvEvent& event) {
  std::optional<BlockIndex>& blocks = cache(id).blocks;
  (blocks ? *blocks : blocks.emplace()).apply(event);
}

const BlockIndex* CacheModel::blocks(CacheId id) const {
  if (id.worker >= caches_.size() || id.rank >= caches_[id.worker].size()) return nullptr;
  const std::optional<BlockIndex>& blocks = caches_[id.worker][id.rank].blocks;
  return blocks ? &*blocks : nullptr;
}

Holdings CacheModel::holdings(std::span<const PrefixKey> prefixes, bool opens) const {
  Holdings out;
  bool found = false;
  for (std::size_t index = prefixes.size(); index-- > 0;) {
    const Prefix* prefix = !found || is_landmark(index) ? table_->peek(prefixes[index].key) : nullptr;
    if (prefix == nullptr) continue;
    found = true;
    const std::size_t users = prefix->users + (opens ? 1 : 0);
    if (users > (out.shared.empty() ? 1 : out.shared.back().users))
      out.shared.push_back({prefixes[index].tokens, users});
    auto place = out.caches.begin();
    for (const Use& use : prefix->uses) {
      const Cache& held = caches_[use.worker][use.rank];
      const std::size_t age = std::min<std::size_t>(std::bit_width(held.written - use.written), oldest);
      if (use.written < held.void_before) {
        if (out.formerly_in(use.cache()) != nullptr) continue;
        out.former.insert(std::ranges::lower_bound(out.former, use.cache(), {}, &Holding::cache),
                          {use.cache(), prefixes[index].tokens, age, use.written < held.unreadable_before ? 0.0 : 1.0});
        continue;
      }
      const Holding holding{use.cache(), prefixes[index].tokens, age, held.hits[age].value(), use.sent};
      while (place != out.caches.end() && place->cache < holding.cache) ++place;
      if (place == out.caches.end() || place->cache != holding.cache) {
        place = out.caches.insert(place, holding);
      } else if (promise(holding) > promise(*place)) {
        *place = holding;
      }
    }
  }
  return out;
}

}  // namespace warmline::router
