#include "router/slots/marks.hpp"

namespace warmline::router {
namespace {

// The most tokens that are prefilled a second time for the sake of a save.
constexpr std::size_t mark_redo = 64;
constexpr std::size_t frontier_redo = 1024;
// An agent's system block comes back after each compaction. One this long is saved before it is known to be shared.
constexpr std::size_t long_block = 8192;

}  // namespace

std::vector<Mark> plan_marks(const Landmarks& at, const SavePolicy& policy, const ResumeRules& rules, Rewind rewind) {
  std::vector<Mark> marks;
  std::vector<std::size_t> taken = at.saved;
  const auto offer = [&](std::size_t known, MarkKind kind) {
    const std::size_t position = rules.snap(std::min(known, at.history_end));
    const std::size_t redo = rewind == Rewind::free ? mark_redo + rules.step() - 1 : 0;
    const auto crowds = [&](std::size_t other) {
      return std::max(other, position) - std::min(other, position) < std::max<std::size_t>(policy.mark_gap, 1);
    };
    if (position == 0 || position < policy.min_tokens || position + redo < at.resume) return;
    if (std::ranges::any_of(taken, crowds)) return;
    taken.push_back(position);
    marks.push_back({position, kind});
  };

  const bool costly = rewind == Rewind::checkpoints && at.block_end >= long_block;
  if (at.seen >= at.block_end || costly || at.block_awaited) offer(at.block_end, MarkKind::shared_block);
  // A branch point earns a file once it has cost a real prefill.
  if (at.seen >= at.resume + policy.mark_gap) offer(at.seen, MarkKind::branch);
  // An engine that rewinds freely finds the end of the history inside any later snapshot.
  const std::size_t saved = at.saved.empty() ? 0 : std::ranges::max(at.saved);
  if (rewind == Rewind::checkpoints && (rules.restrictive() || at.history_end >= saved + policy.growth)) {
    offer(at.history_end, MarkKind::history);
  }
  std::ranges::sort(marks, {}, &Mark::position);
  return marks;
}

std::optional<std::size_t> save_point(const Frontier& frontier, const SavePolicy& policy, const ResumeRules& rules,
                                      Rewind rewind) {
  const std::size_t position = frontier.is_saved_whole ? frontier.length.value_or(0) : rules.snap(frontier.stable);
  if (position == 0 || position < policy.min_tokens || position > frontier.shifted_from) return std::nullopt;
  if (!frontier.exact && !frontier.is_saved_whole) return std::nullopt;
  if (frontier.has_media(position)) return frontier.length;  // it is saved as it is
  if (frontier.resume(position, rewind) + frontier_redo < std::min(position, frontier.held)) return std::nullopt;
  return position;
}

}  // namespace warmline::router
