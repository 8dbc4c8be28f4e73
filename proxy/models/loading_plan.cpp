#include "proxy/models/loading_plan.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <tuple>

namespace warmline::proxy {
namespace {

// While another waits, a model is kept for this many times what a swap costs, so that swaps take a tenth of the time.
constexpr double swaps_per_stay = 10;
constexpr Seconds least_swap_cost{0.5};

class LoadPlanner {
 public:
  LoadPlanner(std::vector<LoadState> models, const config::Loading& limits, Seconds now)
      : models_(std::move(models)), limits_(limits), now_(now) {}

  LoadingPlan run() {
    for (const std::size_t model : those([&](const LoadState& state) { return has_idled(state); })) unload(model);
    // A reload may have lowered the limit.
    for (const std::size_t model : least_needed_first()) {
      if (those(stays).size() > limits_.max_models) unload(model);
    }
    Set queue = those([](const LoadState& state) {
      return state.phase == LoadPhase::unloaded && state.can_load && state.wanted_since;
    });
    std::ranges::sort(queue, {},
                      [&](std::size_t i) { return std::pair(!models_[i].is_kept, models_[i].wanted_since); });
    for (const std::size_t model : queue) {
      const auto device =
          place(model, those([](const LoadState& state) { return state.phase != LoadPhase::unloaded; }));
      if (!device) {
        make_room(model);
        break;  // none passes it, or a large model might never get its turn
      }
      models_[model].phase = LoadPhase::loading;
      models_[model].footprint.first_device = *device;
      plan_.load.push_back({model, *device});
    }
    return plan_;
  }

 private:
  using Set = std::vector<std::size_t>;
  using Usage = std::map<std::string, double>;  // bytes, by device

  template <typename Test>
  [[nodiscard]] Set those(Test test) const {
    Set found;
    for (std::size_t i = 0; i < models_.size(); ++i) {
      if (test(models_[i])) found.push_back(i);
    }
    return found;
  }

  static bool stays(const LoadState& state) {
    return state.phase == LoadPhase::loading || state.phase == LoadPhase::loaded;
  }

  [[nodiscard]] Set least_needed_first() const {
    Set order = those([](const LoadState& state) { return stays(state) && !state.is_kept; });
    std::ranges::sort(order, {}, [&](std::size_t i) {
      return std::tuple(models_[i].phase == LoadPhase::loading, models_[i].turns > 0, models_[i].last_used);
    });
    return order;
  }

  [[nodiscard]] bool has_idled(const LoadState& state) const {
    return limits_.idle_unload > Seconds() && state.phase == LoadPhase::loaded && !state.is_kept && state.turns == 0 &&
           !state.wanted_since && now_ - state.last_used >= limits_.idle_unload;
  }

  void unload(std::size_t model) {
    models_[model].phase = LoadPhase::unloading;
    plan_.unload.push_back(model);
  }

  static void add(Usage& usage, const Footprint& footprint) {
    const std::size_t count = footprint.devices.size();
    const std::size_t parts = footprint.spreads ? count : footprint.replicas;
    const double bytes = static_cast<double>(footprint.replica_bytes) * static_cast<double>(footprint.replicas);
    for (std::size_t part = 0; part < parts && count > 0 && bytes > 0; ++part)
      usage[footprint.devices[(footprint.first_device + part) % count].name] += bytes / static_cast<double>(parts);
  }

  // The first device at which it fits beside these models: the one that it had before, or else the roomiest. A device
  // that only kept models use takes a model of any size, since the engine can leave layers on the CPU.
  [[nodiscard]] std::optional<std::size_t> place(std::size_t model, const Set& others) const {
    if (others.size() >= limits_.max_models) return std::nullopt;
    Usage all;
    Usage movable;
    for (const std::size_t other : others) {
      add(all, models_[other].footprint);
      if (!models_[other].is_kept || models_[other].phase == LoadPhase::unloading)
        add(movable, models_[other].footprint);
    }
    Footprint footprint = models_[model].footprint;
    const std::size_t former = footprint.first_device;
    std::optional<std::tuple<bool, bool, double, std::size_t>> best;
    for (std::size_t first = 0; first < std::max<std::size_t>(footprint.devices.size(), 1); ++first) {
      footprint.first_device = first;
      Usage own;
      add(own, footprint);
      double room = INFINITY;
      bool is_possible = true;
      for (const workers::Gpu& device : footprint.devices) {
        if (!own.contains(device.name)) continue;
        const double left =
            static_cast<double>(limits_.memory.value_or(device.free_bytes)) - all[device.name] - own[device.name];
        room = std::min(room, left);
        is_possible = is_possible && (left >= 0 || !movable.contains(device.name));
      }
      const bool returns = first == former && room >= 0 && models_[model].load_time > Seconds();
      const std::tuple option(room < 0, !returns, -room, first);
      if (is_possible && (!best || option < *best)) best = option;
    }
    return best ? std::optional(std::get<3>(*best)) : std::nullopt;
  }

  // An agent's next turn comes moments after its last, so a model that was in use while the other waited is given
  // those.
  [[nodiscard]] bool gives_way(const LoadState& holder, const LoadState& waiter) const {
    const Seconds since = waiter.wanted_since.value_or(now_);
    if (holder.phase == LoadPhase::loading) return !holder.wanted_since && now_ - since >= limits_.max_wait;
    const Seconds swap_cost = std::max(holder.load_time + waiter.load_time, least_swap_cost);
    const Seconds stay = std::min<Seconds>(swaps_per_stay * swap_cost, limits_.max_wait);
    if (now_ - std::max(since, holder.loaded_at) >= stay) return true;
    return holder.turns == 0 && !holder.wanted_since &&
           (holder.last_used <= since || now_ - holder.last_used >= swap_cost);
  }

  void make_room(std::size_t model) {
    Set staying = those(stays);
    Set leaving;
    for (const std::size_t other : least_needed_first()) {
      if (place(model, staying)) break;
      std::erase(staying, other);
      leaving.push_back(other);
    }
    // One that was chosen early may be too small to matter, or on another device.
    for (const std::size_t other : std::views::reverse(leaving)) {
      staying.push_back(other);
      if (place(model, staying)) continue;
      staying.pop_back();
      if (gives_way(models_[other], models_[model])) unload(other);
    }
  }

  std::vector<LoadState> models_;
  const config::Loading& limits_;
  Seconds now_;
  LoadingPlan plan_;
};

}  // namespace

LoadingPlan plan_loading(std::vector<LoadState> models, const std::optional<config::Loading>& limits, Seconds now) {
  if (limits) return LoadPlanner(std::move(models), *limits, now).run();
  LoadingPlan plan;
  for (std::size_t i = 0; i < models.size(); ++i) {
    if (models[i].phase == LoadPhase::unloaded && models[i].can_load && models[i].wanted_since)
      plan.load.push_back({i});
  }
  return plan;
}

}  // namespace warmline::proxy
