#include "proxy/cluster/placement.hpp"

#include <algorithm>
#include <charconv>

#include "base/clock.hpp"
#include "proxy/cluster/ask.hpp"
#include "telemetry/metric_names.hpp"

namespace warmline::proxy {
namespace {

constexpr std::size_t max_recent_keys = 4;  // a client may edit or drop its last few turns
constexpr std::size_t opening_bytes = 1024;

// Stands for a conversation where there is none. Raw prompts that open alike are likely to share more.
Key stand_in(const Hasher& hasher, const workers::Request& request) {
  const std::string_view prompt = request.body["prompt"].raw().substr(0, opening_bytes);
  return Digest(hasher).add(request.caller.tenant).add(prompt.empty() ? request.caller.id : prompt).key();
}

// None if some worker has slots.
std::pair<std::vector<SharedWorker>, std::vector<router::Site>> sites_of(const Placer& placer, const Model& model,
                                                                         const std::vector<std::size_t>& avoid) {
  std::vector<SharedWorker> members;
  std::vector<router::Site> sites;
  for (const router::WorkerLoad& load : placer.scheduler.loads(model.index)) {
    const SharedWorker worker = model.worker_at(load.worker);
    if (!worker || load.settings.only_prefills || std::ranges::count(avoid, load.worker) > 0) continue;
    if (load.slots > 0) return {};
    const std::shared_ptr<const workers::Engine> engine = worker->engine();
    const workers::SharedLoad shared = engine->shared_load();
    const std::size_t limit = load.settings.max_concurrent;
    sites.push_back({place_of(placer.cluster, *engine), load.requests + load.foreign + shared.foreign,
                     limit == 0 ? shared.capacity : limit, load.settings.weight});
    members.push_back(worker);
  }
  return {std::move(members), std::move(sites)};
}

}  // namespace

Placement::Placement(const Placer& placer, const Model& model, const workers::Request& request, const DriftRules& drift)
    : placer_(placer),
      model_(model),
      tenant_(request.caller.tenant),
      records_(placer.index, request.caller.tenant, model.name(), unix_now()) {
  const Hasher& hasher = placer.cluster.hasher;
  if (request.transcript)
    take_keys(canonicalize(*request.transcript, hasher, drift, request.caller.tenant, model.name()));
  placeable_.conversation = (keys_.empty() ? stand_in(hasher, request) : keys_.back()).low;
}

// Each earlier request ended just before a reply.
void Placement::take_keys(const Canonical& canonical) {
  const std::vector<Link>& links = canonical.links;
  for (std::size_t end = links.size(); end > 0; --end) {
    if (end < links.size() && (links[end].role != Role::assistant || links[end - 1].role == Role::system)) continue;
    if (keys_.size() > max_recent_keys) keys_.pop_back();
    keys_.push_back(links[end - 1].key);
  }
  placeable_.continues = keys_.size() > 1;
}

http::Task<std::vector<std::string>> Placement::ask_replicas() {
  if (!placer_.cluster.placements || keys_.empty()) co_return std::vector<std::string>();
  router::Valkey::Command command{"MGET"};
  const std::string prefix = key_prefix("place", tenant_);
  for (const Key key : keys_) command.push_back(prefix + key.hex());
  router::Valkey::Reply shared = co_await ask(*placer_.cluster.placements, std::move(command));
  if (!shared) placer_.metrics.add(metric::cache_failures, {"valkey"});
  co_return std::move(shared).value_or(std::vector<std::string>());
}

// Either may have missed a turn, so the latest request that one of them knows decides.
void Placement::find_home(const std::vector<std::string>& shared) {
  for (std::size_t i = 0; i < keys_.size() && placeable_.home == 0; ++i) {
    latest_ = keys_[i];
    if (i < shared.size()) std::from_chars(shared[i].data(), shared[i].data() + shared[i].size(), placeable_.home);
    if (placeable_.home != 0) {
      basis_ = "valkey";
    } else if (const std::optional<router::Record> record = records_.find(keys_[i])) {
      placeable_.home = record->worker;
      basis_ = "index";
    }
  }
}

void Placement::choose(workers::Prompt& prompt) const {
  // Events tell every replica where a conversation is.
  if (placeable_.home == 0 && prompt.route.blocks) return;
  if (!keys_.empty()) prompt.front_keys = {placer_.cluster.owner, keys_.front(), keys_.back()};
  const auto [members, sites] = sites_of(placer_, model_, prompt.route.avoid);
  if (sites.empty()) return;
  // A first turn has little to find at home, and many conversations may open with the same words.
  router::Placeable placeable = placeable_;
  const auto home = std::ranges::find(sites, placeable.home, &router::Site::place);
  if (!placeable.continues && (home == sites.end() || home->load > home->capacity)) placeable.home = 0;
  const router::Destination destination = router::rendezvous(sites, placeable);
  prompt.route.only = members[destination.site]->endpoint->index;
  prompt.moved = destination.loss;
}

void Placement::note(const workers::Engine& engine, router::Grant& grant) {
  const std::uint64_t place = place_of(placer_.cluster, engine);
  const bool at_home = place == placeable_.home;
  if (at_home && placeable_.continues && !grant.slot && !grant.cached) {
    grant.source = router::Source::live;
    grant.loss.reset();
  }
  placer_.metrics.add(metric::placements, {model_.name(), at_home ? basis_ : "hash"});
  if (!keys_.empty()) placer_.settle_at(model_, tenant_, keys_.front(), engine);
  if (keys_.size() > 1) placer_.settle_at(model_, tenant_, keys_.back(), engine);
}

Placement::Home Placement::home(const router::RouteRequest& route) const {
  if (!placeable_.continues) return {};
  const Model::Workers members = model_.workers();
  for (const SharedWorker& worker : *members) {
    const std::shared_ptr<const workers::Engine> engine = worker->engine();
    if (engine && place_of(placer_.cluster, *engine) == placeable_.home)
      return {worker, {{}, latest_, keys_.back()}, std::ranges::count(route.avoid, worker->endpoint->index) > 0};
  }
  return {};
}

SharedWorker Placer::new_home(const Model& model, Key opening, const std::vector<std::size_t>& avoid) const {
  const auto [members, sites] = sites_of(*this, model, avoid);
  return sites.empty() ? nullptr : members[router::rendezvous(sites, {.conversation = opening.low}).site];
}

void Placer::settle_at(const Model& model, const std::string& tenant, Key request,
                       const workers::Engine& engine) const {
  const std::uint64_t place = place_of(cluster, engine);
  router::Index::Scope(index, tenant, model.name(), unix_now()).put(request, {.worker = place});
  if (!cluster.placements) return;
  cluster.placements->send({"SET", key_prefix("place", tenant) + request.hex(), std::to_string(place), "PX",
                            std::to_string(settings->index.ttl.count())});
}

}  // namespace warmline::proxy
