#pragma once

#include <atomic>
#include <list>
#include <utility>

#include "config/config.hpp"

namespace warmline {

// Settings that a reload replaces while any thread reads them. Old versions are kept, at a few kilobytes for each
// reload that changes something, so a reader needs no lock and its reference stays valid.
template <typename T>
class Reloadable {
 public:
  explicit Reloadable(T first) { replace(std::move(first)); }

  const T& operator*() const { return *current_.load(std::memory_order_acquire); }
  const T* operator->() const { return &**this; }

  // From one thread at a time.
  void replace(T next) { current_.store(&versions_.emplace_back(std::move(next)), std::memory_order_release); }

 private:
  std::list<T> versions_;
  std::atomic<const T*> current_ = nullptr;
};

// The config as last reloaded.
using Settings = Reloadable<config::Config>;

}  // namespace warmline
