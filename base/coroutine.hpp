// A function with a stack of its own, which can stop midway and be resumed on any thread.
#pragma once

#include <functional>
#include <memory>

namespace warmline {

class Coroutine {
 public:
  // Throws std::bad_alloc if there is no memory for a stack.
  Coroutine();
  Coroutine(const Coroutine&) = delete;
  Coroutine& operator=(const Coroutine&) = delete;
  // Its function must have returned.
  ~Coroutine();

  // Gives it a function, which must not throw. The stack is used again for each one.
  void assign(std::function<void()> function);
  // Runs the function until it calls `suspend` or returns. True once it has returned.
  bool resume();
  void suspend();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace warmline
