// Tells AddressSanitizer and ThreadSanitizer when a thread changes stacks. In other builds it does nothing.
#pragma once

#include <cstddef>

#if defined(__has_feature)
#define WARMLINE_HAS_FEATURE(name) __has_feature(name)
#else
#define WARMLINE_HAS_FEATURE(name) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || WARMLINE_HAS_FEATURE(address_sanitizer)
#include <sanitizer/asan_interface.h>

namespace warmline::sanitizers {

inline constexpr std::size_t stack_factor = 8;  // frames are larger

class Stack {
 public:
  Stack(void* top, std::size_t size) : bottom_(static_cast<char*>(top) - size), size_(size) {}
  ~Stack() { reset(); }

  void reset() { ASAN_UNPOISON_MEMORY_REGION(bottom_, size_); }
  void enter() {}
  void leaving_outside() { __sanitizer_start_switch_fiber(&outer_frames_, bottom_, size_); }
  void arrived_inside() { __sanitizer_finish_switch_fiber(frames_, &outer_bottom_, &outer_size_); }
  void leaving_inside(bool for_good) {
    frames_ = nullptr;
    __sanitizer_start_switch_fiber(for_good ? nullptr : &frames_, outer_bottom_, outer_size_);
  }
  void arrived_outside() { __sanitizer_finish_switch_fiber(outer_frames_, nullptr, nullptr); }

 private:
  void* bottom_;
  std::size_t size_;
  void* frames_ = nullptr;
  const void* outer_bottom_ = nullptr;
  std::size_t outer_size_ = 0;
  void* outer_frames_ = nullptr;
};

}  // namespace warmline::sanitizers

#elif defined(__SANITIZE_THREAD__) || WARMLINE_HAS_FEATURE(thread_sanitizer)
#include <sanitizer/tsan_interface.h>

namespace warmline::sanitizers {

inline constexpr std::size_t stack_factor = 8;

// Both changes are told from the outer stack, so that each call returns where ThreadSanitizer saw it begin.
class Stack {
 public:
  Stack(void* /*top*/, std::size_t /*size*/) {}
  ~Stack() { __tsan_destroy_fiber(own_); }

  void reset() {}
  [[gnu::always_inline]] void enter() {
    outer_ = __tsan_get_current_fiber();
    __tsan_switch_to_fiber(own_, 0);
  }
  void leaving_outside() {}
  void arrived_inside() {}
  void leaving_inside(bool /*for_good*/) {}
  [[gnu::always_inline]] void arrived_outside() { __tsan_switch_to_fiber(outer_, 0); }

 private:
  void* own_ = __tsan_create_fiber(0);
  void* outer_ = nullptr;
};

}  // namespace warmline::sanitizers

#else

namespace warmline::sanitizers {

inline constexpr std::size_t stack_factor = 1;

struct Stack {
  Stack(void* /*top*/, std::size_t /*size*/) {}

  void reset() {}
  void enter() {}
  void leaving_outside() {}
  void arrived_inside() {}
  void leaving_inside(bool /*for_good*/) {}
  void arrived_outside() {}
};

}  // namespace warmline::sanitizers

#endif
