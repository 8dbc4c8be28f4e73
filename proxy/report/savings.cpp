#include "proxy/report/savings.hpp"

#include <utility>

#include "router/speeds.hpp"
#include "router/store/codec.hpp"

namespace warmline::proxy {
namespace {

constexpr const char* savings_key = "savings";

}  // namespace

double prefill_rate(double known, std::size_t tokens, double seconds) {
  constexpr std::size_t least_timed = 64;  // a shorter prefill is mostly fixed cost
  constexpr double smoothing = 0.2;
  if (tokens < least_timed) return known;
  const auto count = static_cast<double>(tokens);
  if (known == 0) return seconds / count;
  const double rate = router::without_fixed_cost(Seconds(seconds), Seconds(known * count)).count() / count;
  return known + (smoothing * (rate - known));
}

double seconds_saved(const TurnReport& turn, double seconds_per_token) {
  const double restoring =
      turn.source == router::Source::snapshot ? std::max(turn.prepare_s - turn.usage.seconds_before, 0.0) : 0;
  return std::max((static_cast<double>(turn.saved) * seconds_per_token) - restoring, 0.0);
}

Savings::Savings(router::Database& database) : database_(database) {
  const std::string stored = database.get(savings_key).value_or("");
  router::Decoder in(stored);
  std::string model;
  for (Total total; in(model, total.seconds, total.tokens);) totals_[model] = total;
}

void Savings::add(const std::string& model, Total saved) {
  const std::scoped_lock lock(mutex_);
  Total& total = totals_[model];
  total = {total.seconds + saved.seconds, total.tokens + saved.tokens};
  has_changed_ = true;
}

Savings::Total Savings::of(const std::string& model) const {
  const std::scoped_lock lock(mutex_);
  const auto found = totals_.find(model);
  return found == totals_.end() ? Total() : found->second;
}

void Savings::store() {
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(has_changed_, false)) return;
  router::Encoder out;
  for (const auto& [model, total] : totals_) out(model, total.seconds, total.tokens);
  database_.put(savings_key, out.take());
}

}  // namespace warmline::proxy
