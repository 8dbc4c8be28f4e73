#pragma once

#include "router/placement.hpp"

// Whether saving or restoring a snapshot is quicker than prefilling its tokens, at a worker's measured speeds.
namespace warmline::router {

// Who waits for a save.
enum class SaveTime : std::uint8_t {
  in_use,   // a request does, or the conversation's next turn is likely to
  idle,     // probably nobody
  leaving,  // it does not matter, since whoever comes next may prefill more slowly
};

// Whether the snapshot is a quicker start than the `held` tokens that a slot has.
bool restore_pays(const Speeds& speeds, const Restorable& disk, std::size_t held);

// Whether to save a state at `position`, of which `saved` tokens are in a snapshot already.
bool save_pays(const Speeds& speeds, std::size_t saved, std::size_t position, SaveTime when);

// The position at which to save a frontier, if at least `min_unsaved` of its tokens are in no snapshot and that pays.
std::optional<std::size_t> unsaved_point(const Frontier& frontier, const WorkerState& worker, const FleetView& fleet,
                                         std::size_t min_unsaved, SaveTime when);

}  // namespace warmline::router
