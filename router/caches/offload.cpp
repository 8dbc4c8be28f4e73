#include "router/caches/offload.hpp"

#include <algorithm>
#include <tuple>

namespace warmline::router {
namespace {

// Too little for a forecast, but enough to draw a turn that would be cold on every other worker.
constexpr double untried_belief = 0.3;
// One miss makes a learned tier doubtful, and one hit restores it.
constexpr double doubt_per_miss = 0.4;
// A miss in a tier that nothing has shown to exist still leaves a tie to break, so that it is tried again.
constexpr double least_belief = 0.05;

}  // namespace

bool Offload::restart(std::uint64_t worker_id, const std::optional<OffloadShape>& shape) {
  // A worker that replaces another in a declared group reads what that one stored.
  const auto kind = [](const OffloadShape& of) { return std::tie(of.lasts, of.group, of.weights); };
  const bool is_same =
      shape && shape_ && kind(*shape) == kind(*shape_) && (worker_id == worker_id_ || shape->group != 0);
  if (!is_same) *this = {};
  worker_id_ = worker_id;
  shape_ = shape;
  if (is_same || !shape) return is_same;
  const bool is_shared = shape->group != 0;
  group_ = is_shared ? (shape->group ^ shape->weights) | 1U : 0;
  const auto trust = [](std::optional<bool> declared) {
    return declared ? Trust{*declared ? 1.0 : 0.0, true} : Trust{untried_belief};
  };
  const std::optional<bool> lasts = shape->lasts || !is_shared ? shape->lasts : true;
  trust_ = {trust(is_shared || lasts == true ? std::optional(true) : std::nullopt), trust(lasts),
            is_shared ? trust(true) : Trust()};
  return false;
}

bool Offload::may_join(const Offload& other) const {
  return shape_ && other.shape_ && shape_->group == 0 && other.shape_->group == 0 &&
         shape_->weights == other.shape_->weights;
}

double Offload::chance(Origin origin, std::size_t age) const {
  return belief(origin) * trust_.at(static_cast<std::size_t>(origin)).hits.at(age).value();
}

std::size_t Offload::whole_chunks(std::size_t tokens) const { return shape_ ? tokens - (tokens % shape_->chunk) : 0; }

Seconds Offload::time(const Fetch& fetch) const {
  const std::size_t host_end = std::clamp(fetch.host_end, fetch.from, fetch.to);
  return Seconds((times_.host.value() * static_cast<double>(host_end - fetch.from)) +
                 (times_.disk.value() * static_cast<double>(fetch.to - host_end)));
}

// As on the GPU, a hit speaks for all younger prefixes too, and a miss for all older ones.
void Offload::learn_hit(Origin origin, std::size_t age, bool hit) {
  constexpr std::size_t sample = 1024;
  Trust& trust = trust_.at(static_cast<std::size_t>(origin));
  if (!trust.is_declared) {
    trust.belief = hit ? 1 : std::max(trust.belief * doubt_per_miss, least_belief);
    return;
  }
  for (std::size_t other = hit ? 0 : age; other < (hit ? age + 1 : ages); ++other)
    trust.hits.at(other).add(sample, hit ? sample : 0);
}

// The time is put down to the slowest tier that was read.
void Offload::learn_time(const Fetch& fetch, Seconds took) {
  const std::size_t host_end = std::clamp(fetch.host_end, fetch.from, fetch.to);
  const auto from_host = static_cast<double>(host_end - fetch.from);
  if (host_end == fetch.to) return times_.host.add(std::max(took.count(), 0.0), from_host);
  times_.disk.add(std::max(took.count() - (times_.host.value() * from_host), 0.0),
                  static_cast<double>(fetch.to - host_end));
}

void Offload::guess_times(const Offload& other) {
  if (other.times_.host.measured()) times_.host.guess(other.times_.host.value());
  if (other.times_.disk.measured()) times_.disk.guess(other.times_.disk.value());
}

}  // namespace warmline::router
