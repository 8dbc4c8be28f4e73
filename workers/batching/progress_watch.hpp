// Notices an engine whose API still answers while its core has stopped.
#pragma once

#include <string>

#include "base/time.hpp"

namespace warmline::workers::batching {

class ProgressWatch {
 public:
  // `progress` is any text that changes as the engine works. True once it has stood still for `patience` while the
  // engine had requests, and from then on until it changes.
  [[nodiscard]] bool has_stalled(const std::string& progress, bool has_requests, Seconds now, Seconds patience) {
    if (progress.empty() || progress != latest_ || (!has_requests && !has_stalled_)) still_since_ = now;
    latest_ = progress;
    return has_stalled_ = now - still_since_ >= patience;
  }

 private:
  std::string latest_;
  Seconds still_since_{};
  bool has_stalled_ = false;
};

}  // namespace warmline::workers::batching
