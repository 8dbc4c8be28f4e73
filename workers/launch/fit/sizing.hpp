#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/config.hpp"
#include "workers/launch/devices.hpp"
#include "workers/launch/fit/memory_use.hpp"

// Chooses the slots, the context and the cards that keep every layer of a model on the GPU. No I/O.
namespace warmline::workers {

// A model gets this much in each of two slots before it gets more of either.
inline constexpr std::size_t usual_context = 32768;

// What a model asks of the devices.
struct Claim {
  MemoryUse use;
  std::uint64_t margin = 0;  // on each of its cards
  std::size_t replicas = 1;
  std::optional<std::size_t> slots;     // unset, like the context: to be chosen
  std::optional<std::size_t> context;   // tokens per slot
  std::size_t longest = usual_context;  // context that may be chosen
  bool takes_all_cards = false;
  bool is_known = true;  // otherwise it may take any amount
  std::string group;
  bool is_kept = false;

  [[nodiscard]] Size usual_size() const;
  // Of one replica.
  [[nodiscard]] std::uint64_t bytes(const Size& size) const { return use.bytes(size) + (margin * size.cards); }
};

struct Room {
  std::vector<Gpu> devices;  // at least one, with the roomiest first
  bool is_host_memory = false;
  std::vector<Claim> others;  // the other models that are launched
  std::optional<config::Loading> loading;
};

// How many models of a group may be loaded at once. The name is empty for those in no group.
[[nodiscard]] std::size_t places_in(const std::string& group, const std::optional<config::Loading>& loading);

// The context grows into the memory that no model needs which may be loaded beside this one, and shrinks to leave
// room for kept models. For helpers it shrinks no further than the usual context. A model that cannot fit gets one slot
// of the usual context.
[[nodiscard]] Size choose_size(const Claim& claim, const Room& room);

// The longest context that takes `shortfall` fewer bytes. Nothing if that would be too short to be of use.
[[nodiscard]] std::optional<std::size_t> shortened(const Size& size, std::uint64_t per_token, std::uint64_t shortfall);

}  // namespace warmline::workers
