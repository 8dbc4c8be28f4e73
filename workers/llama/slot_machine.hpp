#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "router/fleet.hpp"

namespace warmline::workers::llama {

// What decides how a slot must be handled.
struct SlotRules {
  bool rewinds_freely = true;
  bool has_resume_rules = false;
  bool drafts = false;           // so where a slot ends after a reply is not known
  bool avoids_recall = false;    // the engine must not resume from its RAM cache,
  bool always_recalls = false;   // and no order of calls keeps it from that
  bool recalls_shifted = false;  // it may resume from a state in that cache which has shifted tokens
  unsigned guard_variant = 0;    // another for each machine
  bool traps = true;             // it may abort on a prompt that ends where a state does, if it cannot rewind
  std::size_t micro_batch = router::usual_micro_batch;
};

// Who is about to use a slot, and for what.
struct SlotUser {
  Key scope;
  std::string tenant;
  std::string adapters;
  router::Prompt prompt;
  bool refuses_cache = false;
};

struct SlotAction {
  enum class Kind : std::uint8_t {
    find_room,  // for a snapshot of `count` tokens
    prefill,    // the first `count` of `tokens`, and nothing else
    save,       // the slot, which holds the first `count` of `tokens`, or else of the frontier's
    announce,   // the old frontier is dealt with, and the slot is the new user's, who may cancel from here on
    verify,     // the plan's snapshot, whose file is then ready
    scrub,
    restore,
  };

  Kind kind = Kind::scrub;
  SharedTokens tokens;
  std::size_t count = 0;
  std::string_view purpose;  // of a prefill, as the metrics label it
  bool reuses = true;        // a prefill may resume from what the engine has
  router::MarkKind mark = router::MarkKind::frontier;
};

// How the latest action ended.
struct SlotEvent {
  enum class Kind : std::uint8_t {
    done,     // or, at first, the slot was leased
    unfit,    // there is no room, or the snapshot cannot be used
    refused,  // by the engine
    aborted,  // no answer came, so the engine may have done any part of it
  };

  Kind kind = Kind::done;
  std::size_t cached = 0;  // of a prefill
  std::size_t evaluated = 0;
  router::Reason reason = router::Reason::restore_failed;  // why a snapshot is unfit
};

// Brings a leased slot into a wanted state: an event in, the next action out. However an action ends, the frontier
// claims nothing that the slot lacks. It does no I/O.
class SlotMachine {
 public:
  // Carries out a plan. If the engine refuses a step, the slot ends up scrubbed.
  static SlotMachine preparing(router::Frontier frontier, SlotRules rules, router::Plan plan, SlotUser user);
  static SlotMachine saving(router::Frontier frontier, SlotRules rules, std::size_t position);
  static SlotMachine settling(router::Frontier frontier, SlotRules rules, std::string_view purpose = "settle");

  // Nothing once it is done.
  std::optional<SlotAction> next(const SlotEvent& event);

  [[nodiscard]] const router::Frontier& frontier() const { return frontier_; }
  // The part of the work that is under way, as the metrics label its failures.
  [[nodiscard]] std::string_view stage() const { return stage_; }
  // Why the plan's state was not reached.
  [[nodiscard]] std::optional<router::Reason> failure() const { return failure_; }
  // What the first prefill for the user reused, if there was one.
  [[nodiscard]] std::optional<std::size_t> reused_first() const { return reused_first_; }

 private:
  // A goal stands for the actions that turn out to be needed when its turn comes.
  enum class Goal : std::uint8_t { act, load, go_to_grid, go_to_fork, hold, forget_reuse, protect };

  struct Step {
    Goal goal = Goal::act;
    SlotAction action;
  };

  // The frontier as it was before the prefills for one goal.
  struct Before {
    SlotAction goal;
    SharedTokens tokens;
    std::size_t stable = 0;
    std::size_t prompt = 0;
  };

  SlotMachine(router::Frontier frontier, SlotRules rules, std::string_view stage)
      : frontier_(std::move(frontier)), rules_(rules), stage_(stage) {}

  static std::vector<Step> steps_to_hold(const SharedTokens& tokens, std::size_t count, std::string_view purpose);
  static std::vector<Step> steps_to_save(const SharedTokens& tokens, std::size_t count, std::string_view purpose,
                                         router::MarkKind mark);
  [[nodiscard]] std::vector<Step> steps_to_save_as_it_is() const;
  [[nodiscard]] std::vector<Step> expand(const Step& step);
  [[nodiscard]] std::vector<Step> load() const;
  [[nodiscard]] std::vector<Step> hold(const SlotAction& goal);
  [[nodiscard]] Step guard(TokenSpan prompt);
  void succeed(const SlotAction& action, const SlotEvent& event);
  void fail(const SlotAction& action, const SlotEvent& event);
  void interrupt_prefill(const SlotAction& action);
  void keep_positions();
  void drop_through(SlotAction::Kind kind);

  router::Frontier frontier_;
  SlotRules rules_;
  std::string_view stage_;
  router::Plan plan_;
  SlotUser user_;
  bool announced_ = false;
  std::deque<Step> steps_;
  std::optional<SlotAction> acting_;
  std::optional<Before> before_;
  std::optional<router::Reason> failure_;
  std::optional<std::size_t> reused_first_;
};

// Whether a request may resume from the engine's cache, with its slot in this state.
bool may_reuse(const router::Frontier& frontier, SlotRules rules, const router::Prompt& prompt);
// Whether `preparing` would have anything to do with the engine.
bool needs_preparing(const router::SlotLease& slot, SlotRules rules, const router::Prompt& prompt);

// An engine that cannot rewind aborts on a prompt that ends where its slot or a checkpoint does. Prefilling this in
// its place first makes the slot part from the prompt one token before its end. Two guards in a row must differ too,
// in their `variant`.
SharedTokens guard_for(TokenSpan prompt, unsigned variant);

}  // namespace warmline::workers::llama
