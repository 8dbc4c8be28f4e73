#include "proxy/models/loading_plan.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <tuple>

#include "workers/launch/fit/sizing.hpp"

namespace warmline::proxy {
namespace {

// While another waits, a model is kept for this many times what a swap costs, so that swaps take a tenth of the time.
constexpr double swaps_per_stay = 10;
constexpr Seconds least_swap_cost{0.5};

class LoadPlanner {
 public:
  LoadPlanner(std::vector<LoadState> models, const std::optional<config::Loading>& limits, Seconds now)
      : models_(std::move(models)),
        limits_(limits),
        max_wait_(limits ? limits->max_wait : config::Loading().max_wait),
        now_(now) {}

  LoadingPlan run() {
    for (const std::size_t model : those([&](const LoadState& state) { return has_idled(state); })) unload(model);
    // A reload may have lowered the limit.
    for (const std::size_t model : least_needed_first()) {
      if (mates(model, those(stays)) > places_for(model)) unload(model);
    }
    Set queue = those([](const LoadState& state) {
      return state.phase == LoadPhase::unloaded && state.can_load && state.wanted_since;
    });
    std::ranges::sort(queue, {},
                      [&](std::size_t i) { return std::pair(!models_[i].is_kept, models_[i].wanted_since); });
    Set waiting;
    for (const std::size_t model : queue) {
      if (std::ranges::any_of(waiting, [&](std::size_t waiter) { return holds_back(waiter, model); })) continue;
      const auto device = place(model, those(has_place));
      if (!device) {
        make_room(model);
        waiting.push_back(model);
        continue;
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

  static bool has_place(const LoadState& state) { return state.phase != LoadPhase::unloaded; }

  static bool is_helper(const LoadState& state) { return state.group == config::helper_group; }

  // An agent calls a helper in the middle of its work, which must not cost it its chat model.
  static bool can_push_out(const LoadState& waiter, const LoadState& holder) {
    return !holder.is_kept && (!is_helper(waiter) || is_helper(holder));
  }

  // How many of these are in the model's group.
  [[nodiscard]] std::size_t mates(std::size_t model, const Set& others) const {
    return static_cast<std::size_t>(
        std::ranges::count(others, models_[model].group, [&](std::size_t other) { return models_[other].group; }));
  }

  // Only its file tells that a model is a helper, so the config's check cannot see that kept ones fill their group.
  [[nodiscard]] std::size_t places_for(std::size_t model) const {
    const std::size_t places = workers::places_in(models_[model].group, limits_);
    if (!is_helper(models_[model])) return places;
    return std::max(places, mates(model, those([](const LoadState& state) { return state.is_kept; })) + 1);
  }

  // A model passes one that waits only while it takes nothing that the waiter lacks, or a large model might never get
  // its turn. A helper passes until helpers alone are in the waiter's way.
  [[nodiscard]] bool holds_back(std::size_t waiter, std::size_t model) const {
    if (models_[waiter].group == models_[model].group) return true;
    if (is_helper(models_[waiter])) return false;
    if (!is_helper(models_[model])) return mates(waiter, those(has_place)) < places_for(waiter);
    const auto outlasts = [](const LoadState& state) {
      return has_place(state) && (state.is_kept || !is_helper(state));
    };
    return place(waiter, those(outlasts)).has_value();
  }

  [[nodiscard]] Set least_needed_first() const {
    Set order = those([](const LoadState& state) { return stays(state) && !state.is_kept; });
    std::ranges::sort(order, {}, [&](std::size_t i) {
      return std::tuple(models_[i].phase == LoadPhase::loading, models_[i].turns > 0, models_[i].last_used);
    });
    return order;
  }

  [[nodiscard]] bool has_idled(const LoadState& state) const {
    return state.idle_unload > Seconds() && state.phase == LoadPhase::loaded && !state.is_kept && state.turns == 0 &&
           !state.wanted_since && now_ - state.last_used >= state.idle_unload;
  }

  void unload(std::size_t model) {
    models_[model].phase = LoadPhase::unloading;
    plan_.unload.push_back(model);
  }

  // The engine divides a replica among its cards by their sizes.
  static void add(Usage& usage, const Footprint& footprint) {
    const std::vector<workers::Gpu>& devices = footprint.devices;
    if (devices.empty() || footprint.replica_bytes == 0) return;
    for (std::size_t replica = 0; replica < footprint.replicas; ++replica) {
      Usage sizes;
      double all = 0;
      for (std::size_t card = 0; card < footprint.cards; ++card) {
        const workers::Gpu& device =
            devices[(footprint.first_device + (replica * footprint.cards) + card) % devices.size()];
        all += sizes[device.name] = static_cast<double>(device.free_bytes) + 1;
      }
      for (const auto& [name, size] : sizes) usage[name] += static_cast<double>(footprint.replica_bytes) * (size / all);
    }
  }

  // What would be left on the fullest of its devices. Less than nothing if it does not fit.
  [[nodiscard]] double room_after(const Footprint& footprint, Usage taken) const {
    Usage own;
    add(own, footprint);
    double room = INFINITY;
    for (const workers::Gpu& device : footprint.devices) {
      const std::uint64_t memory = limits_ ? limits_->memory.value_or(device.free_bytes) : device.free_bytes;
      if (own.contains(device.name))
        room = std::min(room, static_cast<double>(memory) - taken[device.name] - own[device.name]);
    }
    return room;
  }

  // The first device at which it fits beside these models: the one that it had before, or else the roomiest. If it
  // would fit nowhere even after others had left, it goes where none can leave for it, and the engine keeps some of its
  // layers on the CPU.
  [[nodiscard]] std::optional<std::size_t> place(std::size_t model, const Set& others) const {
    const LoadState& waiter = models_[model];
    if (mates(model, others) >= places_for(model)) return std::nullopt;
    Usage all;
    Usage lasting;
    for (const std::size_t other : others) {
      const LoadState& holder = models_[other];
      add(all, holder.footprint);
      if (!can_push_out(waiter, holder) && holder.phase != LoadPhase::unloading) add(lasting, holder.footprint);
    }
    std::optional<std::tuple<bool, double, std::size_t>> best;
    double most_room = -INFINITY;  // once all that can leave have left
    std::optional<std::size_t> roomiest;
    Footprint footprint = waiter.footprint;
    for (std::size_t first = 0; first < std::max<std::size_t>(footprint.devices.size(), 1); ++first) {
      footprint.first_device = first;
      const double room = room_after(footprint, all);
      const bool returns = first == waiter.footprint.first_device && waiter.load_time > Seconds();
      if (const std::tuple option(!returns, -room, first); room >= 0 && (!best || option < *best)) best = option;
      const double later = room_after(footprint, lasting);
      if (later > most_room) roomiest.reset();
      most_room = std::max(most_room, later);
      if (room >= most_room && !roomiest) roomiest = first;
    }
    return best ? std::optional(std::get<2>(*best)) : roomiest;
  }

  // An agent's next turn comes moments after its last, so a model that was in use while the other waited is given
  // those.
  [[nodiscard]] bool gives_way(const LoadState& holder, const LoadState& waiter) const {
    const Seconds since = waiter.wanted_since.value_or(now_);
    if (holder.phase == LoadPhase::loading) return !holder.wanted_since && now_ - since >= max_wait_;
    const Seconds swap_cost = std::max(holder.load_time + waiter.load_time, least_swap_cost);
    const Seconds stay = std::min<Seconds>(swaps_per_stay * swap_cost, max_wait_);
    if (now_ - std::max(since, holder.loaded_at) >= stay) return true;
    return holder.turns == 0 && !holder.wanted_since &&
           (holder.last_used <= since || now_ - holder.last_used >= swap_cost);
  }

  void make_room(std::size_t model) {
    Set staying = those(stays);
    Set leaving;
    for (const std::size_t other : least_needed_first()) {
      if (place(model, staying)) break;
      if (!can_push_out(models_[model], models_[other])) continue;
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
  const std::optional<config::Loading>& limits_;
  Seconds max_wait_;
  Seconds now_;
  LoadingPlan plan_;
};

}  // namespace

LoadingPlan plan_loading(std::vector<LoadState> models, const std::optional<config::Loading>& limits, Seconds now) {
  return LoadPlanner(std::move(models), limits, now).run();
}

}  // namespace warmline::proxy
