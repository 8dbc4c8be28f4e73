#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

#include "base/error.hpp"
#include "config/config.hpp"
#include "config/reloadable.hpp"

namespace warmline::http {

// Bounds the bytes of all request bodies in memory. Thread-safe.
class Budget {
 public:
  // With `parts` above 1, it has only that part of the limit.
  explicit Budget(const Settings& config, std::uint64_t parts = 1) : config_(config), parts_(parts) {}

  // So little is in use that a body may be given memory before its bytes have come.
  [[nodiscard]] bool is_ample() const { return used_ < config_->limits.buffered_bodies / 8; }

  // So little is in use that a body may be kept while its reply streams.
  [[nodiscard]] bool has_room() const { return used_ < config_->limits.buffered_bodies / 2; }

  // One body's share, given back by the destructor.
  class Share {
   public:
    Share() = default;
    explicit Share(Budget& budget) : budget_(&budget) {}
    Share(Share&& other) noexcept : budget_(other.budget_), bytes_(std::exchange(other.bytes_, 0)) {}
    Share& operator=(Share&& other) noexcept {
      std::swap(budget_, other.budget_);
      std::swap(bytes_, other.bytes_);
      return *this;
    }
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share() {
      if (bytes_ != 0) budget_->used_ -= bytes_;
    }

    // Throws Error (503) if that takes the budget past its limit, unless this is the only share: waiting would not
    // help.
    void grow_to(std::uint64_t bytes) {
      if (bytes <= bytes_) return;
      const std::uint64_t more = bytes - std::exchange(bytes_, bytes);
      const std::uint64_t used = budget_->used_ += more;
      if (used <= budget_->config_->limits.buffered_bodies / budget_->parts_ || used == bytes) return;
      budget_->used_ -= std::exchange(bytes_, 0);  // at once, or others would be refused for its sake
      throw Error(503, "out_of_buffers", "too many request bodies are in memory");
    }

    [[nodiscard]] const Budget* budget() const { return budget_; }
    void grow_by(std::uint64_t bytes) { grow_to(bytes_ + bytes); }

    void shrink_to(std::uint64_t bytes) {
      if (bytes < bytes_) budget_->used_ -= std::exchange(bytes_, bytes) - bytes;
    }

   private:
    Budget* budget_ = nullptr;
    std::uint64_t bytes_ = 0;
  };

 private:
  const Settings& config_;
  std::uint64_t parts_;
  std::atomic<std::uint64_t> used_ = 0;
};

}  // namespace warmline::http
