#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/time.hpp"
#include "workers/calls/download.hpp"

// When a download that failed is tried again.
namespace warmline::workers {

// The seconds until a limit that is used up resets, by a RateLimit header such as `"api";r=0;t=55`. 0: it names none.
[[nodiscard]] Seconds rate_limit_reset(std::string_view header);

// The requests that have failed since anything last arrived.
struct Outage {
  int failures = 0;
  Seconds length{};
  bool may_pass = false;  // the source is known to work, so it is worth some minutes. Otherwise it gets three tries
};

// Nothing: give up. A wait that the server asks for is never cut short.
[[nodiscard]] std::optional<Seconds> download_retry_delay(const Downloaded& failed, const Outage& outage);

// Does that waiting, and says why.
class Retrier {
 public:
  using Report = std::function<void(const std::string& line)>;

  Retrier(std::string name, Report report, std::function<bool()> goes_on)
      : name_(std::move(name)), report_(std::move(report)), goes_on_(std::move(goes_on)) {}

  void note_progress() { failures_ = 0; }
  // Returns whether to try again. If not, `failed` tells why.
  [[nodiscard]] bool wait_after(Downloaded& failed, bool may_pass);

 private:
  std::string name_;
  Report report_;
  std::function<bool()> goes_on_;
  int failures_ = 0;
  Seconds first_failure_{};
};

}  // namespace warmline::workers
