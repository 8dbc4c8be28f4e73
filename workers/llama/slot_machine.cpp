#include "workers/llama/slot_machine.hpp"

#include <algorithm>
#include <utility>

namespace warmline::workers::llama {

using Action = SlotAction::Kind;

// To settle even one token, the engine reads the whole prompt, at about 1,400 tokens a millisecond. A turn that comes
// at once waits for that.
constexpr std::size_t longest_to_confirm = 16384;

SharedTokens guard_for(TokenSpan prompt, unsigned variant) {
  Tokens bent(prompt.begin(), prompt.end());
  bent.back() = bent.back() == 1 ? 2 : 1;
  bent.push_back(static_cast<Token>(3 + (variant % 200)));
  return std::make_shared<const Tokens>(std::move(bent));
}

bool may_reuse(const router::Frontier& frontier, SlotRules rules, const router::Prompt& prompt) {
  if (!frontier.scope || !rules.avoids_recall) return static_cast<bool>(frontier.scope);
  return !rules.always_recalls && prompt.tokens && prompt.exact &&
         frontier.leads_to(TokenSpan(*prompt.tokens).first(prompt.size() - 1));
}

bool needs_preparing(const router::SlotLease& slot, SlotRules rules, const router::Prompt& prompt) {
  const router::Plan& plan = slot.plan;
  return plan.save || plan.clear || plan.restore || !plan.marks.empty() || !plan.pauses.empty() ||
         rules.has_resume_rules || !may_reuse(slot.frontier, rules, prompt) ||
         (!rules.rewinds_freely && prompt.tokens && slot.frontier.may_trap(prompt));
}

std::vector<SlotMachine::Step> SlotMachine::steps_to_hold(const SharedTokens& tokens, std::size_t count,
                                                          std::string_view purpose) {
  const SlotAction goal{Action::prefill, tokens, count, purpose};
  return {{Goal::go_to_fork, goal}, {Goal::hold, goal}};
}

std::vector<SlotMachine::Step> SlotMachine::steps_to_save(const SharedTokens& tokens, std::size_t count,
                                                          std::string_view purpose, router::MarkKind mark) {
  std::vector<Step> steps = steps_to_hold(tokens, count, purpose);
  steps.insert(steps.begin(), {.action = {.kind = Action::find_room, .count = count}});
  steps.push_back({.action = {.kind = Action::save, .count = count, .mark = mark}});
  return steps;
}

std::vector<SlotMachine::Step> SlotMachine::steps_to_save_as_it_is() const {
  if (!frontier_.length) return {};
  const TokenSpan known = TokenSpan(*frontier_.tokens).first(frontier_.held);
  Tokens tokens(known.begin(), known.end());
  tokens.resize(*frontier_.length, unknown_token);
  const std::size_t count = tokens.size();
  return {{.action = {.kind = Action::find_room, .count = count}},
          {.action = {Action::save, std::make_shared<const Tokens>(std::move(tokens)), count}}};
}

SlotMachine SlotMachine::saving(router::Frontier frontier, SlotRules rules, std::size_t position) {
  SlotMachine machine(std::move(frontier), rules, "save");
  const std::vector<Step> steps =
      machine.frontier_.has_media(position)
          ? machine.steps_to_save_as_it_is()
          : steps_to_save(machine.frontier_.tokens, position, "save", router::MarkKind::frontier);
  machine.steps_.assign(steps.begin(), steps.end());
  return machine;
}

SlotMachine SlotMachine::preparing(router::Frontier frontier, SlotRules rules, router::Plan plan, SlotUser user) {
  SlotMachine machine =
      plan.save ? saving(std::move(frontier), rules, *plan.save) : SlotMachine(std::move(frontier), rules, "prepare");
  machine.plan_ = std::move(plan);
  machine.user_ = std::move(user);
  machine.steps_.push_back({.action = {Action::announce}});
  machine.steps_.push_back({Goal::load});
  return machine;
}

SlotMachine SlotMachine::settling(router::Frontier frontier, SlotRules rules, std::string_view purpose) {
  SlotMachine machine(std::move(frontier), rules, "settle");
  const router::Frontier& slot = machine.frontier_;
  if (!slot.unsettled() || rules.has_resume_rules) return machine;
  // Where the counts agree, the sampled ids are all but sure to, and an engine that rewinds loses little if not.
  if (slot.is_exactly(slot.size() - 1) && (rules.rewinds_freely || slot.size() > longest_to_confirm)) return machine;
  // A guard would cost the whole reply, which the next turn may well find in the slot.
  if ((rules.drafts && !rules.rewinds_freely) || slot.has_media(slot.stable)) return machine;
  const std::vector<Step> steps = steps_to_hold(slot.tokens, slot.stable, purpose);
  machine.steps_.assign(steps.begin(), steps.end());
  return machine;
}

std::optional<SlotAction> SlotMachine::next(const SlotEvent& event) {
  if (const std::optional<SlotAction> ended = std::exchange(acting_, std::nullopt))
    event.kind == SlotEvent::Kind::done ? succeed(*ended, event) : fail(*ended, event);
  while (!steps_.empty() && !acting_) {
    const Step step = std::move(steps_.front());
    steps_.pop_front();
    if (step.goal == Goal::act) {
      if (step.action.kind != Action::save || step.action.count <= frontier_.shifted_from) acting_ = step.action;
    } else {
      const std::vector<Step> needed = expand(step);
      steps_.insert(steps_.begin(), needed.begin(), needed.end());
    }
  }
  if (acting_ && acting_->kind == Action::scrub) frontier_ = {};
  if (acting_ && !acting_->reuses) frontier_.held = 0;
  return acting_;
}

// Neither an erase nor a restore drops the checkpoints of the slot's last conversation. A scrub does. So a restore is
// verify, scrub, restore; if the snapshot turns out unfit, `fail` leaves a scrub in their place, and the rest goes on.
std::vector<SlotMachine::Step> SlotMachine::load() const {
  std::vector<Step> steps;
  if (plan_.restore) steps.push_back({.action = {Action::verify}});
  if (plan_.restore || plan_.clear) steps.push_back({.action = {Action::scrub}});
  if (plan_.restore) steps.push_back({.action = {Action::restore}});
  const router::Prompt& prompt = user_.prompt;
  if (!prompt.tokens) return steps;
  steps.push_back({Goal::go_to_grid});
  auto pause = plan_.pauses.begin();
  const auto pause_before = [&](std::size_t position) {
    for (; pause != plan_.pauses.end() && *pause < position; ++pause)
      std::ranges::copy(steps_to_hold(prompt.tokens, *pause, "mark"), std::back_inserter(steps));
  };
  for (const router::Mark& mark : plan_.marks) {
    pause_before(mark.position);
    std::ranges::copy(steps_to_save(prompt.tokens, mark.position, "mark", mark.kind), std::back_inserter(steps));
  }
  pause_before(SIZE_MAX);
  if (prompt.exact) steps.push_back({Goal::go_to_fork, {Action::prefill, prompt.tokens, prompt.size() - 1}});
  steps.push_back({Goal::protect});
  return steps;
}

std::vector<SlotMachine::Step> SlotMachine::expand(const Step& step) {
  const router::Prompt& prompt = user_.prompt;
  switch (step.goal) {
    case Goal::load:
      return load();
    case Goal::go_to_grid: {
      // The engine would resume wherever the tokens part, so it is taken back to the last valid state first.
      const std::size_t resume = std::min(plan_.resume, frontier_.held);
      if (!rules_.has_resume_rules || !prompt.exact || resume == 0 || frontier_.is_exactly(resume)) return {};
      std::vector<Step> steps = steps_to_hold(prompt.tokens, resume, "rewind");
      steps.push_back({Goal::forget_reuse});
      return steps;
    }
    case Goal::forget_reuse:
      reused_first_.reset();
      return {};
    case Goal::go_to_fork: {
      // No entry of the RAM cache matches a prompt better than a slot that it only shortens, or only extends.
      const TokenSpan wanted = TokenSpan(*step.action.tokens).first(step.action.count);
      if (!rules_.avoids_recall || rules_.always_recalls || wanted.empty() || frontier_.leads_to(wanted)) return {};
      const std::size_t fork = frontier_.fork(wanted);
      if ((fork == 0 && rules_.has_resume_rules) || std::max<std::size_t>(fork, 1) > text_prefix(wanted)) return {};
      return hold({Action::prefill, step.action.tokens, std::max<std::size_t>(fork, 1), "rewind"});
    }
    case Goal::hold:
      return hold(step.action);
    case Goal::protect:
      if (rules_.rewinds_freely || !frontier_.may_trap(prompt) || !may_reuse(frontier_, rules_, prompt)) return {};
      if (text_prefix(*prompt.tokens) == prompt.size()) return {guard(*prompt.tokens)};
      return rules_.traps ? std::vector{Step{.action = {Action::scrub}}} : std::vector<Step>();
    case Goal::act:
      break;
  }
  return {};
}

std::vector<SlotMachine::Step> SlotMachine::hold(const SlotAction& goal) {
  const TokenSpan wanted = TokenSpan(*goal.tokens).first(goal.count);
  if (frontier_.is_exactly(goal.count) && frontier_.fork(wanted) == goal.count) {
    if (std::exchange(frontier_.tokens, goal.tokens) != goal.tokens) {
      frontier_.stable = std::min(frontier_.stable, goal.count);
      frontier_.prompt = std::min(frontier_.prompt, goal.count);
    }
    return {};
  }
  SlotAction prefill = goal;
  const bool stays_in_slot = frontier_.leads_to(wanted) || frontier_.fork(wanted) == goal.count;
  prefill.reuses = frontier_.scope && (!rules_.avoids_recall || (stays_in_slot && !rules_.always_recalls));
  before_ = {goal, frontier_.tokens, frontier_.stable, frontier_.prompt};
  if (prefill.reuses && !rules_.rewinds_freely && frontier_.may_trap(wanted))
    return {guard(wanted), {.action = prefill}};
  return {{.action = prefill}};
}

SlotMachine::Step SlotMachine::guard(TokenSpan prompt) {
  return {.action = {Action::prefill, guard_for(prompt, rules_.guard_variant++), prompt.size() + 1, "guard"}};
}

void SlotMachine::succeed(const SlotAction& action, const SlotEvent& event) {
  if (action.kind == Action::announce) {
    announced_ = true;
    stage_ = "prepare";
    reused_first_.reset();
  } else if (action.kind == Action::scrub) {
    frontier_ = {.scope = user_.scope, .length = 1, .tenant = user_.tenant, .adapters = user_.adapters};
  } else if (action.kind == Action::restore && plan_.restore) {
    frontier_.tokens = plan_.restore->tokens;
    frontier_.length = frontier_.held = plan_.restore->position;
    frontier_.checkpoints = plan_.restore->checkpoints;
    frontier_.ordered = plan_.restore->ordered;
    // The end of one that was saved as it was may not be known.
    const Tokens& tokens = *frontier_.tokens;
    while (frontier_.held > 0 && tokens[frontier_.held - 1] == unknown_token) --frontier_.held;
  } else if (action.kind == Action::prefill) {
    const std::size_t reach = rules_.recalls_shifted ? frontier_.reach(*action.tokens) : SIZE_MAX;
    frontier_.prefilled(action.tokens, action.count, rules_.micro_batch);
    frontier_.reused(event.cached, reach, true);
    frontier_.exact = true;
    // Tokens that an earlier order had prefilled are counted once.
    frontier_.ordered = std::min(frontier_.ordered + event.evaluated, action.count);
    if (!reused_first_) reused_first_ = event.cached;
    if (before_ && before_->goal.tokens == action.tokens) keep_positions();
  }
}

// What was worth saving still is, if the slot was only moved along its own tokens.
void SlotMachine::keep_positions() {
  const std::optional<Before> before = std::exchange(before_, std::nullopt);
  if (!before || before->tokens != before->goal.tokens) return;
  frontier_.stable = before->stable;
  frontier_.prompt = before->prompt;
}

// It got somewhere between the shared prefix and the end.
void SlotMachine::interrupt_prefill(const SlotAction& action) {
  const std::size_t shared = frontier_.tokens ? common_prefix(*frontier_.tokens, *action.tokens) : 0;
  const std::size_t stable = std::min(frontier_.stable, shared);
  frontier_.expects(action.tokens, true, std::min({shared, frontier_.held, action.count}));
  frontier_.length.reset();
  frontier_.stable = std::min(stable, frontier_.held);
  if (!before_) return;
  frontier_.tokens = before_->goal.tokens;
  frontier_.held = std::min(frontier_.held, before_->goal.count - 1);
  frontier_.stable = std::min(frontier_.stable, frontier_.held);
  keep_positions();
}

void SlotMachine::drop_through(SlotAction::Kind kind) {
  const auto is_last = [&](const Step& step) { return step.goal == Goal::act && step.action.kind == kind; };
  const auto last = std::ranges::find_if(steps_, is_last);
  steps_.erase(steps_.begin(), last == steps_.end() ? last : last + 1);
}

void SlotMachine::fail(const SlotAction& action, const SlotEvent& event) {
  if (action.kind == Action::prefill) interrupt_prefill(action);
  // A restore that was given up may still have happened, and brings no checkpoints that the frontier knows.
  if (action.kind == Action::restore) frontier_ = {};
  if (event.kind == SlotEvent::Kind::aborted) {
    if (action.kind == Action::prefill && announced_ && frontier_.scope)
      frontier_.interrupted(user_.prompt, frontier_.held);
    return steps_.clear();
  }

  if (action.kind == Action::find_room) {
    drop_through(Action::save);
  } else if (action.kind == Action::verify || action.kind == Action::restore) {
    failure_ = event.reason;
    if (action.kind == Action::verify) drop_through(Action::restore);
    steps_.push_front({.action = {Action::scrub}});
  } else if (action.kind == Action::prefill && !announced_) {
    drop_through(Action::save);
    plan_.clear = true;
  } else if (action.kind != Action::save) {
    // If even a scrub is refused, the frontier stays unknown, and the request is sent without the cache.
    if (!failure_ && plan_.resume > 0)
      failure_ = plan_.restore ? router::Reason::restore_failed : router::Reason::engine_reused_less;
    reused_first_.reset();
    steps_.clear();
    if (action.kind != Action::scrub) steps_.push_back({.action = {Action::scrub}});
  }
}

}  // namespace warmline::workers::llama
