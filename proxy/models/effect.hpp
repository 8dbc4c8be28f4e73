// What a model's loop asks to have done.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace warmline::proxy {

struct Effect {
  enum class Kind : std::uint8_t {
    // For one worker, at once.
    mark_up,
    mark_down,     // `text` is the cause
    mark_resting,  // the same, where that is routine
    report_down,   // it has never been up
    end_calls,     // those that wait for its first answer
    answer_checks,
    remove,
    // For one worker, as jobs. The first three end in the event `checked`, and the next in `handed_over`.
    check,
    probe,
    probe_if_idle,
    hand_over,
    welcome,
    recover,
    // For the model, at once.
    admit_waiting,
    refuse_waiting,  // `text` is why the load failed; empty if the model is launched no more
    report_loaded,
    report_failed,
    report_unloaded,
    cancel_planning,
    drain_engines,
    // For the model, as jobs. All but the last end in an event.
    plan_launch,
    compare_files,
    start_engines,
    stop_engines,
    redo_snapshots,
  };

  Kind kind = Kind::check;
  std::size_t worker = 0;
  std::string text;

  bool operator==(const Effect&) const = default;
};

using Effects = std::vector<Effect>;

}  // namespace warmline::proxy
