#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>

#include "router/caches/working_set.hpp"
#include "router/speeds.hpp"
#include "router/workload.hpp"

namespace warmline::router {

// What an engine says of its own load.
struct LoadReport {
  std::size_t running = 0;
  std::size_t waiting = 0;
  double kv_used = 0;  // the share that running requests hold

  bool operator==(const LoadReport&) const = default;
};

// The queued requests that wait for a rank, other than the one being placed.
struct Claims {
  std::size_t count = 0;
  std::size_t ahead = 0;
  Seconds work{};  // of those ahead
};

// One batch of requests with its KV cache. A data-parallel worker has several, and any other has one.
class Rank {
 public:
  // Ours and others'.
  [[nodiscard]] std::size_t load() const { return requests + foreign(); }
  [[nodiscard]] std::size_t foreign() const { return std::max(foreign_, neighbours); }
  // How many replies it generates at once; 0 until a request has been seen to wait for that reason.
  [[nodiscard]] std::size_t seats() const { return is_limited_ ? peak_ : 0; }
  // One request more than its seats is sent, so that none stays empty and a higher limit shows.
  [[nodiscard]] bool is_full() const { return is_limited_ && load() > peak_ && requests > 0; }
  // An address may lead to a balancer before many engines. It is one engine if it queues, or reports our requests.
  [[nodiscard]] bool is_one_engine() const { return is_limited_ || (report_ && agreement_.value() > 0.75); }
  // The tokens that running requests hold in its cache.
  [[nodiscard]] std::size_t pinned_tokens() const;
  [[nodiscard]] const std::optional<LoadReport>& report() const { return report_; }

  void hear(const LoadReport& report);
  // A request has its first token.
  void note_answering();
  // A reply is about to end.
  void note_leaving(Seconds now);
  // Its engine has restarted. Requests that are under way stay booked.
  void forget(std::size_t kv_tokens);

  std::size_t requests = 0;
  std::size_t neighbours = 0;  // ours for other models, which its engine counts among the others
  Workload workload;
  Claims claims;
  WorkingSet resting;

 private:
  void reach(std::size_t answering);

  std::optional<LoadReport> report_;
  Ratio agreement_{1};
  std::size_t foreign_ = 0;
  std::size_t surplus_ = 0;  // of the last report over our requests
  std::size_t peak_ = 0;
  bool is_limited_ = false;
};

}  // namespace warmline::router
