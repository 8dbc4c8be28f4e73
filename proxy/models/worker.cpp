#include "proxy/models/worker.hpp"

#include <utility>

#include "telemetry/log.hpp"

namespace warmline::proxy {
namespace {

using Finding = Checkup::Finding;

template <typename Ask>
Checkup checkup_by(Ask ask) {
  try {
    return ask();
  } catch (const Error& error) {
    if (error.fault() == Fault::changed) return {Finding::asleep, error.what()};
    if (error.blame() != Blame::worker) return {Finding::unknown};
    const bool is_absent = error.fault() == Fault::unreachable || error.fault() == Fault::died;
    return {is_absent ? Finding::absent : Finding::failing, error.what()};
  } catch (const std::exception& error) {
    return {Finding::failing, error.what()};
  }
}

}  // namespace

Checkup Worker::check() {
  return checkup_by([this]() -> Checkup {
    const std::shared_ptr<workers::Engine> process = engine();
    // Another kind of engine may have taken the address while it was down.
    workers::Status status = workers::Status::replaced;
    if (const auto refusal = workers::if_declined([&] { status = process->check(); }); refusal && is_up())
      throw Error(*refusal);
    if (status == workers::Status::stalled)
      return {Finding::stalled, "it has made no progress within timeouts.progress"};
    if (status == workers::Status::unavailable) return {Finding::unavailable};
    if (status == workers::Status::replaced) return {Finding::replaced};
    if (is_up()) warn_of_shortcomings(*process);
    return {status == workers::Status::outdated ? Finding::outdated : Finding::serving};
  });
}

Checkup Worker::probe(const workers::Services& services, const std::function<void()>& started) {
  return checkup_by([&]() -> Checkup {
    const std::shared_ptr<workers::Engine> process = workers::probe_engine(services, endpoint);
    std::shared_ptr<workers::Engine> former = process;
    {
      const std::scoped_lock lock(mutex_);
      engine_.swap(former);
    }
    started();
    process->start();
    log::info("worker {} is up: {}, {}", name(), process->profile().engine, process->profile().summary);
    warn_of_shortcomings(*process);
    return {Finding::probed};
  });
}

void Worker::warn_of_shortcomings(const workers::Engine& engine) {
  std::string notes = engine.shortcomings();
  if (engine.profile().pages && endpoint->model->tuning->paging.enabled)
    notes += " It shortens long prompts itself, so paging is off for this model.";
  if (std::exchange(shortcomings_, notes) != notes && !notes.empty()) log::warn("worker {}:{}", name(), notes);
}

}  // namespace warmline::proxy
