#pragma once

#include <deque>
#include <ranges>
#include <utility>

#include "router/store/changes.hpp"

namespace warmline::router {

// Changes that are not written yet, in batches of about `batch_bytes`. Written oldest first, they leave the store at a
// state that it really had, wherever a crash stops them.
class Backlog {
 public:
  explicit Backlog(std::size_t batch_bytes) : batch_bytes_(batch_bytes) {}

  void set(std::string_view key, Changes::Value value) {
    if (open_.size_bytes() >= batch_bytes_) seal();
    open_.set(key, value);
  }

  // The key's latest change, or null.
  [[nodiscard]] const Changes::Value* find(std::string_view key) const {
    if (const Changes::Value* found = open_.find(key)) return found;
    for (const Changes& batch : sealed_ | std::views::reverse) {
      if (const Changes::Value* found = batch.find(key)) return found;
    }
    return nullptr;
  }

  [[nodiscard]] bool empty() const { return open_.empty() && sealed_.empty(); }
  [[nodiscard]] std::size_t size_bytes() const { return open_.size_bytes() + sealed_bytes_; }

  // Closes the open batch, and returns how many wait.
  std::size_t seal() {
    if (!open_.empty()) {
      sealed_bytes_ += open_.size_bytes();
      sealed_.push_back(std::exchange(open_, std::exchange(spare_, {})));
    }
    return sealed_.size();
  }

  // A sealed batch neither changes nor moves until it is taken.
  [[nodiscard]] const Changes& oldest() const { return sealed_.front(); }

  Changes take_oldest() {
    Changes batch = std::move(sealed_.front());
    sealed_.pop_front();
    sealed_bytes_ -= batch.size_bytes();
    return batch;
  }

  // Takes a cleared batch, whose table then need not grow again.
  void reuse(Changes cleared) { spare_ = std::move(cleared); }

 private:
  std::size_t batch_bytes_;
  Changes open_;
  Changes spare_;
  std::deque<Changes> sealed_;
  std::size_t sealed_bytes_ = 0;
};

}  // namespace warmline::router
