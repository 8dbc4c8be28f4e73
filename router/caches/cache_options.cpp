#include "router/caches/cache_options.hpp"

#include "router/queue/deferral.hpp"

namespace warmline::router {
namespace {

// Events take a moment to come, and an engine sends none for a prompt before it prefills it.
constexpr Seconds event_delay{0.5};
// A prefix is an investment once more conversations than these have brought it.
constexpr double few_users = 4;
// A fleet that is busier than this cannot afford copies of a prefix, until many have brought it.
constexpr double spare_busy = 0.25;
constexpr double many_users = 32;
// Of a cache. The rest is for the turns that are about to grow.
constexpr double usable_share = 0.9;
constexpr double pressure_weight = 0.5;
// The share of an engine's time from which misses no longer fit into it.
constexpr double thrashing_demand = 0.7;

}  // namespace

CacheOptions::CacheOptions(const RouteRequest& request, const FleetView& fleet, std::size_t length)
    : request_(request),
      fleet_(fleet),
      scale_(request.is_counted ? 1 : fleet.arrivals.token_scale.value()),
      length_(request.prompt.tokens ? length : std::max<std::size_t>(scaled(length), 1)),
      holdings_(fleet.caches.holdings(request.prefixes, request.opens())) {
  for (SharedPrefix& prefix : holdings_.shared) prefix.tokens = std::min(scaled(prefix.tokens), length_);
  shared_ = holdings_.shared.empty() ? 0 : holdings_.shared.front().tokens;
}

std::size_t CacheOptions::scaled(std::size_t guessed_tokens) const {
  return static_cast<std::size_t>(static_cast<double>(guessed_tokens) * scale_);
}

// The index outlives the cache model, so after a restart of the proxy it alone says where a conversation was.
Holding CacheOptions::modelled(CacheId cache) const {
  if (const Holding* known = holdings_.in(cache)) {
    Holding held = *known;
    held.tokens = std::min(scaled(held.tokens), length_);
    return held;
  }
  if (fleet_.workers[cache.worker].id != request_.affinity || cache.rank != request_.affinity_rank) return {};
  return {.tokens = request_.continues ? length_ * 3 / 4 : std::max(request_.block_end, length_ / 4),
          .age = CacheModel::oldest};
}

// A prefix that many conversations share is prefilled once for all that follow, so each pays only a part.
Seconds CacheOptions::charge(const WorkerState& worker, const Prices& price, std::size_t resume) const {
  const PrefillCurve& curve = worker.speeds.prefill;
  const double scarcity = std::clamp((fleet_.arrivals.busy(fleet_.now) / spare_busy) - 1, 0.0, 1.0);
  Seconds cost = price.work(curve.time(std::max(resume, shared_), length_));
  for (auto prefix = holdings_.shared.begin(); prefix != holdings_.shared.end(); ++prefix) {
    const std::size_t from = prefix + 1 == holdings_.shared.end() ? 0 : (prefix + 1)->tokens;
    const Seconds time = curve.time(std::max(resume, from), prefix->tokens);
    const auto users = static_cast<double>(prefix->users);
    const double share = std::max(1 / (users * users), scarcity / std::max(users / many_users, 1.0));
    cost += std::max(share * price.work(time), time / std::sqrt(std::max(users / few_users, 1.0)));
  }
  return cost;
}

CacheOption CacheOptions::on(CacheId cache) const {
  const WorkerState& worker = fleet_.workers[cache.worker];
  const Rank& rank = worker.ranks[cache.rank];
  const Prices price(worker, cache.rank, fleet_.terms, fleet_.arrivals, fleet_.now);
  const bool came_from_here =
      request_.continues && worker.id == request_.affinity && cache.rank == request_.affinity_rank;
  CacheOption option{.is_full = worker.is_full(cache.rank)};
  Holding held = modelled(cache);
  const std::size_t sent = held.tokens;

  const std::size_t capacity = worker.shape.is_fleet ? 0 : rank.resting.capacity();
  const std::size_t pinned = capacity == 0 ? 0 : rank.pinned_tokens() + shared_;
  const auto rested = capacity == 0 || held.tokens <= shared_ ? std::nullopt : rank.resting.find(request_.conversation);
  const std::size_t kept = rested ? shared_ + capacity - std::min(capacity, pinned + rested->newer_tokens) : SIZE_MAX;
  held.tokens = std::min(held.tokens, kept);
  if (rested) held.chance = 1;
  if (const BlockIndex* blocks = request_.blocks ? fleet_.caches.blocks(cache) : nullptr) {
    const Seconds pending_since = rank.workload.pending_since(fleet_.now);
    // Events do not show what the requests that are still to be prefilled will push out.
    const std::size_t seen = std::min(blocks->held(*request_.blocks), pending_since < fleet_.now ? kept : SIZE_MAX);
    const bool is_told = blocks->is_complete() && held.sent + event_delay < pending_since;
    if (is_told || seen >= held.tokens) held = {.tokens = *(option.cached = seen), .age = held.age};
  }
  option.was_evicted = came_from_here && held.tokens * 2 < sent + shared_ && held.tokens + few_tokens < sent;
  option.is_home = came_from_here && !option.was_evicted;
  option.estimate = {price.prefill(held.tokens, length_, held.chance), length_, held.tokens, held.age, shared_};

  const WorkingSet::UnderWay others = rank.resting.under_way(fleet_.now);
  option.cost = price.entry(others.conversations - (came_from_here ? std::min(others.conversations, 1.0) : 0));
  option.cost += held.chance * charge(worker, price, held.tokens) + (1 - held.chance) * charge(worker, price, 0);
  if (option.is_home) option.cost -= held.chance * hesitation;
  if (const std::size_t seats = worker.shape.slots > 0 ? worker.shape.slots : rank.seats();
      option.is_full || (seats > 0 && rank.load() >= seats)) {
    option.cost += price.wait(std::max<std::size_t>(seats > 0 ? std::min(seats, rank.load()) : worker.requests, 1),
                              rank.workload.busy_until());
  }

  const std::size_t needed = length_ - std::max(held.tokens, shared_);
  const auto wanted = static_cast<double>(pinned + others.tokens + needed);
  const double overflow = std::min(wanted - usable_share * static_cast<double>(capacity), static_cast<double>(needed));
  const bool is_cold = request_.opens() || held.tokens + (sent / 10) < sent || held.tokens <= shared_;
  if (capacity == 0 || overflow <= 0 || !fleet_.terms.working_set) return option;
  const Seconds per_token = worker.speeds.prefill.time(0, length_) / static_cast<double>(length_);
  const double running = static_cast<double>(rank.workload.own_tokens()) * fleet_.arrivals.continuing() /
                         std::max(worker.speeds.reply.value() + fleet_.arrivals.pause.value(), 0.1);
  // The share of the engine's time that those under way would take if they all missed.
  const double demand = (others.tokens_per_second + running) * per_token.count();
  option.cost += pressure_weight * std::min(demand, 1.0) * price.work(overflow * per_token);
  option.would_thrash = is_cold && demand > thrashing_demand && rank.is_one_engine();
  return option;
}

std::optional<Choice> place_prefill(const RouteRequest& request, const FleetView& fleet, const Choice& decoder) {
  // Handing over has a fixed cost, and moves all of a prompt's KV that the decoder lacks.
  constexpr std::size_t least_fresh_tokens = 512;
  const WorkerState& chosen = fleet.workers[decoder.worker];
  const Rank& rank = chosen.ranks[decoder.rank];
  const bool would_queue =
      (rank.seats() > 0 && rank.load() >= rank.seats()) || (rank.report() && rank.report()->waiting > 0);
  if (!request.may_split || !chosen.shape.splits || chosen.settings.only_prefills || would_queue ||
      decoder.estimate.length < decoder.estimate.resume + least_fresh_tokens)
    return std::nullopt;

  RouteRequest anywhere = request;
  anywhere.only.reset();
  const CacheOptions options(request, fleet, request.length());
  const Prices whole(chosen, decoder.rank, fleet.terms, fleet.arrivals, fleet.now);
  Seconds least = whole.backlog() + whole.work(decoder.estimate.work);
  std::optional<Choice> best;
  for (std::size_t w = 0; w < fleet.workers.size(); ++w) {
    const WorkerState& worker = fleet.workers[w];
    if (!worker.settings.only_prefills || !worker.shape.splits || !is_available(anywhere, fleet.workers, w)) continue;
    for (std::size_t r = 0; r < worker.shape.ranks && !worker.is_at_limit(); ++r) {
      const Estimate estimate = options.on({w, r}).estimate;
      // Its work counts twice: once for this request, and once for the next.
      const Seconds cost = worker.ranks[r].workload.backlog(fleet.now) + 2 * estimate.work;
      if (cost >= least) continue;
      least = cost;
      best = {.worker = w, .rank = r, .estimate = estimate};
    }
  }
  return best;
}

}  // namespace warmline::router
