#include "router/placement.hpp"

#include <map>
#include <tuple>

#include "router/caches/cache_options.hpp"
#include "router/queue/deferral.hpp"
#include "router/slots/pauses.hpp"
#include "router/slots/payoff.hpp"

namespace warmline::router {
namespace {

// How many frontiers are priced that the prompt shares only a part of.
constexpr std::size_t partial_matches = 16;
// Taken for a prompt whose size is not known.
constexpr std::size_t assumed_tokens = 1024;
// Costs this close are equal within their error, and tokens decide.
constexpr Seconds tolerance{0.03};
// The least that it costs to evict a conversation while a slot is empty.
constexpr Seconds needless_eviction{5};
// The most that saving a block may add to its prefill, before anything else has brought it.
constexpr double speculative_share = 0.2;
// The most tokens that a raw prompt's next version drops. Past that, the old version is worth a save.
constexpr std::size_t most_revised = 4096;

struct Option {
  std::size_t worker = 0;
  std::optional<std::size_t> slot;
  bool wait = false;
  std::size_t resume = 0;
  std::size_t destroyed = 0;
  Seconds work{};
  Seconds cost{};
  bool own = false;  // the slot holds this conversation
  std::size_t rank = 0;
};

// How a prompt relates to one slot's frontier.
struct Overlap {
  std::size_t shared = 0;
  std::size_t resume = 0;
  std::size_t destroyed = 0;
  bool follows = false;
};

// The quicker of prefilling from a slot's own state and restoring a snapshot into it.
struct Start {
  std::size_t resume = 0;
  Seconds work{};
  bool restores = false;
};

bool has_room(const WorkerState& worker) {
  return !worker.is_at_limit() && (worker.shape.slots == 0 || worker.unslotted < worker.shape.slots);
}

// The engine picks the slots, so no reuse is planned, and all leases on the worker must end first.
std::optional<Choice> place_whole(const RouteRequest& request, const FleetView& fleet) {
  std::optional<std::size_t> lightest;
  bool known = false;
  const auto rank = [&](std::size_t i) { return std::pair(fleet.workers[i].tally.load, fleet.workers[i].last_grant); };
  for (std::size_t i = 0; i < fleet.workers.size(); ++i) {
    if (!is_eligible(request, fleet.workers, i)) continue;
    known = known || fleet.workers[i].id == request.affinity;
    if (has_room(fleet.workers[i]) && (!lightest || rank(i) < rank(*lightest))) lightest = i;
  }
  if (!lightest) return std::nullopt;
  const WorkerState& worker = fleet.workers[*lightest];
  Choice choice{.worker = *lightest, .wait = worker.tally.idle < worker.slots.size()};
  const std::size_t length = std::max<std::size_t>(request.length(), 1);
  choice.estimate = {.work = worker.speeds.prefill.time(0, length), .length = length};
  if (request.continues) choice.plan.loss = known ? Reason::slot_busy : Reason::worker_lost;
  return choice;
}

class Decision {
 public:
  Decision(const RouteRequest& request, const FleetView& fleet, Seconds waited, std::optional<std::size_t> only = {})
      : request_(request),
        fleet_(fleet),
        length_(request.length() == 0 ? assumed_tokens : request.length()),
        waited_(waited),
        only_(only) {
    if (request.prompt.tokens) tokens_ = *request.prompt.tokens;
    matches_ = fleet.frontiers.matches(request.scope, tokens_, partial_matches);
  }

  std::optional<Choice> choose() {
    if (const std::optional<Option> own = own_slot()) return finish(*own);
    if (const std::optional<Option> own = slot_to_shift()) return finish(*own);
    for (std::size_t w = 0; w < fleet_.workers.size() && !vacancy_; ++w) {
      const Tally& tally = fleet_.workers[w].tally;
      if (tally.idle > 0 && tally.spare_tokens == 0 && usable(w)) vacancy_ = w;
    }
    for (const Match match : matches_) offer_frontier(match);
    for (std::size_t w = 0; w < fleet_.workers.size(); ++w) {
      if (!usable(w)) continue;
      fleet_.workers[w].pinned() ? offer_spare(w) : offer_unslotted(w);
    }
    return best_ ? std::optional(finish(*best_)) : std::nullopt;
  }

 private:
  [[nodiscard]] Prices prices(std::size_t w) const {
    return {fleet_.workers[w], 0, fleet_.terms, fleet_.arrivals, fleet_.now};
  }

  [[nodiscard]] bool came_from(const WorkerState& worker) const {
    return request_.continues && worker.id == request_.affinity;
  }

  // Whether the prompt repeats all of the latest one in a slot, or is its next version.
  [[nodiscard]] bool follows(const Frontier& frontier, std::size_t shared) const {
    if (frontier.prompt == 0 || shared >= frontier.prompt) return frontier.prompt > 0;
    return request_.is_raw && frontier.prompt - shared < std::min(shared, most_revised);
  }

  // The tokens past the `shared` ones that the engine would move into place.
  [[nodiscard]] std::size_t shiftable(const WorkerState& worker, const Frontier& frontier, std::size_t shared) const {
    const bool shifts = request_.shifts.value_or(worker.shape.shifts) && worker.shape.rewind == Rewind::free &&
                        !fleet_.rules.restrictive() && frontier.scope == request_.scope;
    return shifts ? frontier.shiftable(tokens_, shared) : 0;
  }

  [[nodiscard]] bool usable(std::size_t w) const {
    const WorkerState& worker = fleet_.workers[w];
    return only_.value_or(w) == w && is_eligible(request_, fleet_.workers, w) &&
           (worker.unslotted == 0 || !worker.pinned());
  }

  const Restorable& restorable(std::size_t w) {
    const WorkerShape& shape = fleet_.workers[w].shape;
    const std::tuple kind(shape.identity, shape.restored_rewind, shape.context);
    if (latest_ != nullptr && latest_->first == kind) return latest_->second;
    const auto [found, fresh] = restorable_.try_emplace(kind);
    if (fresh && shape.identity) {
      found->second = fleet_.catalog.lookup(request_.scope, shape.identity, tokens_, fleet_.rules,
                                            shape.restored_rewind, fleet_.now, shape.context);
    }
    latest_ = &*found;
    return found->second;
  }

  [[nodiscard]] Overlap overlap(const WorkerState& worker, const Frontier& frontier, std::size_t shared) const {
    const Rewind rewind = worker.shape.rewind;
    std::size_t resume = frontier.resume(fleet_.rules.resume(shared, tokens_.size()), rewind);
    if (!fleet_.rules.admits(resume)) resume = fleet_.rules.snap(rewind == Rewind::free ? resume : 0);
    // However far it got, the engine goes on from there.
    if (frontier.is_interrupted && follows(frontier, shared) && !fleet_.rules.restrictive())
      resume = fleet_.rules.resume(shared, tokens_.size());
    return {shared, resume, frontier.size() - shared, follows(frontier, shared)};
  }

  Start start(std::size_t w, std::size_t resume) {
    const Speeds& speeds = fleet_.workers[w].speeds;
    const Seconds cold = speeds.prefill.time(0, length_);
    const Seconds held = speeds.prefill.time(0, resume);
    const Start own{resume, cold - speeds.live.value() * held};
    const Restorable& disk = restorable(w);
    // Distrust only steers a turn to other workers: here the restore is still tried, or trust could never return.
    if (!restore_pays(speeds, disk, resume)) return own;
    const Seconds restored = speeds.prefill.time(0, disk.resume);
    const Seconds work = speeds.restore.time(disk.best->position) + cold - speeds.restored.value() * restored;
    return {disk.resume, std::min(work, own.work), true};
  }

  // The slot whose latest prompt this one follows is not priced against others, unless a deeper state exists.
  std::optional<Option> own_slot() {
    for (const Match match : matches_) {
      const auto [w, s] = where(match);
      const Slot& slot = fleet_.workers[w].slots[s];
      if (match.shared + few_tokens < matches_.front().shared) break;
      if (!follows(slot.frontier, match.shared) || slot.phase == Phase::serving || !usable(w)) continue;
      if (restorable(w).resume > match.shared + few_tokens) break;
      const Seconds work = prices(w).prefill(match.shared, length_, 1);
      const bool wait = slot.phase != Phase::idle || fleet_.workers[w].is_at_limit();
      return Option{.worker = w, .slot = s, .wait = wait, .resume = match.shared, .work = work, .own = true};
    }
    return std::nullopt;
  }

  // A window that has slid belongs in the slot that had it, if shifting gives it more there than any other state does.
  std::optional<Option> slot_to_shift() {
    for (const Match match : matches_) {
      const auto [w, s] = where(match);
      const Slot& slot = fleet_.workers[w].slots[s];
      if (slot.phase == Phase::serving || !usable(w)) continue;
      const std::size_t resume = match.shared + shiftable(fleet_.workers[w], slot.frontier, match.shared);
      const std::size_t elsewhere = std::max(matches_.front().shared, resume > match.shared ? restorable(w).resume : 0);
      if (resume <= elsewhere + few_tokens) continue;
      const bool wait = slot.phase != Phase::idle || fleet_.workers[w].is_at_limit();
      const Seconds work = prices(w).prefill(resume, length_, 1);
      return Option{.worker = w, .slot = s, .wait = wait, .resume = resume, .work = work, .own = true};
    }
    return std::nullopt;
  }

  void offer(Option option) {
    if (const WorkerState& worker = fleet_.workers[option.worker];
        worker.is_at_limit() && !std::exchange(option.wait, true))
      option.cost += prices(option.worker).wait(worker.requests, worker.ranks[0].workload.busy_until());
    if (option.wait) option.cost += (hesitation / 2) + std::max(waited_ - patience, Seconds{});
    if (option.wait && !fleet_.terms.waiting) option.cost += std::chrono::hours(24);
    const auto rank = [&](const Option& of) {
      const WorkerState& worker = fleet_.workers[of.worker];
      const std::size_t load = of.slot ? worker.tally.load : worker.ranks[of.rank].load();
      return std::tuple(~of.resume, of.destroyed, static_cast<double>(load) / worker.settings.weight, worker.next_turn,
                        worker.last_grant, worker.ranks[of.rank].workload.busy_until());
    };
    if (option.cost > least_ + tolerance) return;
    least_ = std::min(least_, option.cost);
    if (!best_ || best_->cost > least_ + tolerance || rank(option) < rank(*best_)) best_ = option;
  }

  // Whether another prompt's frontier may be overwritten for the sake of its prefix. A side request never qualifies.
  // While a slot is empty, conversations that share a system prompt should each get their own.
  // But one that the request edits has had its day, and one that is saved first is not lost.
  bool is_worth_taking(const WorkerState& worker, const Overlap& with) {
    const bool goes_on = request_.continues && worker.shape.identity && with.resume > request_.block_end + few_tokens;
    if (request_.edits && with.resume > (vacancy_ ? restorable(*vacancy_).resume : 0) + few_tokens) return true;
    if (with.resume <= with.destroyed && !goes_on) return false;
    if (!vacancy_) return true;
    const std::size_t elsewhere = restorable(*vacancy_).resume;
    if (request_.continues) return with.resume > std::max(elsewhere, request_.block_end) + few_tokens;
    return with.resume >= elsewhere + fleet_.policy.mark_gap;
  }

  [[nodiscard]] Seconds saving(const WorkerState& worker, std::size_t tokens, bool saved) const {
    const bool is_due = !saved && worker.shape.identity && tokens >= fleet_.policy.min_tokens;
    return is_due && save_pays(worker.speeds, 0, tokens, SaveTime::in_use) ? worker.speeds.save.time(tokens)
                                                                           : Seconds{};
  }

  void offer_frontier(Match match) {
    const auto [w, s] = where(match);
    const WorkerState& worker = fleet_.workers[w];
    const Slot& slot = worker.slots[s];
    if (!usable(w)) return;
    const Overlap with = overlap(worker, slot.frontier, match.shared);
    const Prices price = prices(w);
    // A conversation that has replaced its last message may be back before its slot is settled.
    const bool is_free = slot.phase == Phase::idle || (slot.phase == Phase::upkeep && request_.continues);
    if (!with.follows && (!is_free || !is_worth_taking(worker, with))) return;
    const Start begin = start(w, with.follows && slot.phase != Phase::idle ? with.shared : with.resume);
    Option option{w, s, slot.phase != Phase::idle, begin.resume, with.follows ? 0 : with.destroyed, begin.work};
    option.cost = price.entry(came_from(worker)) + price.work(option.work);
    if (!with.follows) {
      const Seconds save = saving(worker, slot.frontier.size(), slot.saved);
      option.work += save;
      option.cost += save + price.eviction(with.shared, slot.frontier.size(), slot.frontier.used);
    }
    const Seconds wait = slot.phase == Phase::serving ? price.wait(1, slot.leased) : Seconds{};
    // An empty slot shows that the fleet has time to spare, so a wait must pay for the request itself.
    if (vacancy_ && wait > worker.speeds.prefill.time(0, with.shared)) return;
    option.cost += wait;
    offer(option);
  }

  // What the spare slot happens to share earns no credit: that would draw side requests to long conversations.
  void offer_spare(std::size_t w) {
    const WorkerState& worker = fleet_.workers[w];
    const Tally& tally = worker.tally;
    const Prices price = prices(w);
    const Start begin = start(w, 0);
    Option option{.worker = w, .resume = begin.resume, .work = begin.work};
    option.cost = price.entry(came_from(worker)) + price.work(begin.work);
    if (option.cost > least_ + tolerance) return;
    if (tally.idle == 0 || tally.leased_tokens < tally.spare_tokens) offer_next_free(option);
    if (tally.idle == 0) return;
    const Seconds save = saving(worker, tally.spare_tokens, tally.spare_saved);
    option.slot = tally.spare;
    option.destroyed = tally.spare_tokens;
    option.work += save;
    option.cost += save + price.eviction(0, tally.spare_tokens, tally.spare_used);
    if (vacancy_ && tally.spare_tokens > 0) {
      option.cost += return_chance(tally.spare_used, fleet_.now) * (needless_eviction + begin.work);
    }
    offer(option);
  }

  void offer_next_free(Option option) {
    const WorkerState& worker = fleet_.workers[option.worker];
    const Tally& tally = worker.tally;
    const Prices price = prices(option.worker);
    option.wait = true;
    option.destroyed = tally.leased_tokens;
    option.cost += saving(worker, tally.leased_tokens, false) + price.eviction(0, tally.leased_tokens, fleet_.now);
    const bool in_upkeep = tally.load + tally.idle < worker.slots.size();
    if (!in_upkeep) option.cost += price.wait(tally.load, worker.ranks[0].workload.busy_until());
    offer(option);
  }

  const CacheOptions& caches() { return caches_ ? *caches_ : caches_.emplace(request_, fleet_, length_); }

  void offer_unslotted(std::size_t w) {
    for (std::size_t rank = 0; rank < fleet_.workers[w].shape.ranks; ++rank) {
      const CacheOption option = caches().on({w, rank});
      const Estimate& estimate = option.estimate;
      // A prefix that conversations share wins no tie: that would draw them all to one worker.
      const std::size_t own = estimate.resume - std::min(estimate.resume, estimate.shared);
      offer({.worker = w, .wait = option.is_full, .resume = own, .cost = option.cost, .rank = rank});
    }
  }

  Choice finish_unslotted(Choice choice, const Deferral& deferral) {
    const CacheOption option = caches().on({choice.worker, choice.rank});
    choice.estimate = option.estimate;
    choice.cached = option.cached;
    choice.is_held = option.would_thrash && deferral.for_working_set(choice);
    choice.wait = choice.wait || choice.is_held || deferral.behind_prefill(choice);
    choice.plan.source = option.source;
    const WorkerState* home = request_.continues ? find_worker(fleet_.workers, request_.affinity) : nullptr;
    if (home == nullptr || home->pinned() || !home->takes_turns() || request_.affinity_rank >= home->shape.ranks) {
      choice.plan.loss = loss(choice);
      return choice;
    }
    const CacheId its_cache{static_cast<std::size_t>(home - fleet_.workers.data()), request_.affinity_rank};
    const bool is_there = its_cache == CacheId{choice.worker, choice.rank};
    choice.plan.loss = is_there ? option.loss : caches().on(its_cache).loss.value_or(Reason::slot_busy);
    return choice;
  }

  // Conversations that start together on a fleet with empty slots would each prefill their system block in one of them.
  [[nodiscard]] bool expects_siblings(const Choice& choice) const {
    const WorkerState& worker = fleet_.workers[choice.worker];
    if (!vacancy_ || request_.continues || request_.block_end < fleet_.policy.min_tokens) return false;
    if (worker.speeds.save.time(request_.block_end) >
        speculative_share * worker.speeds.prefill.time(0, request_.block_end))
      return false;
    const auto is_empty = [](const Slot& slot) { return slot.phase == Phase::idle && slot.frontier.size() == 0; };
    std::ptrdiff_t empty = 0;
    for (std::size_t w = 0; w < fleet_.workers.size() && empty < 2; ++w) {
      const WorkerState& other = fleet_.workers[w];
      if (usable(w) && other.shape.identity == worker.shape.identity)
        empty += std::ranges::count_if(other.slots, is_empty);
    }
    return empty >= 2;
  }

  Choice finish(const Option& option) {
    const Deferral deferral{request_, fleet_, waited_};
    Choice choice{.worker = option.worker, .rank = option.rank, .slot = option.slot, .wait = option.wait};
    choice.estimate = {.work = option.work, .length = length_, .resume = option.resume};
    if (!fleet_.workers[option.worker].pinned()) return finish_unslotted(std::move(choice), deferral);
    if (!option.wait && !option.own &&
        (deferral.behind_prefill(choice) || deferral.for_return(choice, option.destroyed))) {
      choice.wait = true;
      choice.slot.reset();
    }
    if (choice.wait) return choice;
    plan_slot(choice);
    if (deferral.for_block(choice, matches_) || deferral.for_fork(choice, matches_))
      return {.worker = choice.worker, .wait = true, .estimate = {.length = length_}};
    choice.plan.loss = loss(choice);
    return choice;
  }

  [[nodiscard]] std::optional<Edit> edit(const Restorable& disk) const {
    if (!request_.edits) return std::nullopt;
    if (!matches_.empty() && matches_.front().shared >= disk.shared) {
      const auto [w, s] = where(matches_.front());
      const Frontier& frontier = fleet_.workers[w].slots[s].frontier;
      const std::size_t end = frontier.prompt > 0 ? std::min(frontier.prompt, frontier.size()) : frontier.size();
      return Edit{TokenSpan(*frontier.tokens).first(end), matches_.front().shared};
    }
    return disk.closest != nullptr ? std::optional(Edit{*disk.closest->tokens, disk.shared}) : std::nullopt;
  }

  void plan_slot(Choice& choice) {
    const WorkerState& worker = fleet_.workers[choice.worker];
    const Frontier& frontier = worker.slots[*choice.slot].frontier;
    const auto match = std::ranges::find(matches_, slot_state(choice.worker, *choice.slot), &Match::state);
    std::size_t shared = match == matches_.end() ? 0 : match->shared;
    if (shared == 0 && frontier.tokens && frontier.scope == request_.scope) {
      shared = common_prefix(TokenSpan(*frontier.tokens), tokens_);
    }
    const Overlap with = overlap(worker, frontier, shared);
    const std::size_t moved = shiftable(worker, frontier, shared);
    const Start begin = start(choice.worker, with.resume + moved);
    const Restorable& disk = restorable(choice.worker);
    Plan& out = choice.plan;
    out.shifts = moved > 0 && !begin.restores;
    out.resume = out.shifts ? with.resume : begin.resume;
    if (begin.restores) {
      out.source = Source::snapshot;
      out.restore = *disk.best;
    } else if (with.destroyed == 0 && shared > 0 && (with.resume > 0 || frontier.unsettled())) {
      out.source = Source::live;
    } else if (with.resume > few_tokens) {
      out.source = Source::prefix;
    }
    if (!with.follows) out.save = unsaved_point(frontier, worker, fleet_, 1, SaveTime::in_use);
    // An engine may have checkpoints that are not known, as at the start of a user's message.
    const bool fragile = worker.shape.rewind == Rewind::checkpoints && !with.follows && shared <= few_tokens;
    const bool useless = with.resume == 0 && (fragile || fleet_.rules.restrictive());
    // A sketch does not show which shifted tokens a real prompt would reuse.
    const bool is_unsure = frontier.shifted_from != SIZE_MAX && !frontier.exact && request_.prompt.exact;
    out.clear = !out.restore && (frontier.scope != request_.scope || useless || is_unsure);
    const bool is_shifted = out.shifts || (!out.restore && !out.clear && frontier.shifted_from < out.resume);
    if (worker.shape.identity && request_.prompt.exact && !tokens_.empty() && !is_shifted) {
      const std::size_t seen = std::max(matches_.empty() ? 0 : matches_.front().shared, disk.shared);
      const std::size_t end = std::min(request_.prompt.history_end, text_prefix(tokens_));
      const Landmarks at{request_.block_end, end, out.resume, seen, disk.marks, expects_siblings(choice)};
      out.marks = plan_marks(at, fleet_.policy, fleet_.rules, worker.shape.rewind);
      // A mark is saved once for many turns, so each restore need only gain something.
      std::erase_if(out.marks, [&](Mark mark) { return !save_pays(worker.speeds, 0, mark.position, SaveTime::idle); });
    }
    if (worker.shape.rewind == Rewind::checkpoints && worker.shape.checkpoints > 0 && request_.prompt.exact &&
        !tokens_.empty() && !fleet_.rules.restrictive())
      out.pauses = plan_pauses(request_, out, edit(disk), worker.shape.micro_batch);
    std::size_t written = out.save.value_or(0);
    for (const Mark& mark : out.marks) written += mark.position;
    choice.estimate = {begin.work + worker.speeds.save.time(written), length_, out.resume};
  }

  // Why a deeper state than the chosen one goes unused.
  [[nodiscard]] std::optional<Reason> loss(const Choice& choice) const {
    const auto reason = [](const WorkerState& holder) {
      return holder.takes_turns() ? Reason::slot_busy : Reason::worker_lost;
    };
    for (const Match match : matches_) {
      const auto [w, s] = where(match);
      const Slot& slot = fleet_.workers[w].slots[s];
      if (match.shared <= choice.estimate.resume + few_tokens) break;
      if (w == choice.worker && s == choice.slot) continue;
      const bool out_of_reach = !usable(w) || slot.phase == Phase::serving;
      if (follows(slot.frontier, match.shared) || (request_.continues && out_of_reach))
        return reason(fleet_.workers[w]);
    }
    if (!request_.continues) return std::nullopt;
    const WorkerState* home = find_worker(fleet_.workers, request_.affinity);
    if (home == nullptr) return choice.slot ? std::nullopt : std::optional(Reason::worker_lost);
    return choice.slot && home->pinned() ? std::nullopt : std::optional(reason(*home));
  }

  using Restorables = std::map<std::tuple<Key, Rewind, std::size_t>, Restorable>;

  const RouteRequest& request_;
  const FleetView& fleet_;
  std::size_t length_;
  Seconds waited_;
  std::optional<std::size_t> only_;
  std::optional<CacheOptions> caches_;
  TokenSpan tokens_;
  std::vector<Match> matches_;
  Restorables restorable_;
  const Restorables::value_type* latest_ = nullptr;
  std::optional<std::size_t> vacancy_;  // a worker with an empty slot
  std::optional<Option> best_;
  Seconds least_ = std::chrono::years(1);
};

}  // namespace

bool is_available(const RouteRequest& request, std::span<const WorkerState> workers, std::size_t index) {
  const WorkerState& worker = workers[index];
  const bool fits = worker.shape.context == 0 || !request.prompt.exact || request.prompt.size() < worker.shape.context;
  // Tokens that are prefilled without a lease might overwrite another conversation's slot.
  if (request.is_idle_work && (!worker.takes_idle_work() || (request.prompt.tokens && !worker.pinned()))) return false;
  return worker.takes_turns() && fits && request.only.value_or(index) == index &&
         (request.avoid.empty() || std::ranges::find(request.avoid, index) == request.avoid.end());
}

bool is_eligible(const RouteRequest& request, std::span<const WorkerState> workers, std::size_t index) {
  for (std::size_t other = 0; workers[index].settings.only_prefills && other < workers.size(); ++other) {
    if (!workers[other].settings.only_prefills && is_available(request, workers, other)) return false;
  }
  return is_available(request, workers, index);
}

const WorkerState* find_worker(std::span<const WorkerState> workers, std::uint64_t id) {
  const WorkerState* found = nullptr;
  for (const WorkerState& worker : workers) {
    if (worker.id == id && (found == nullptr || worker.up)) found = &worker;
  }
  return found;
}

std::optional<Destination> agreed_worker(Home home, std::span<const std::size_t> avoid,
                                         std::span<const WorkerState> workers) {
  std::vector<std::size_t> indices;
  std::vector<Site> sites;
  for (std::size_t w = 0; w < workers.size(); ++w) {
    const WorkerState& worker = workers[w];
    if (!worker.takes_turns() || worker.settings.only_prefills || std::ranges::count(avoid, w) > 0) continue;
    if (worker.shape.slots > 0) return std::nullopt;
    const std::size_t limit = worker.settings.max_concurrent;
    sites.push_back({worker.shape.place, worker.load() + worker.foreign() + worker.shared.foreign,
                     limit == 0 ? worker.shared.capacity : limit, worker.settings.weight});
    indices.push_back(w);
  }
  if (sites.empty()) return std::nullopt;
  // A first turn has little to find at home, and many conversations may open with the same words.
  const auto site = std::ranges::find(sites, home.place, &Site::place);
  if (!home.continues && (site == sites.end() || site->load > site->capacity)) home.place = 0;
  const Destination destination = rendezvous(sites, home);
  return Destination{indices[destination.site], destination.loss};
}

std::optional<Choice> place(const RouteRequest& request, const FleetView& fleet, Seconds waited) {
  if (request.whole_worker) {
    // A known prompt has a slot of its own, from which the engine copies it to others.
    std::optional<Choice> choice = request.prompt.tokens ? Decision(request, fleet, waited).choose() : std::nullopt;
    if (!choice) return place_whole(request, fleet);
    const WorkerState& worker = fleet.workers[choice->worker];
    choice->wait = choice->wait || worker.tally.idle < worker.slots.size();
    return choice;
  }
  // KV events tell every replica where a conversation is.
  if (!request.home || (request.home->place == 0 && request.blocks)) return Decision(request, fleet, waited).choose();
  const std::optional<Destination> agreed = agreed_worker(*request.home, request.avoid, fleet.workers);
  const std::optional<std::size_t> only = agreed && !request.only ? std::optional(agreed->site) : std::nullopt;
  std::optional<Choice> choice = Decision(request, fleet, waited, only).choose();
  if (!choice) return choice;
  if (agreed) choice->moved = agreed->loss;
  const bool is_at_home = request.home->continues && fleet.workers[choice->worker].shape.place == request.home->place;
  if (is_at_home && !choice->slot && !choice->cached) choice->plan = {.source = Source::live};
  return choice;
}

}  // namespace warmline::router
