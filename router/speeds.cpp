#include "router/speeds.hpp"

#include <algorithm>
#include <utility>

namespace warmline::router {
namespace {

constexpr double fade = 0.95;
constexpr double trust_step = 0.15;
constexpr double guessed_tokens_per_second = 2000;
// Shorter prefills mostly measure a request's fixed costs.
constexpr std::size_t min_sample = 64;

}  // namespace

void Ratio::add(double above, double below) {
  if (above < 0 || below <= 0) return;
  above_ = above_ * fade + above;
  below_ = below_ * fade + below;
  value_ = above_ / below_;
}

void Ratio::discount(double share) {
  above_ *= share;
  below_ *= share;
}

void FileSpeed::add(std::size_t tokens, Seconds took) {
  constexpr Seconds half_life{30};
  if (tokens == 0) return;
  per_token_.discount(std::exp2(-std::exchange(untimed_, {}) / half_life));
  per_token_.add(std::max(took.count(), 0.0), static_cast<double>(tokens));
}

Seconds FileSpeed::allowance() const {
  constexpr double share_of_prefill = 0.02;
  return share_of_prefill * untimed_;
}

Seconds without_fixed_cost(Seconds took, Seconds expected) {
  constexpr Seconds fixed_cost{0.05};
  constexpr Seconds short_prefill{0.5};
  return took < short_prefill ? std::clamp(expected, took - fixed_cost, took) : took;
}

void HitChance::add(std::size_t predicted, std::size_t reused) {
  if (predicted < min_sample) return;
  value_ += trust_step * (std::min(1.0, static_cast<double>(reused) / static_cast<double>(predicted)) - value_);
}

// The guess stands until batches of different sizes have been seen.
void BatchSlowdown::add(double batch, Seconds per_token) {
  constexpr double slow_fade = 0.99;
  constexpr double convincing_spread = 200;
  const double others = batch - 1;
  count_ = count_ * slow_fade + 1;
  x_ = x_ * slow_fade + others;
  y_ = y_ * slow_fade + per_token.count();
  xx_ = xx_ * slow_fade + others * others;
  xy_ = xy_ * slow_fade + others * per_token.count();
  const double spread = xx_ - x_ * x_ / count_;
  if (spread < 1) return;
  const double slope = (xy_ - x_ * y_ / count_) / spread;
  const double alone = (y_ - slope * x_) / count_;
  const double fitted = alone > 0 ? std::clamp(slope / alone, 0.0, 1.0) : 1;
  value_ = guess + (fitted - guess) * spread / (spread + convincing_spread);
}

PrefillCurve::PrefillCurve() {
  per_token_.fill(Ratio(1 / guessed_tokens_per_second));
  accumulate();
}

// A sample that spans several bands is shared among them as the curve would have predicted.
void PrefillCurve::add(std::size_t from, std::size_t to, Seconds took) {
  if (to < from + min_sample || !(took > Seconds{})) return;
  const Seconds expected = time(from, to);
  const double error = (measured() ? without_fixed_cost(took, expected) : took) / expected;
  for (std::size_t band = 0; band < starts.size(); ++band) {
    const std::size_t low = std::max(from, starts[band]);
    const std::size_t high = band + 1 < starts.size() ? std::min(to, starts[band + 1]) : to;
    if (low >= high) continue;
    const auto tokens = static_cast<double>(high - low);
    per_token_[band].add(per_token_[band].value() * error * tokens, tokens);
  }
  const Ratio* nearest = &*std::ranges::find_if(per_token_, &Ratio::measured);
  for (Ratio& band : per_token_) {
    if (band.measured()) nearest = &band;
    band.guess(nearest->value());
  }
  accumulate();
}

void PrefillCurve::guess(const PrefillCurve& other) {
  if (measured()) return;
  for (std::size_t band = 0; band < starts.size(); ++band) per_token_[band].guess(other.per_token_[band].value());
  accumulate();
}

void PrefillCurve::accumulate() {
  for (std::size_t band = 1; band < starts.size(); ++band) {
    const auto tokens = static_cast<double>(starts[band] - starts[band - 1]);
    before_[band] = before_[band - 1] + per_token_[band - 1].value() * tokens;
  }
}

}  // namespace warmline::router
