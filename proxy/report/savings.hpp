#pragma once

#include <map>
#include <mutex>
#include <string>

#include "proxy/report/turn_report.hpp"
#include "router/store/database.hpp"

namespace warmline::proxy {

// A worker's seconds per token after one more prefill. `known` is the rate so far, or 0.
[[nodiscard]] double prefill_rate(double known, std::size_t tokens, double seconds);

// How long the turn's reused tokens would have taken at that rate, less the time that it spent on a restore.
[[nodiscard]] double seconds_saved(const TurnReport& turn, double seconds_per_token);

// The prefill that each model has been spared since the data folder was made. Thread-safe.
class Savings {
 public:
  struct Total {
    double seconds = 0;
    std::uint64_t tokens = 0;
  };

  explicit Savings(router::Database& database);

  void add(const std::string& model, Total saved);
  [[nodiscard]] Total of(const std::string& model) const;
  // Writes the totals, if they have changed.
  void store();

 private:
  router::Database& database_;
  mutable std::mutex mutex_;
  std::map<std::string, Total> totals_;
  bool has_changed_ = false;
};

}  // namespace warmline::proxy
