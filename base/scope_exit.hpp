#pragma once

#include <utility>

namespace warmline {

// Calls a function when its scope ends, however it ends.
template <typename Call>
class ScopeExit {
 public:
  explicit ScopeExit(Call call) : call_(std::move(call)) {}
  ScopeExit(const ScopeExit&) = delete;
  ScopeExit& operator=(const ScopeExit&) = delete;
  ~ScopeExit() { call_(); }

 private:
  Call call_;
};

}  // namespace warmline
