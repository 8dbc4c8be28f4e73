#include "base/pool.hpp"

#include <atomic>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>
#include <spdlog/spdlog.h>

namespace warmline {

struct Pool::State {
  static constexpr std::size_t max_threads = 512;

  // With just one, Asio would keep a job that another posts for that same thread, however many are added.
  static constexpr std::size_t first_threads = 2;

  boost::asio::thread_pool threads{first_threads};
  std::atomic<std::size_t> unfinished = 0;
  std::atomic<bool> stopping = false;
  std::mutex mutex;
  std::vector<std::thread> added;
};

Pool::Pool() : state_(std::make_unique<State>()) {}

Pool::~Pool() {
  wind_down();
  state_->threads.stop();
  for (std::thread& thread : state_->added) thread.join();
  state_->threads.join();
}

void Pool::post(std::function<void()> job) {
  State& state = *state_;
  const std::size_t others = state.unfinished++;
  boost::asio::post(state.threads, [&state, job = std::move(job)]() mutable {
    try {
      std::exchange(job, nullptr)();
    } catch (const std::exception& error) {
      spdlog::error("background work failed: {}", error.what());
    }
    if (--state.unfinished == 0) state.unfinished.notify_all();
  });
  const std::scoped_lock lock(state.mutex);
  const std::size_t count = State::first_threads + state.added.size();
  if (others < count || count >= State::max_threads) return;
  try {
    state.added.emplace_back([&state] { state.threads.attach(); });
  } catch (const std::system_error&) {
    return;  // the job waits for one of the others
  }
}

void Pool::wind_down() {
  state_->stopping = true;
  for (std::size_t left = state_->unfinished; left != 0; left = state_->unfinished) state_->unfinished.wait(left);
}

bool Pool::is_stopping() const { return state_->stopping; }

void Lane::post(Pool& pool, std::size_t max_threads, std::function<void()> job) {
  const std::scoped_lock posting(state_->mutex);
  state_->jobs.push_back(std::move(job));
  if (state_->threads >= max_threads) return;
  ++state_->threads;
  pool.post([state = state_] {
    std::unique_lock lock(state->mutex);
    while (!state->jobs.empty()) {
      std::function<void()> next = std::move(state->jobs.front());
      state->jobs.pop_front();
      lock.unlock();
      std::exchange(next, nullptr)();
      lock.lock();
    }
    --state->threads;
  });
}

}  // namespace warmline
