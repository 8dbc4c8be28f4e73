#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <stdexcept>

namespace warmline::router {

// Where a model's states are valid, in tokens. With the defaults, everywhere.
class ResumeRules {
 public:
  ResumeRules() = default;
  ResumeRules(std::size_t page, std::size_t lookahead, std::optional<std::size_t> grid)
      : step_(grid.value_or(page)), lookahead_(lookahead) {
    if (page == 0) throw std::invalid_argument("the page must not be zero");
    if (step_ == 0 || step_ % page != 0)
      throw std::invalid_argument("the grid must be a multiple of the page, not zero");
  }

  [[nodiscard]] bool restrictive() const { return step_ > 1 || lookahead_ > 0; }
  [[nodiscard]] std::size_t step() const { return step_; }
  [[nodiscard]] std::size_t lookahead() const { return lookahead_; }
  [[nodiscard]] bool admits(std::size_t position) const { return position % step_ == 0; }

  // The deepest valid position whose lookahead lies within the first `known` tokens.
  [[nodiscard]] std::size_t snap(std::size_t known) const {
    return known <= lookahead_ ? 0 : (known - lookahead_) / step_ * step_;
  }

  // The deepest position from which a prompt may resume a state that has its first `shared` tokens.
  [[nodiscard]] std::size_t resume(std::size_t shared, std::size_t prompt) const {
    return snap(std::min(shared, lookahead_ == 0 && prompt > 0 ? prompt - 1 : prompt));
  }

 private:
  std::size_t step_ = 1;
  std::size_t lookahead_ = 0;
};

}  // namespace warmline::router
