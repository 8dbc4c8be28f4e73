#include "workers/calls/retrier.hpp"

#include <algorithm>
#include <thread>

#include <fmt/format.h>
#include <re2/re2.h>

#include "base/clock.hpp"

namespace warmline::workers {
namespace {

constexpr int tries_of_unproven_source = 3;
constexpr Seconds longest_outage = std::chrono::minutes(5);
constexpr Seconds longest_asked_wait = std::chrono::minutes(15);  // the hub's limits reset every five minutes
constexpr Seconds first_retry_delay{0.25};
constexpr Seconds longest_retry_delay{15};

}  // namespace

Seconds rate_limit_reset(std::string_view header) {
  static const RE2 used_up(R"(;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d{1,9})\b)", RE2::Latin1);
  int seconds = 0;
  // The header rounds down.
  return Seconds(RE2::PartialMatch(std::string(header), used_up, &seconds) ? seconds + 1 : 0);
}

std::optional<Seconds> download_retry_delay(const Downloaded& failed, const Outage& outage) {
  const bool restarts = failed.end == Downloaded::End::cannot_resume;
  if (failed.end != Downloaded::End::broke_off && !restarts) return std::nullopt;
  const Seconds delay =
      std::min(first_retry_delay * (1 << std::clamp(outage.failures - 1, 0, 16)), longest_retry_delay);
  if (failed.retry_after > Seconds()) {
    if (outage.length + failed.retry_after > longest_asked_wait) return std::nullopt;
    return std::max(delay, failed.retry_after);
  }
  const bool goes_on =
      outage.failures < tries_of_unproven_source || (outage.may_pass && outage.length < longest_outage);
  return goes_on ? std::optional(delay) : std::nullopt;
}

bool Retrier::wait_after(Downloaded& failed, bool may_pass) {
  const Seconds now = steady_now();
  if (failures_++ == 0) first_failure_ = now;
  const std::optional<Seconds> delay = download_retry_delay(failed, {failures_, now - first_failure_, may_pass});
  if (!delay) {
    if (failed.retry_after > Seconds())
      failed.error += fmt::format("; the server asks to try again in {:.0f} s", failed.retry_after.count());
    return false;
  }
  if (*delay >= Seconds(1))
    report_(fmt::format("downloading {}: trying again in {:.0f} s: {}", name_, delay->count(), failed.error));
  while (steady_now() < now + *delay) {
    if (!goes_on_()) {
      failed.end = Downloaded::End::cancelled;
      return false;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  return true;
}

}  // namespace warmline::workers
