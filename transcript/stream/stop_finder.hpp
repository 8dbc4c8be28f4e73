#pragma once

#include <array>
#include <string>
#include <vector>

#include "transcript/json/outline.hpp"

namespace warmline {

// Ends a streamed chat completion at a stop sequence, and names that in `stop_reason` as vLLM does. It stands in for
// an engine that would stop there without telling why.
class StopFinder {
 public:
  // A list of texts.
  explicit StopFinder(json::Value stops);

  // The chunk without any text that is, or may become, a stop sequence. The chunk that has one ends the reply, with a
  // usage that is made from its `timings`.
  [[nodiscard]] std::string take(json::Value chunk);
  [[nodiscard]] bool has_stopped() const { return has_stopped_; }

 private:
  std::vector<std::string> stops_;
  std::array<std::string, 2> held_;  // of the reasoning, and of the content
  bool has_stopped_ = false;
};

}  // namespace warmline
