#include "base/waits.hpp"

#include <exception>
#include <thread>

namespace warmline {
namespace {

// Thousands may wait at one semaphore.
constexpr Seconds semaphore_cancel_poll{0.25};

// Counts the runs of some work that have ended, on whatever threads.
class Runs {
 public:
  void run(const std::function<void()>& work) {
    std::exception_ptr thrown;
    try {
      work();
    } catch (...) {
      thrown = std::current_exception();
    }
    const std::scoped_lock lock(mutex_);
    if (!first_failure_) first_failure_ = std::move(thrown);
    thrown = nullptr;
    ++ended_;
    changed_.notify_all();
  }

  [[nodiscard]] std::exception_ptr wait_for(std::size_t count) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return ended_ == count; });
    return first_failure_;
  }

 private:
  std::mutex mutex_;
  Condition changed_;
  std::size_t ended_ = 0;
  std::exception_ptr first_failure_;
};

}  // namespace

void pause(Seconds time) {
  if (Pool::current() == nullptr) return std::this_thread::sleep_for(time);
  for (const Seconds end = steady_now() + time; steady_now() < end;) Pool::suspend(end - steady_now());
}

void on_own_thread(const std::function<void()>& work) {
  Runs runs;
  std::thread thread([&] { runs.run(work); });
  const std::exception_ptr failure = runs.wait_for(1);
  thread.join();
  if (failure) std::rethrow_exception(failure);
}

void run_together(Pool& pool, std::size_t count, const std::function<void()>& work) {
  Runs runs;
  for (std::size_t i = 0; i < count; ++i) pool.post([&] { runs.run(work); });
  if (const std::exception_ptr failure = runs.wait_for(count)) std::rethrow_exception(failure);
}

void Condition::notify_all() {
  threads_.notify_all();
  for (Pool::Job* job : jobs_) Pool::wake(*job);
}

void Condition::sleep(std::unique_lock<std::mutex>& lock, std::optional<Seconds> limit) {
  Pool::Job* job = Pool::current();
  if (job == nullptr) return limit ? static_cast<void>(threads_.wait_for(lock, *limit)) : threads_.wait(lock);
  const auto place = jobs_.insert(jobs_.end(), job);
  lock.unlock();
  Pool::suspend(limit);
  lock.lock();
  jobs_.erase(place);
}

Semaphore::Pass Semaphore::enter(const Cancelled& cancelled) {
  Pass pass(nullptr, [](Semaphore* semaphore) { semaphore->leave(); });
  std::unique_lock lock(mutex_);
  Waiter waiter{.has_place = free_ > 0};
  if (waiter.has_place) --free_;
  const auto place = waiter.has_place ? waiters_.end() : waiters_.insert(waiters_.end(), &waiter);
  const auto has_place = [&] { return waiter.has_place; };
  while (!waiter.admitted.wait(lock, has_place, cancelled ? std::optional(semaphore_cancel_poll) : std::nullopt)) {
    if (!cancelled()) continue;
    waiters_.erase(place);
    return pass;
  }
  pass.reset(this);
  return pass;
}

void Semaphore::leave() {
  const std::scoped_lock lock(mutex_);
  if (waiters_.empty()) return static_cast<void>(++free_);
  waiters_.front()->has_place = true;
  waiters_.front()->admitted.notify_all();
  waiters_.pop_front();
}

bool Semaphore::is_full() const {
  const std::scoped_lock lock(mutex_);
  return free_ == 0;
}

}  // namespace warmline
