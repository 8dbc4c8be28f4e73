#pragma once

#include <optional>
#include <vector>

#include "router/history/history.hpp"

namespace warmline::router {

// A raw prompt, matched against the index. It has no turns, so it goes on from the prompt that ended furthest into it.
class RawHistory {
 public:
  // `steps` has a key for each step of the text. The records must outlive this.
  RawHistory(std::vector<Key> steps, Records& records);

  [[nodiscard]] const std::vector<Key>& steps() const { return steps_; }
  // Where that earlier prompt was served. Nothing for a new text.
  [[nodiscard]] const std::optional<ServedBy>& home() const { return home_; }
  void commit(ServedBy served_by) const;

 private:
  std::vector<Key> steps_;
  Records& records_;
  std::optional<ServedBy> home_;
};

}  // namespace warmline::router
