#include "router/slots/payoff.hpp"

#include "router/queue/deferral.hpp"

namespace warmline::router {
namespace {

// Timings of small files are mostly noise.
constexpr std::uint64_t small_file = std::uint64_t{128} << 20U;
constexpr Seconds slight_pause{0.25};
constexpr Seconds timing_error{0.12};

}  // namespace

bool restore_pays(const Speeds& speeds, const Restorable& disk, std::size_t held) {
  if (disk.resume <= held) return false;
  const Seconds gain = speeds.prefill.time(held, disk.resume) - speeds.restore.time(disk.best->position);
  // A few tokens are worth a restore only on an engine so slow that the gain is beyond doubt.
  if (disk.resume <= held + few_tokens) return gain >= timing_error;
  const bool is_mostly_of_use = (disk.resume - held) * 2 >= disk.best->position;
  const bool is_sure = disk.best->bytes >= small_file && speeds.prefill.measured();
  if (!is_mostly_of_use) return gain >= (is_sure ? Seconds{} : -timing_error);
  return gain + speeds.restore.allowance() >= (is_sure ? Seconds{} : -hesitation);
}

bool save_pays(const Speeds& speeds, std::size_t saved, std::size_t position, SaveTime when) {
  const Seconds pause = speeds.save.time(position);
  if (when == SaveTime::leaving || !speeds.save.measured() || !speeds.prefill.measured() || pause <= slight_pause)
    return true;
  if (when == SaveTime::idle && !speeds.restore.measured()) return true;
  const Seconds without =
      std::min(speeds.restore.time(saved), speeds.prefill.time(0, saved)) + speeds.prefill.time(saved, position);
  const Seconds with = speeds.restore.time(position) + (when == SaveTime::in_use ? pause : Seconds{});
  return with <= without + speeds.save.allowance();
}

std::optional<std::size_t> unsaved_point(const Frontier& frontier, const WorkerState& worker, const FleetView& fleet,
                                         std::size_t min_unsaved, SaveTime when) {
  const WorkerShape& shape = worker.shape;
  const auto position = shape.identity ? save_point(frontier, fleet.policy, fleet.rules, shape.rewind) : std::nullopt;
  if (!position) return std::nullopt;
  const Restorable disk = fleet.catalog.lookup(frontier.scope, shape.identity, *frontier.tokens, fleet.rules,
                                               shape.restored_rewind, fleet.now);
  const std::size_t saved = std::max(disk.resume, disk.marks.empty() ? 0 : std::ranges::max(disk.marks));
  return *position >= saved + min_unsaved && save_pays(worker.speeds, saved, *position, when) ? position : std::nullopt;
}

}  // namespace warmline::router
