#pragma once

#include <optional>
#include <vector>

#include "proxy/turn/attempt.hpp"

namespace warmline::proxy {

// What a turn makes of its failed attempts: whose fault each was, and whether and how to try again.
class Failover {
 public:
  Failover(Core& core, Request& request) : core_(core), request_(request) {}

  // Throws Error if the request has killed workers before.
  void admit() const;
  // Takes note of a failure, and prepares the request for another attempt if there may be one. `committed`: the client
  // has had model output.
  bool allows_retry(const Error& error, const Attempt& attempt, const TurnReport& report, bool committed);
  // Workers that erred are to blame, now that another could answer.
  void answered(Backend& backend);

  [[nodiscard]] const std::vector<std::size_t>& avoid() const { return avoid_; }
  [[nodiscard]] bool without_output_limit() const { return without_output_limit_; }
  // What to tell the client when no worker is left.
  [[nodiscard]] Error exhausted() const;

 private:
  [[nodiscard]] bool is_refused() const;
  bool make_room(const Attempt& attempt);

  Core& core_;
  Request& request_;
  std::optional<Error> failure_;  // of the latest attempt
  std::vector<std::size_t> avoid_;
  std::vector<Backend*> erred_;
  bool without_output_limit_ = false;
};

}  // namespace warmline::proxy
