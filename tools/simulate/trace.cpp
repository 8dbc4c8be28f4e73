#include "tools/simulate/trace.hpp"

#include <numeric>
#include <unordered_map>
#include <utility>

#include "transcript/keys/key.hpp"

namespace warmline::router::sim {

Trace::Trace(std::vector<TraceEntry> requests, std::size_t block_size, Conversations conversations)
    : requests_(std::move(requests)), block_size_(block_size), naming_(conversations), order_(requests_.size()) {
  name_prefixes();
  std::vector<RequestId> sorted(size());
  std::iota(sorted.begin(), sorted.end(), 0);
  std::ranges::stable_sort(sorted, [&](RequestId a, RequestId b) { return requests_[a].blocks < requests_[b].blocks; });
  for (std::size_t place = 0; place < size(); ++place) order_[sorted[place]] = place;
  if (size() > 1) preamble_ = shared(sorted.front(), sorted.back());
}

// A request joins the conversation of the latest one that it shares its deepest prefix with, if that prefix is more
// than one block and at least half of the earlier prompt.
void Trace::name_prefixes() {
  struct Prefix {
    std::int64_t name = 0;
    RequestId latest = 0;
  };
  std::unordered_map<Key, Prefix, KeyHash> prefixes;
  double cached = 0;
  double total = 0;
  for (RequestId id = 0; id < size(); ++id) {
    TraceEntry& request = requests_[id];
    std::size_t known = 0;
    RequestId earlier = 0;
    std::uint64_t parent = naming_ == Conversations::apart ? ~request.conversation : ~0ULL;
    for (std::int64_t& block : request.blocks) {
      const Key key{parent, static_cast<std::uint64_t>(block) + parent * 0x9e3779b97f4a7c15ULL};
      const auto [found, fresh] = prefixes.try_emplace(key, Prefix{static_cast<std::int64_t>(prefixes.size()), id});
      if (!fresh) {
        ++known;
        earlier = std::exchange(found->second.latest, id);
      }
      block = found->second.name;
      parent = static_cast<std::uint64_t>(block);
    }
    if (naming_ == Conversations::inferred) {
      const bool joins = known > 1 && known * 2 >= requests_[earlier].blocks.size();
      request.conversation = joins ? requests_[earlier].conversation : conversations_;
    }
    conversations_ = std::max(conversations_, request.conversation + 1);
    cached += static_cast<double>(std::min(known * block_size_, request.input));
    total += static_cast<double>(request.input);
  }
  prefixes_ = prefixes.size();
  ceiling_ = total > 0 ? cached / total : 0;
}

std::size_t Trace::shared(RequestId a, RequestId b) const {
  const TraceEntry& one = requests_[a];
  const TraceEntry& other = requests_[b];
  if (a == b) return one.input;
  std::size_t low = 0;
  for (std::size_t high = std::min(one.blocks.size(), other.blocks.size()); low < high;) {
    const std::size_t middle = std::midpoint(low, high);
    if (one.blocks[middle] == other.blocks[middle]) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return std::min({low * block_size_, one.input, other.input});
}

std::size_t Trace::repeated(RequestId id) const {
  const TraceEntry& request = requests_[id];
  const std::size_t whole = std::min(request.input / block_size_, request.blocks.size()) * block_size_;
  return whole > preamble_ ? whole : request.input;
}

SharedTokens Trace::tokens(RequestId id) const {
  const TraceEntry& request = requests_[id];
  auto tokens = std::make_shared<Tokens>();
  tokens->reserve(request.input);
  for (const std::int64_t block : request.blocks) {
    tokens->resize(std::min(tokens->size() + block_size_, request.input), static_cast<Token>(block));
  }
  tokens->resize(request.input, static_cast<Token>(prefixes_ + id));
  return tokens;
}

PromptSet::Closest PromptSet::closest(RequestId id) const {
  Closest best;
  const auto consider = [&](RequestId other) {
    const std::size_t shared = trace_->shared(id, other);
    const bool shorter = (*trace_)[other].input < (*trace_)[best.request].input;
    if (shared > best.shared || (shared == best.shared && shorter)) best = {other, shared};
  };
  const auto after = prompts_.lower_bound(trace_->order(id));
  if (after != prompts_.end()) consider(after->second);
  if (after != prompts_.begin()) consider(std::prev(after)->second);
  return best;
}

}  // namespace warmline::router::sim
