#pragma once

#include "workers/llama/engine.hpp"
#include "workers/llama/slot_machine.hpp"

// Makes the calls that a SlotMachine asks for. They block, and leave the lease's frontier true to the slot.
namespace warmline::workers::llama {

struct Prepared {
  std::optional<router::Reason> failure;
  std::optional<std::size_t> reused_first;
  double prefill_seconds = 0;
};

SlotRules slot_rules(const LlamaEngine& engine);

// Saves the frontiers that the grant evicts, and carries out its plan. Throws Error if the engine does not answer.
Prepared prepare_slots(const LlamaEngine& engine, router::Lease& lease, const SlotUser& user,
                       const Cancelled& cancelled, const OnPrefill& on_prefill = {});
// Has an engine that picks its own slots prefill the guard for a prompt. Nothing if it declines.
std::optional<Prefilled> guard_any_slot(const LlamaEngine& engine, const SlotUser& user, const Cancelled& cancelled,
                                        const OnPrefill& on_prefill);

// These two throw nothing. Upkeep saves the frontier if the lease's plan says so, and settles it otherwise.
void run_upkeep(const LlamaEngine& engine, router::Lease& lease);
void settle(const LlamaEngine& engine, router::Lease& lease);

// Brings the leased slot to hold `tokens` for a `user` who has no prompt yet, and saves it. Returns the tokens that it
// prefilled. Throws Error.
std::size_t fill_slot(const LlamaEngine& engine, router::Lease& lease, const SlotUser& user, const SharedTokens& tokens,
                      const Cancelled& cancelled);

}  // namespace warmline::workers::llama
