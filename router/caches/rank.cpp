#include "router/caches/rank.hpp"

#include <utility>

namespace warmline::router {

std::size_t Rank::pinned_tokens() const {
  const double reported = foreign_ > 0 && report_ ? report_->kv_used * static_cast<double>(resting.capacity()) : 0;
  return std::max(workload.own_tokens(), static_cast<std::size_t>(reported));
}

void Rank::reach(std::size_t answering) {
  if (answering <= peak_) return;
  peak_ = answering;
  is_limited_ = false;
}

// A report races with our own requests, so only what two in a row show is believed.
void Rank::hear(const LoadReport& report) {
  const std::size_t all = report.running + report.waiting;
  agreement_.add(static_cast<double>(std::min(all, requests)), static_cast<double>(requests));
  const std::size_t surplus = all - std::min(all, requests);
  foreign_ = std::min(surplus, std::exchange(surplus_, surplus));
  reach(report.running);
  const auto is_blocked = [&](const LoadReport& seen) { return seen.waiting > 0 && seen.running >= peak_; };
  if (report_ && is_blocked(*report_) && is_blocked(report) && peak_ > 0 && agreement_.value() > 0.75)
    is_limited_ = true;
  report_ = report;
}

void Rank::note_answering() { reach(workload.answering()); }

void Rank::note_leaving(Seconds now) {
  if (peak_ > 0 && workload.answering() >= peak_ && workload.untime_overdue(now)) is_limited_ = true;
}

void Rank::forget(std::size_t kv_tokens) {
  report_.reset();
  agreement_ = Ratio(1);
  foreign_ = surplus_ = peak_ = 0;
  is_limited_ = false;
  resting.clear();
  resting.tell_capacity(kv_tokens);
}

}  // namespace warmline::router
