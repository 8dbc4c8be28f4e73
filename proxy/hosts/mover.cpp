#include "proxy/hosts/mover.hpp"

#include <algorithm>

#include "base/scope_exit.hpp"
#include "telemetry/log.hpp"
#include "telemetry/metric_names.hpp"

namespace warmline::proxy {
namespace {

using workers::FrontKeys;
using workers::host::Arrival;
using workers::host::Handover;
using workers::host::Listing;

constexpr std::size_t most_moves_at_once = 8;
constexpr std::size_t most_remembered_moves = 4096;
constexpr std::size_t failures_to_give_up = 3;  // in a row
// A move that evens out the load must take less than this time, or than this share of a prefill.
constexpr Seconds cheap_move{1};
constexpr double cheap_share_of_prefill = 0.25;
constexpr Seconds balance_backoff{30};  // after such a move has come to nothing
constexpr Seconds move_poll{0.02};
constexpr std::array<std::string_view, 3> arrival_names{"snapshot", "transcript", "failed"};

bool hands_over(const Worker& host) {
  const std::shared_ptr<const workers::Engine> engine = host.engine();
  return engine && engine->profile().hands_over;
}

}  // namespace

struct Mover::Move {
  const Model& model;
  SharedWorker from;
  SharedWorker to;
  std::string_view reason;  // drain, busy, balance, or join for just its system prompt
  Handover::Move what;
  const Cancelled& cancelled;
};

bool Mover::can_give(const Worker& host) {
  const std::shared_ptr<const workers::Engine> engine = host.engine();
  return engine && workers::host::can_give(*engine);
}

// `later` if it was called off, or the conversation has left that host.
Arrival Mover::carry(const Move& move) {
  const Handover source(move.from->engine(), move.cancelled);
  try {
    Arrival arrival = Arrival::later;
    while ((arrival = source.give(move.to->engine(), move.what, bandwidth_)) == Arrival::later && !move.cancelled())
      pause(10 * move_poll);
    return arrival;
  } catch (const Error& error) {
    if (error.status() == 404) return Arrival::later;
    log::warn("a conversation did not move from {} to {}: {}", move.from->name(), move.to->name(), error.what());
    return Arrival::failed;
  }
}

void Mover::count_move(const Model& model, std::string_view reason, Arrival arrival) const {
  homes_.metrics.add(metric::moves, {model.name(), reason, arrival_names.at(static_cast<std::size_t>(arrival))});
}

Mover::Moved Mover::run(const Move& move) {
  const Key request = move.what.keys.request;
  const bool is_whole = !move.what.head_only;
  std::unique_lock lock(mutex_);
  const auto may_begin = [&] { return !under_way_.contains(request) && under_way_.size() < most_moves_at_once; };
  while (!move.cancelled() && !ended_.wait(lock, may_begin, move_poll)) {
  }
  if (move.cancelled() || !may_begin()) return {};
  const auto earlier = std::ranges::find(done_, request, &Done::request);
  if (is_whole && earlier != done_.end() && earlier->from == move.from->name())
    return {earlier->to.lock(), earlier->from};
  under_way_.insert(request);
  lock.unlock();
  const ScopeExit end([&] {
    const std::scoped_lock again(mutex_);
    under_way_.erase(request);
    ended_.notify_all();
  });

  const Arrival arrival = carry(move);
  if (arrival == Arrival::later) return {};
  count_move(move.model, move.reason, arrival);
  if (arrival == Arrival::failed) return {};
  if (move.reason == "balance" && arrival != Arrival::snapshot) {
    Handover(move.to->engine(), move.cancelled).forget(move.what.keys);  // which spares it the prefill
    return {};
  }
  const std::scoped_lock again(mutex_);
  if (is_whole) done_.push_front({request, move.to, move.from->name()});
  if (done_.size() > most_remembered_moves) done_.pop_back();
  return {move.to, move.from->name()};
}

Mover::Moved Mover::fetch(const Model& model, const HomeSearch& search, const SharedWorker& to, bool from_busy,
                          const std::string& tenant, const Cancelled& cancelled) {
  const SharedWorker from = search.home_worker();
  if (!from || !hands_over(*to)) return {};
  const Handover::Move what{search.keys_at_home(), false, tenant, from_busy ? to->prefill_seconds_per_token.load() : 0};
  return run({model, from, to, from_busy ? "busy" : "drain", what, cancelled});
}

SharedWorker Mover::rehome(const Model& model, const SharedWorker& host, const FrontKeys& keys,
                           const Cancelled& stopped) {
  constexpr std::size_t most_hosts_tried = 2;
  for (std::vector<std::size_t> avoid{host->index()}; avoid.size() <= most_hosts_tried;) {
    const std::optional<std::size_t> index = model.scheduler->new_home(keys.opening.low, avoid);
    const SharedWorker to = index ? model.worker_at(*index) : nullptr;
    if (!to) break;
    if (SharedWorker arrived = hands_over(*to) ? run({model, host, to, "drain", {keys}, stopped}).to : nullptr)
      return arrived;
    avoid.push_back(to->index());
  }
  return nullptr;
}

void Mover::settle_in(const Model& model, const Resident& resident, const Worker& host) {
  homes_.note(model, resident.tenant, resident.keys.request, *host.engine());
  residents_.note_move(resident.keys, host.endpoint->id);
}

void Mover::empty(const Model& model, const SharedWorker& host, const Cancelled& stopped) {
  const Handover source(host->engine(), stopped);
  std::size_t moved = 0;
  std::size_t failures = 0;
  const auto goes_on = [&] { return failures < failures_to_give_up && !stopped(); };
  try {
    for (bool is_last = false; !is_last && goes_on(); pause(move_poll)) {
      const bool has_turns = host->state().load() > 0;
      const Listing listing = source.list(false);
      is_last = listing.conversations.empty() && !has_turns && !listing.has_turns;
      for (const Listing::Entry& entry : listing.conversations) {
        if (!model.scheduler->new_home(entry.keys.opening.low, std::array{host->index()}))
          failures = failures_to_give_up;
        if (!goes_on()) {
          ++host->handover.conversations;
          continue;
        }
        const SharedWorker arrived = rehome(model, host, entry.keys, stopped);
        if (arrived) settle_in(model, {entry.keys, homes_.settings->tenants.empty() ? "" : entry.tenant}, *arrived);
        ++host->handover.conversations;
        host->handover.handed_over += arrived ? 1 : 0;
        failures = arrived ? 0 : failures + 1;
        moved += arrived ? 1 : 0;
        source.forget(entry.keys);
      }
    }
    Handover(host->engine(), {}).finish();
  } catch (const Error& error) {
    if (!error.is_outage())
      log::warn("host {} cannot hand its conversations over to other hosts: {}", host->name(), error.what());
  }
  if (moved > 0) log::info("host {} has handed over {} conversations", host->name(), moved);
}

bool Mover::recover(const Model& model, const SharedWorker& host, const Cancelled& stopped) {
  if (!hands_over(*host)) return false;
  const std::vector<Resident> lost = residents_.on(host->endpoint->id, unix_now());
  std::atomic<std::size_t> next = 0;
  const auto recover_some = [&] {
    for (std::size_t i = next++; i < lost.size() && !stopped(); i = next++) {
      const std::optional<std::size_t> index = model.scheduler->new_home(lost[i].keys.opening.low, {});
      // A host that is back may still have its disk.
      const SharedWorker to = host->takes_turns() || !index ? host : model.worker_at(*index);
      if (!to || !can_give(*to) || !residents_.is_latest(lost[i].keys)) continue;
      try {
        const Arrival arrival = Handover(to->engine(), stopped).recover(lost[i].keys);
        if (arrival != Arrival::snapshot && arrival != Arrival::transcript) continue;  // no remote tier has it
        count_move(model, "crash", arrival);
        settle_in(model, lost[i], *to);
      } catch (const Error& error) {
        count_move(model, "crash", Arrival::failed);
        log::warn("host {} could not fetch a conversation of the lost host {} from the remote tier: {}", to->name(),
                  host->name(), error.what());
      }
    }
  };
  run_together(pool_, std::clamp<std::size_t>(lost.size(), 1, most_moves_at_once), recover_some);
  return true;
}

void Mover::note_request(const HomeSearch& search) { residents_.note_request(search.front_keys()); }

void Mover::note_reply(const SharedModel& model, const SharedWorker& host, const HomeSearch& search,
                       const std::string& tenant, std::size_t tokens) {
  const Seconds now = unix_now();
  const Resident resident{search.front_keys(), tenant, host->endpoint->id, now, tokens, false, search.home().continues};
  if (!resident.keys.request || !can_give(*host)) return;
  residents_.note(resident);
  // Replicas without Valkey would not learn of the new home.
  const Cluster& cluster = homes_.cluster;
  const bool all_would_follow = !cluster.has_replicas || (cluster.placements && cluster.placements->responsive());
  if (!resident.has_continued || tokens == 0 || !all_would_follow) return;
  std::vector<router::Site> sites;
  std::vector<std::uint64_t> ids;
  model->scheduler->visit_workers([&](const router::WorkerState& other) {
    sites.push_back({other.shape.place, 0, std::max<std::size_t>(other.shared.capacity, 1), other.settings.weight});
    ids.push_back(other.id);
  });
  for (std::size_t i = 0; i < ids.size(); ++i) sites[i].load = residents_.count_on(ids[i], now);
  const auto home = static_cast<std::size_t>(std::ranges::find(ids, resident.worker) - ids.begin());
  const auto site = home < ids.size() ? router::less_crowded(sites, home, resident.keys.opening.low) : std::nullopt;
  if (!site) return;
  const Model::Workers members = model->workers();
  const auto to =
      std::ranges::find(*members, ids[*site], [](const SharedWorker& other) { return other->endpoint->id; });
  const std::scoped_lock lock(mutex_);
  if (to == members->end() || !hands_over(**to) || leaving_ || steady_now() < next_balance_) return;
  leaving_ = resident.keys.request;
  pool_.post([this, model, host, target = *to, resident] { balance(*model, host, target, resident); });
}

void Mover::balance(const Model& model, const SharedWorker& from, const SharedWorker& to, const Resident& resident) {
  bool has_moved = false;
  const ScopeExit end([&] {
    const std::scoped_lock lock(mutex_);
    leaving_ = {};
    if (!has_moved) next_balance_ = steady_now() + balance_backoff;
    ended_.notify_all();
  });
  const double worth = std::max(cheap_move.count() / static_cast<double>(resident.tokens),
                                cheap_share_of_prefill * from->prefill_seconds_per_token);
  const Cancelled stopped = [this] { return pool_.is_stopping(); };
  try {
    has_moved = run({model, from, to, "balance", {resident.keys, false, {}, worth}, stopped}).to == to;
    if (!has_moved) return;
    settle_in(model, resident, *to);
    Handover(from->engine(), stopped).forget(resident.keys);
  } catch (const Error&) {
    return;  // its health check will tell
  }
}

bool Mover::is_leaving(Key request) const {
  const std::scoped_lock lock(mutex_);
  return request && leaving_ == request;
}

SharedWorker Mover::await_arrival(Key request, const Cancelled& cancelled) {
  std::unique_lock lock(mutex_);
  while (!cancelled() && !ended_.wait(lock, [&] { return leaving_ != request; }, move_poll)) {
  }
  const auto done = std::ranges::find(done_, request, &Done::request);
  return done == done_.end() ? nullptr : done->to.lock();
}

void Mover::copy_common_prompts(const Model& model, const SharedWorker& host, const Cancelled& stopped) {
  const Model::Workers members = model.workers();
  for (const SharedWorker& peer : *members) {
    if (peer == host || !can_give(*peer)) continue;
    try {
      const Listing listing = Handover(peer->engine(), stopped).list(true);
      for (const Listing::Entry& entry : listing.conversations)
        run({model, peer, host, "join", {entry.keys, true}, stopped});
      if (!listing.conversations.empty()) return;
    } catch (const Error&) {
      continue;  // its health check will tell
    }
  }
}

std::string Mover::origin_of(Key request) const {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(done_, request, &Done::request);
  return found == done_.end() ? "" : found->from;
}

bool Mover::purge(const Worker& host, const router::Selection& selection, const Cancelled& stopped) {
  try {
    return hands_over(host) && Handover(host.engine(), stopped).purge(selection);
  } catch (const Error& error) {
    log::warn("the purge failed on host {}, which may still have that data: {}", host.name(), error.what());
    return false;
  }
}

}  // namespace warmline::proxy
