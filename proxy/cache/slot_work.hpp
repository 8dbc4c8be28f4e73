#pragma once

#include <functional>
#include <optional>
#include <string>

#include "proxy/core.hpp"

// The control calls that bring a leased slot into a wanted state. They block, and keep the lease's frontier true to
// the slot however they end.
namespace warmline::proxy {

// Who is about to use a slot, and for what.
struct Occupant {
  Key scope;
  std::string tenant;
  std::string adapters;
  router::Prompt prompt;
  bool whole_worker = false;
  bool may_repeat = false;  // the same prompt may have been sent before
};

struct Prepared {
  std::optional<router::Reason> failure;  // of a restore
  std::optional<std::size_t> reported;    // what the first prefill reused, if warmline ordered one
  bool guarded = false;                   // without a lease: no slot holds just this prompt any more
  std::size_t ordered = 0;                // tokens that this took
};

// Whether the engine may resume a prompt from its cache, in a leased slot and in one of its own choice.
bool may_reuse_slot(const Core& core, const Backend& backend, const Probed& probed, const router::Frontier& frontier,
                    const router::Prompt& prompt);
bool may_reuse_unleased(const Core& core, const Backend& backend, const Probed& probed, const Occupant& occupant,
                        const Prepared& prepared);

// Whether prepare_slot would call the engine.
bool needs_preparing(const Core& core, const Lease& lease, const Backend& backend, const Probed& probed,
                     const Occupant& occupant);
// Carries out the grant's plan. A step that the engine refuses leaves the slot cleared. Throws TransportError.
Prepared prepare_slot(Core& core, Lease& lease, const Occupant& occupant, const std::function<bool()>& cancelled);
// Idle work: saves the frontier at `save` if that is set, and settles it otherwise. It throws nothing.
void tend_slot(Core& core, Lease& lease, std::optional<std::size_t> save);

}  // namespace warmline::proxy
