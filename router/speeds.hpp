#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>

#include "base/time.hpp"

// What the router learns as it serves.
namespace warmline::router {

// A quotient of two sums in which older samples fade. It is a guess until the first sample.
class Ratio {
 public:
  explicit Ratio(double guess = 0) : value_(guess) {}

  void add(double above, double below = 1);
  void guess(double value) { value_ = measured() ? value_ : value; }
  // The samples so far count for only this share against later ones.
  void discount(double share);
  [[nodiscard]] double value() const { return value_; }
  [[nodiscard]] bool measured() const { return below_ > 0; }

 private:
  double value_;
  double above_ = 0;
  double below_ = 0;
};

// The chance that a predicted hit is real. It starts certain, and one miss does not sink it.
class HitChance {
 public:
  void add(std::size_t predicted, std::size_t reused);
  [[nodiscard]] double value() const { return value_; }

 private:
  double value_ = 1;
};

// What a prefill `took`, less the part of its excess over the `expected` time that any request may cost. Otherwise many
// short turns would make a fast engine look several times slower than it is.
Seconds without_fixed_cost(Seconds took, Seconds expected);

// Prefill time by position, since a token costs more the more context precedes it.
class PrefillCurve {
 public:
  PrefillCurve();

  void add(std::size_t from, std::size_t to, Seconds took);
  // Takes another worker's figures for as long as this one has none.
  void guess(const PrefillCurve& other);
  [[nodiscard]] bool measured() const { return std::ranges::any_of(per_token_, &Ratio::measured); }
  [[nodiscard]] Seconds time(std::size_t from, std::size_t to) const {
    return Seconds(from < to ? until(to) - (from > 0 ? until(from) : 0) : 0);
  }

 private:
  static constexpr std::array<std::size_t, 5> starts{0, 2048, 8192, 32768, 131072};

  [[nodiscard]] double until(std::size_t position) const {
    std::size_t band = 0;
    while (band + 1 < starts.size() && position > starts[band + 1]) ++band;
    return before_[band] + per_token_[band].value() * static_cast<double>(position - starts[band]);
  }
  void accumulate();

  std::array<double, starts.size()> before_{};
  std::array<Ratio, starts.size()> per_token_;
};

// How much each further request in a batch slows every reply: a line through seconds per token by batch size.
class BatchSlowdown {
 public:
  void add(double batch, Seconds per_token);
  // As a share of a lone reply's time.
  [[nodiscard]] double value() const { return value_; }

 private:
  static constexpr double guess = 0.02;

  double value_ = guess;
  double count_ = 0, x_ = 0, y_ = 0, xx_ = 0, xy_ = 0;  // fading sums
};

// The time to save a snapshot, or to restore one. What seems too slow is not done, and so would never be timed again.
// Its figure is therefore doubted more and more while the worker prefills instead.
class FileSpeed {
 public:
  void add(std::size_t tokens, Seconds took);
  void guess(const FileSpeed& other) { per_token_.guess(other.per_token_.value()); }
  void note_prefill(Seconds took) { untimed_ += took; }
  [[nodiscard]] bool measured() const { return per_token_.measured(); }
  [[nodiscard]] Seconds time(std::size_t tokens) const {
    return Seconds(per_token_.value() * static_cast<double>(tokens));
  }
  // The time that may be lost for the sake of a new timing.
  [[nodiscard]] Seconds allowance() const;

 private:
  Ratio per_token_{1e-5};
  Seconds untimed_{};  // of prefill, since the last timing
};

struct Speeds {
  PrefillCurve prefill;
  FileSpeed restore;
  FileSpeed save;
  Ratio reply{5};     // seconds from a request's first token to its last
  Ratio decoding{5};  // the same, less the prefills that stalled it
  BatchSlowdown slowdown;
  HitChance live;
  HitChance restored;
};

// What is learned about a model's clients.
class Arrivals {
 public:
  // A turn that comes this soon after its conversation's last reply counts as coming straight back.
  static constexpr Seconds moment{1};

  void arrived(bool continues, bool straight_back) {
    continuing_ += step * ((continues ? 1 : 0) - continuing_);
    straight_back_ += step * ((straight_back ? 1 : 0) - straight_back_);
  }

  // How many more turns a conversation is expected to have.
  [[nodiscard]] double further_turns() const {
    const double share = std::clamp(continuing_, 0.2, 0.9);
    return share / (1 - share);
  }
  // The chance that a conversation goes on for three more turns. Sparing the frontier of a shorter one is mostly in
  // vain.
  [[nodiscard]] double lasting() const { return std::max(continuing_ * continuing_ * continuing_, 0.02); }
  [[nodiscard]] double straight_back() const { return straight_back_; }
  [[nodiscard]] double continuing() const { return continuing_; }

  // `share` is a request's work, divided by the model's caches.
  void booked(Seconds share, Seconds now) {
    busy_ = busy(now) + (share / window);
    booked_ = now;
  }
  // The share of the recent past that the model's workers were given to prefill.
  [[nodiscard]] double busy(Seconds now) const { return busy_ * std::exp(std::min((booked_ - now) / window, 0.0)); }

  Ratio pause{5};        // seconds between a reply and the next turn, where that came soon
  Ratio contention{1};   // seconds that requests wait to start, for each second of their work
  Ratio token_scale{1};  // a prompt's tokens, for each that its bytes suggest

 private:
  static constexpr double step = 0.02;
  static constexpr Seconds window{30};

  double busy_ = 0;
  Seconds booked_{};
  double continuing_ = 0.5;
  double straight_back_ = 0;
};

}  // namespace warmline::router
