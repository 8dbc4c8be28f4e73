#include "base/pool.hpp"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include <spdlog/spdlog.h>

#include "base/clock.hpp"
#include "base/coroutine.hpp"

namespace warmline {
namespace {

constexpr std::size_t threads_beyond_cores = 8;  // for jobs that block on the disk
constexpr std::size_t max_threads = 32;
constexpr std::size_t max_spare_coroutines = 32;

thread_local Pool::Job* running_job = nullptr;  // NOLINT(*-non-const-global-variables)

}  // namespace

class Pool::Job {
 public:
  Job(State& its_pool, std::function<void()> function) : pool(its_pool), work(std::move(function)) {}

  void run() {
    try {
      std::exchange(work, nullptr)();
    } catch (const std::exception& error) {
      spdlog::error("background work failed: {}", error.what());
    }
  }

  State& pool;
  std::function<void()> work;
  std::unique_ptr<Coroutine> coroutine;
  std::optional<Seconds> wake_at;
  // Under the pool's lock.
  std::multimap<Seconds, std::unique_ptr<Job>>::iterator place;
  bool is_suspended = false;
  bool is_woken = false;
};

struct Pool::State {
  void serve() {
    std::unique_lock lock(mutex);
    while (std::unique_ptr<Job> job = next_job(lock)) {
      if (!job->coroutine && !spares.empty()) {
        job->coroutine = std::move(spares.back());
        spares.pop_back();
      }
      lock.unlock();
      const bool has_ended = advance(*job);
      lock.lock();
      has_ended ? retire(std::move(job)) : put_aside(std::move(job));
    }
  }

  // Null once the pool closes.
  std::unique_ptr<Job> next_job(std::unique_lock<std::mutex>& lock) {
    for (;;) {
      const Seconds now = steady_now();
      while (!suspended.empty() && suspended.begin()->first <= now) make_ready(*suspended.begin()->second);
      if (!ready.empty() || is_closing) break;
      if (!needs_timekeeper()) {
        work_came.wait(lock);
        continue;
      }
      const Seconds end = watched_until = suspended.begin()->first;
      work_came.wait_for(lock, end - now);
      if (watched_until == end) watched_until = Seconds::max();
    }
    if (ready.empty()) return nullptr;
    if (needs_timekeeper()) work_came.notify_one();
    std::unique_ptr<Job> job = std::move(ready.front());
    ready.pop_front();
    return job;
  }

  // A wait ends before any idle thread would wake.
  [[nodiscard]] bool needs_timekeeper() const { return !suspended.empty() && suspended.begin()->first < watched_until; }

  // True if the job has ended.
  static bool advance(Job& job) {
    try {
      if (!job.coroutine) job.coroutine = std::make_unique<Coroutine>();
    } catch (const std::bad_alloc&) {
      job.run();  // on this thread's stack, so its waits hold the thread
      return true;
    }
    if (job.work) job.coroutine->assign([&job] { job.run(); });
    running_job = &job;
    const bool has_ended = job.coroutine->resume();
    running_job = nullptr;
    return has_ended;
  }

  void retire(std::unique_ptr<Job> job) {
    if (job->coroutine && spares.size() < max_spare_coroutines) spares.push_back(std::move(job->coroutine));
    if (--unfinished == 0) all_ended.notify_all();
  }

  void put_aside(std::unique_ptr<Job> owned) {
    Job& job = *owned;
    job.place = suspended.emplace(job.wake_at.value_or(Seconds::max()), std::move(owned));
    job.is_suspended = true;
    if (std::exchange(job.is_woken, false)) make_ready(job);
  }

  void make_ready(Job& job) {
    job.is_suspended = false;
    ready.push_back(std::move(suspended.extract(job.place).mapped()));
    work_came.notify_one();
  }

  std::mutex mutex;
  std::condition_variable work_came;
  std::condition_variable all_ended;
  std::deque<std::unique_ptr<Job>> ready;
  std::multimap<Seconds, std::unique_ptr<Job>> suspended;  // by the end of their waits
  std::vector<std::unique_ptr<Coroutine>> spares;
  Seconds watched_until = Seconds::max();
  std::size_t unfinished = 0;
  bool is_closing = false;
  std::atomic<bool> is_stopping = false;
  std::vector<std::thread> threads;
};

Pool::Pool(std::optional<std::size_t> threads) : state_(std::make_unique<State>()) {
  const std::size_t usual = std::min(std::thread::hardware_concurrency() + threads_beyond_cores, max_threads);
  while (state_->threads.size() < threads.value_or(usual)) state_->threads.emplace_back(&State::serve, state_.get());
}

Pool::~Pool() {
  wind_down();
  std::unique_lock lock(state_->mutex);
  state_->is_closing = true;
  state_->work_came.notify_all();
  lock.unlock();
  for (std::thread& thread : state_->threads) thread.join();
}

void Pool::post(std::function<void()> job) {
  auto added = std::make_unique<Job>(*state_, std::move(job));
  const std::scoped_lock lock(state_->mutex);
  ++state_->unfinished;
  state_->ready.push_back(std::move(added));
  state_->work_came.notify_one();
}

void Pool::wind_down() {
  state_->is_stopping = true;
  std::unique_lock lock(state_->mutex);
  state_->all_ended.wait(lock, [this] { return state_->unfinished == 0; });
}

bool Pool::is_stopping() const { return state_->is_stopping; }

// Never inlined, since a compiler may keep the address of a thread's variable over a suspension.
[[gnu::noinline]] Pool::Job* Pool::current() { return running_job; }

void Pool::suspend(std::optional<Seconds> limit) {
  Job& job = *current();
  job.wake_at = limit ? std::optional(steady_now() + *limit) : std::nullopt;
  job.coroutine->suspend();
}

void Pool::wake(Job& job) {
  const std::scoped_lock lock(job.pool.mutex);
  job.is_woken = !job.is_suspended;
  if (job.is_suspended) job.pool.make_ready(job);
}

}  // namespace warmline
