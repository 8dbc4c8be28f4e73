#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <utility>

#include <boost/asio/awaitable.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/use_awaitable.hpp>

// Each I/O thread runs one event loop, and a connection with all that it starts stays on its loop. Nothing here is
// thread-safe unless it says so.
namespace warmline::http {

namespace asio = boost::asio;
using Executor = asio::io_context::executor_type;
using Clock = std::chrono::steady_clock;

template <typename T = void>
using Task = asio::awaitable<T, Executor>;
inline constexpr asio::use_awaitable_t<Executor> use_task;

// Wakes the one coroutine that waits on it, if there is one.
class Signal {
 public:
  explicit Signal(Executor executor) : executor_(std::move(executor)) {}

  Task<> wait();
  void notify();
  // Resumes it before returning. Only as the last act of a handler that the loop itself has called.
  void notify_now();

 private:
  Executor executor_;
  std::function<void()> waiter_;
};

// Calls back when a time limit passes. Putting the limit off costs no system call, so it may be done for every read.
class Deadline {
 public:
  Deadline(const Executor& executor, std::function<void()> expired);
  Deadline(const Deadline&) = delete;
  Deadline& operator=(const Deadline&) = delete;
  Deadline(Deadline&&) = delete;
  Deadline& operator=(Deadline&&) = delete;
  ~Deadline();

  void set(Clock::duration from_now);
  void clear();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace warmline::http
