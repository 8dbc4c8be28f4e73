#include "base/coroutine.hpp"

#include <cstring>
#include <utility>

#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cxxabi.h>

#include "base/sanitizers.hpp"

namespace warmline {
namespace {

namespace context = boost::context;

// Only the pages that are touched take memory. Parsing JSON of the greatest allowed depth needs about a third of this.
constexpr std::size_t stack_bytes = sanitizers::stack_factor << 20U;

// The exceptions that a thread is throwing or handling, as the Itanium C++ ABI lays them out. They belong to the stack.
struct Exceptions {
  void* caught = nullptr;
  unsigned uncaught = 0;

  void swap_with_thread() {
    const Exceptions own = *this;
    void* of_thread = abi::__cxa_get_globals();
    std::memcpy(static_cast<void*>(this), of_thread, sizeof own);
    std::memcpy(of_thread, &own, sizeof own);
  }
};

// Lends a stack that outlives the fiber.
struct LentStack {
  context::stack_context stack;

  [[nodiscard]] context::stack_context allocate() const { return stack; }
  static void deallocate(context::stack_context& /*stack*/) {}
};

}  // namespace

struct Coroutine::State {
  context::protected_fixedsize_stack allocator{stack_bytes};
  context::stack_context stack = allocator.allocate();
  sanitizers::Stack sanitized{stack.sp, stack.size};
  std::function<void()> function;
  context::fiber inside;
  context::fiber outside;
  Exceptions exceptions;

  context::fiber start() {
    const auto run = [this](context::fiber&& caller) {
      outside = std::move(caller);
      sanitized.arrived_inside();
      std::exchange(function, nullptr)();
      sanitized.leaving_inside(true);
      return std::move(outside);
    };
    sanitized.reset();
    return {std::allocator_arg, LentStack{stack}, run};
  }
};

Coroutine::Coroutine() : state_(std::make_unique<State>()) {}

Coroutine::~Coroutine() { state_->allocator.deallocate(state_->stack); }

void Coroutine::assign(std::function<void()> function) { state_->function = std::move(function); }

bool Coroutine::resume() {
  State& state = *state_;
  state.exceptions.swap_with_thread();
  state.sanitized.enter();
  if (!state.inside) state.inside = state.start();
  state.sanitized.leaving_outside();
  state.inside = std::move(state.inside).resume();
  state.sanitized.arrived_outside();
  state.exceptions.swap_with_thread();
  return !state.inside;
}

void Coroutine::suspend() {
  State& state = *state_;
  state.sanitized.leaving_inside(false);
  state.outside = std::move(state.outside).resume();
  state.sanitized.arrived_inside();
}

}  // namespace warmline
