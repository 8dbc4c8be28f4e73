#include "router/cache_model.hpp"

#include <algorithm>
#include <bit>

#include <boost/container/small_vector.hpp>

#include "router/generations.hpp"

namespace warmline::router {
namespace {

// Besides its last few prefixes, a prompt leaves four in each doubling of their number.
constexpr std::size_t kept_tail = 4;

bool is_landmark(std::size_t index) {
  return index < 8 || static_cast<int>(std::bit_width(index)) - std::countr_zero(index) <= 3;
}

struct Use {
  std::size_t worker = 0;
  std::uint64_t written = 0;
};
using Uses = boost::container::small_vector<Use, 1>;

}  // namespace

struct CacheModel::Table : Generations<Uses> {
  using Generations::Generations;
};

CacheModel::CacheModel(std::size_t max_keys) : table_(std::make_unique<Table>(max_keys)) {}
CacheModel::CacheModel(CacheModel&&) noexcept = default;
CacheModel& CacheModel::operator=(CacheModel&&) noexcept = default;
CacheModel::~CacheModel() = default;

std::size_t CacheModel::size() const { return table_->size(); }

CacheModel::Cache& CacheModel::cache(std::size_t worker) {
  if (worker >= caches_.size()) caches_.resize(worker + 1);
  return caches_[worker];
}

void CacheModel::served(std::size_t worker, std::span<const PrefixKey> prefixes, std::size_t fresh) {
  const std::uint64_t written = cache(worker).written += fresh;
  for (std::size_t index = 0; index < prefixes.size(); ++index) {
    if (!is_landmark(index) && index + kept_tail < prefixes.size()) continue;
    Uses& uses = (*table_)[prefixes[index].key];
    const auto use = std::ranges::find(uses, worker, &Use::worker);
    (use == uses.end() ? uses.emplace_back() : *use) = {worker, written};
  }
}

// A hit speaks for all younger prefixes too, and a miss for all older ones.
void CacheModel::correct(std::size_t worker, std::size_t age, std::size_t predicted, std::size_t reused) {
  const bool hit = reused * 2 >= predicted;
  if (!hit) cache(worker).written += predicted - reused;
  for (std::size_t other = hit ? 0 : age; other < (hit ? age + 1 : ages); ++other) {
    cache(worker).hits.at(other).add(predicted, hit ? predicted : 0);
  }
}

void CacheModel::clear(std::size_t worker) {
  Cache& cleared = cache(worker);
  cleared.void_before = ++cleared.written;
}

std::vector<Holding> CacheModel::holdings(std::span<const PrefixKey> prefixes, std::size_t workers) const {
  const auto promise = [](const Holding& holding) { return static_cast<double>(holding.tokens) * holding.chance; };
  std::vector<Holding> out;
  for (std::size_t index = prefixes.size(); index-- > 0;) {
    const Uses* uses = out.empty() || is_landmark(index) ? table_->peek(prefixes[index].key) : nullptr;
    if (uses == nullptr) continue;
    out.resize(workers);
    for (const Use& use : *uses) {
      const Cache& held = caches_[use.worker];
      if (use.written < held.void_before) continue;
      const std::size_t age = std::min<std::size_t>(std::bit_width(held.written - use.written), oldest);
      const Holding holding{prefixes[index].tokens, age, held.hits[age].value()};
      if (promise(holding) > promise(out[use.worker])) out[use.worker] = holding;
    }
  }
  return out;
}

}  // namespace warmline::router
