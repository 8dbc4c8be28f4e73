// The requests under way on one server, which the workers of several models may share.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

namespace warmline::router {

class Scheduler;

// Thread-safe.
class ServerLoad {
 public:
  // False if the server has `limit` requests already. A limit of 0 allows any number.
  [[nodiscard]] bool enter(std::size_t rank, std::size_t limit) {
    const std::scoped_lock lock(mutex_);
    if (limit != 0 && requests_ >= limit) return false;
    by_rank_.resize(std::max(by_rank_.size(), rank + 1));
    ++by_rank_[rank];
    ++requests_;
    return true;
  }

  void leave(std::size_t rank) {
    const std::scoped_lock lock(mutex_);
    --by_rank_[rank];
    --requests_;
  }

  [[nodiscard]] std::size_t requests() const { return requests_; }
  [[nodiscard]] std::size_t requests(std::size_t rank) const {
    const std::scoped_lock lock(mutex_);
    return rank < by_rank_.size() ? by_rank_[rank] : 0;
  }

  void add_user(std::weak_ptr<Scheduler> scheduler) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(users_, [](const auto& user) { return user.expired(); });
    const auto is_same = [&](const auto& user) {
      return !user.owner_before(scheduler) && !scheduler.owner_before(user);
    };
    if (std::ranges::none_of(users_, is_same)) users_.push_back(std::move(scheduler));
  }

  // The schedulers that a free place is offered to, starting with another one each time. None if there is only one.
  [[nodiscard]] std::vector<std::weak_ptr<Scheduler>> users_in_turn() {
    const std::scoped_lock lock(mutex_);
    if (users_.size() < 2) return {};
    std::ranges::rotate(users_, users_.begin() + 1);
    return users_;
  }

 private:
  mutable std::mutex mutex_;
  std::atomic<std::size_t> requests_ = 0;
  std::vector<std::size_t> by_rank_;
  std::vector<std::weak_ptr<Scheduler>> users_;
};

}  // namespace warmline::router
