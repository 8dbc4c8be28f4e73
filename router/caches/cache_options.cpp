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
  for (const Holding& holding : holdings_.caches) note_offloaded(holding);
  for (const Holding& holding : holdings_.former) {
    if (holding.chance > 0) note_offloaded(holding);
  }
}

void CacheOptions::note_offloaded(const Holding& holding) {
  const auto offload_of = [&](const Holding& of) -> const Offload& { return fleet_.workers[of.cache.worker].offload; };
  if (!offload_of(holding).may_exist()) return;
  const auto rival = std::ranges::find(offloaded_, offload_of(holding).group(),
                                       [&](const Holding& other) { return offload_of(other).group(); });
  if (rival == offloaded_.end()) {
    offloaded_.push_back(holding);
  } else if (holding.tokens > rival->tokens) {
    *rival = holding;
  }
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
  const WorkerState& worker = fleet_.workers[cache.worker];
  if (worker.id != request_.affinity || cache.rank != request_.affinity_rank) return {};
  if (worker.offload.may_exist() && holdings_.formerly_in(cache) != nullptr) return {};
  return {.tokens = request_.continues ? length_ * 3 / 4 : std::max(request_.block_end, length_ / 4),
          .age = CacheModel::oldest};
}

std::optional<Fetch> CacheOptions::told(CacheId cache, std::size_t kept, Holding& held) const {
  const WorkerState& worker = fleet_.workers[cache.worker];
  if (const std::optional<Located>& located = request_.located; located && located->worker == worker.id) {
    held = {.tokens = std::min(located->in_memory, length_), .age = held.age};
    return Fetch{.from = held.tokens, .to = std::clamp(located->on_disk, held.tokens, length_), .chance = 1};
  }
  const BlockIndex* blocks = request_.blocks ? fleet_.caches.blocks(cache) : nullptr;
  if (blocks == nullptr) return std::nullopt;
  const Seconds pending_since = worker.ranks[cache.rank].workload.pending_since(fleet_.now);
  const std::size_t on_gpu = blocks->held(*request_.blocks, Tier::gpu);
  const std::size_t anywhere = blocks->held(*request_.blocks);
  // Events do not show what the requests that are still to be prefilled will push out.
  const std::size_t seen = std::min(on_gpu, pending_since < fleet_.now ? kept : SIZE_MAX);
  const std::size_t reach = anywhere > on_gpu ? anywhere : seen;
  const bool is_told = blocks->is_complete() && held.sent + event_delay < pending_since;
  if (!is_told && reach < held.tokens) return std::nullopt;
  held = {.tokens = seen, .age = held.age};
  return Fetch{seen, reach > seen ? blocks->held(*request_.blocks, Tier::host) : 0, reach, 1};
}

Fetch CacheOptions::supposed(CacheId cache, Fetch best) const {
  const WorkerState& worker = fleet_.workers[cache.worker];
  const Offload& offload = worker.offload;
  const Fetch known = best;
  const auto promise = [](const Fetch& fetch) {
    // A sibling that is not known as one promises nothing, but the turn will show whether it is.
    constexpr double hunch = 0.001;
    return static_cast<double>(fetch.to - fetch.from) * std::max(fetch.chance, hunch);
  };
  const auto offer = [&](const Holding& holding, Origin origin, double chance) {
    const std::size_t to = offload.whole_chunks(std::min(scaled(holding.tokens), length_));
    const Fetch fetch{known.from, known.host_end, to, chance, origin, holding.age, holding.cache.worker};
    if (to > known.to + few_tokens && promise(fetch) > promise(best)) best = fetch;
  };
  const Holding* own = holdings_.in(cache);
  const Holding* former = holdings_.formerly_in(cache);
  // Where the GPU's capacity is not told, the one that is learned takes in the lower tiers.
  if (own != nullptr && worker.shape.kv_tokens > 0)
    offer(*own, Origin::evicted, offload.chance(Origin::evicted, own->age));
  if (former != nullptr && former->chance > 0)
    offer(*former, Origin::restarted, offload.chance(Origin::restarted, former->age));
  const auto is_slight = [&](const Holding* had) { return had == nullptr || scaled(had->tokens) <= shared_; };
  for (const Holding& other : offloaded_) {
    const Offload& theirs = fleet_.workers[other.cache.worker].offload;
    if (other.cache == cache) continue;
    if (offload.group() != 0 && offload.group() == theirs.group()) {
      offer(other, Origin::sibling, offload.chance(Origin::sibling, other.age));
    } else if (offload.may_join(theirs) && is_slight(own) && is_slight(former)) {
      offer(other, Origin::sibling, 0);
    }
  }
  return best;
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

std::optional<Reason> CacheOptions::loss(CacheId cache, std::size_t sent, std::size_t held, bool is_told) const {
  const auto is_much = [&](std::size_t had, std::size_t has) {
    return has * 2 < had + shared_ && has + few_tokens < had;
  };
  const Holding* own = holdings_.in(cache);
  const Holding* former = holdings_.formerly_in(cache);
  const std::size_t since = std::max(own != nullptr ? scaled(own->tokens) : 0, is_told ? held : 0);
  if (former != nullptr && is_much(scaled(former->tokens), since)) return Reason::worker_lost;
  return is_much(sent, held) ? std::optional(Reason::evicted) : std::nullopt;
}

Seconds CacheOptions::reading_time(const WorkerState& worker, const Fetch& fetch, bool is_located) const {
  const PrefillCurve& curve = worker.speeds.prefill;
  const Seconds prefill = curve.time(fetch.from, fetch.to);
  // An engine's own estimate covers the rest of the prefill too. It reads only what is quicker to read.
  if (is_located && curve.measured())
    return std::clamp(request_.located.value().wait - curve.time(fetch.to, length_), Seconds{}, prefill);
  // A guess must not keep turns away from a tier, or it would never be corrected.
  const Seconds time = worker.offload.time(fetch);
  return worker.offload.is_timed() ? time : std::min(time, prefill / 4);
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
  const std::optional<Fetch> shown = told(cache, kept, held);
  Fetch fetch = shown.value_or(Fetch{.from = held.tokens, .to = held.tokens});
  const bool is_located = request_.located && request_.located->worker == worker.id;
  if (worker.offload.may_exist() && !is_located) fetch = supposed(cache, fetch);
  const std::size_t resume = held.tokens + fetch.likely_tokens();
  if (shown || fetch.likely_tokens() > 0) option.cached = resume;

  if (came_from_here) option.loss = loss(cache, sent, held.tokens, shown.has_value());
  const bool is_home = came_from_here && !option.loss;
  // A worker that was only out of reach for a while counts as restarted, so the index still draws the turn there.
  const bool is_hunch = option.loss == Reason::worker_lost && !shown && holdings_.in(cache) == nullptr;
  option.source = is_home ? Source::live : held.tokens > 0 && !is_hunch ? Source::prefix : Source::cold;
  if (fetch.likely_tokens() > few_tokens) option.source = Source::snapshot;

  Seconds work = price.prefill(held.tokens, length_, held.chance);
  option.cost = held.chance * charge(worker, price, held.tokens) + (1 - held.chance) * charge(worker, price, 0);
  if (fetch.to > fetch.from) {
    const Seconds reading = reading_time(worker, fetch, is_located);
    work += fetch.chance * (reading + price.prefill(fetch.to, length_, 1) - work);
    option.cost += fetch.chance * (price.work(reading) + charge(worker, price, fetch.to) - option.cost);
  }
  option.estimate = {work, length_, resume, held.age, shared_, fetch};

  const WorkingSet::UnderWay& others = price.resting();
  option.cost += price.entry(came_from_here);
  if (is_home) option.cost -= held.chance * hesitation;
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
  const Seconds cold = worker.speeds.prefill.time(0, length_);
  const bool reads_back = worker.offload.chance(Origin::evicted, held.age) > 0.5;
  const Seconds per_token = (reads_back ? worker.offload.time({.to = length_}) : cold) / static_cast<double>(length_);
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
