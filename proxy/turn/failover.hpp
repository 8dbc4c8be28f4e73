// What a turn makes of a failure: how to try next, or that it ends. No I/O.
#pragma once

#include <optional>
#include <vector>

#include "proxy/models/retry_policy.hpp"

namespace warmline::proxy {

// How to make an attempt. Workers are named by their index in the model's router.
struct Try {
  // What differs from the attempt before.
  enum class Change : std::uint8_t {
    first,
    resend,            // the same session has a plainer request for its slot
    plan_again,        // with what the fields below now say
    await_worker,      // none is left, but one may be back soon
    drop_hidden_text,  // the prompt does not fit with it
    mend_culprit,      // without the old item that the worker named
    mend_all,          // without every old item that could be the cause
    fall_back,         // to the model's fallback
  };

  Change change = Change::first;
  std::optional<Error> cause;      // the latest failure of a worker or of the request
  std::optional<Error> broken_by;  // the failure that interrupted the client's stream, which this attempt resumes
  std::size_t attempts = 0;        // that have failed on a worker
  std::size_t mendings = 0;
  int deaths = 0;                      // of engines that had this request in hand
  bool is_prepared = false;            // the request has been keyed and paged for its model
  bool splices = true;                 // sampled text may be continued
  bool has_awaited_worker = false;     // since a worker was last lost
  std::vector<std::size_t> avoid;      // they have failed it
  std::vector<std::size_t> unreached;  // of those, the ones that may serve it once they are back
  std::vector<std::size_t> erred;      // they are to blame if another answers
};

struct Failure {
  Error error;
  std::optional<std::size_t> worker;  // that had been granted, if one had
  bool found_no_worker = false;
  bool had_output = false;
  bool streams = false;            // so the client has that output
  bool is_final = false;           // the client has left, or has had output that no other worker can go on from
  bool worker_is_lost = false;     // it is down or has restarted, so it did not just drop this request
  bool worker_is_leaving = false;  // as planned, so it may have been stopped with this request in hand
  bool can_resend = false;
  bool may_blame_splice = false;
  bool has_hidden_text = false;
  bool has_fallback = false;
  bool model_is_out = false;  // none of its workers takes turns
  bool is_impatient = false;  // a slow or full queue is a reason to fall back
};

struct RetryLimits {
  std::size_t retries = 0;
  Standing standing = Standing::clear;  // of the request, when it came
};

// Throws the error that ends the turn, if no other attempt could do better. A retry may spend from the budget.
[[nodiscard]] Try next_try(Try last, const Failure& failure, const RetryLimits& limits, RetryPolicy& budget);

}  // namespace warmline::proxy
