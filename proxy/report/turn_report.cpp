#include "proxy/report/turn_report.hpp"

#include <charconv>
#include <cmath>

#include <fmt/compile.h>

namespace warmline::proxy {
namespace {

// A number in steps of 1/`scale`. Printing a double's shortest form would take a third of a log line's time.
class Decimal {
 public:
  Decimal(double value, std::uint64_t scale) {
    const auto steps = static_cast<std::uint64_t>(std::llround(std::max(value, 0.0) * static_cast<double>(scale)));
    char* point = std::to_chars(digits_.data(), digits_.data() + (digits_.size() / 2), steps / scale).ptr;
    size_ = static_cast<std::size_t>(
        std::to_chars(point, digits_.data() + digits_.size(), scale + (steps % scale)).ptr - digits_.data());
    *point = '.';  // in place of the 1 that kept the zeros after it
  }
  [[nodiscard]] std::string_view text() const { return {digits_.data(), size_}; }

 private:
  std::array<char, 48> digits_{};
  std::size_t size_ = 0;
};

}  // namespace

std::optional<std::size_t> TurnReport::lost_tokens() const {
  if (!miss || !usage.prompt) return std::nullopt;
  const std::size_t had = held_tokens == 0 ? *usage.prompt : std::min(held_tokens, *usage.prompt);
  return had - std::min(had, reported.value_or(predicted));
}

std::string TurnReport::json() const {
  return excerpt ? logged().raw("excerpt", excerpt->json()).str() : logged().str();
}

json::Object TurnReport::logged() const {
  json::Object out;
  const auto count = [&](std::string_view name, std::optional<std::size_t> value) {
    if (value) out.number(name, *value);
  };
  const auto milliseconds = [&](std::string_view name, std::optional<double> seconds) {
    if (seconds) out.raw(name, Decimal(*seconds * 1e3, 100).text());
  };
  const auto text = [&](std::string_view name, std::string_view value) {
    if (!value.empty()) out.text(name, value);
  };
  const auto share_of_prompt = [&](double share) {
    return static_cast<std::size_t>(share * static_cast<double>(usage.prompt.value_or(0)));
  };
  out.raw("time", Decimal(time.count(), 1000).text())
      .escaped("id", id)
      .escaped("route", route)
      .number("status", status);
  text("error", error);
  text("method", method);
  text("path", path);
  text("tenant", tenant);
  text("model", model);
  text("client", client);
  text("forwarded_for", forwarded_for);
  text("client_request_id", client_request_id);
  text("user_agent", user_agent);
  if (trace) text("trace_id", trace->trace_id);
  text("paging", paging);
  if (!worker.empty()) {
    out.text("worker", worker);
    text("moved_from", moved_from);
    count("slot", slot);
    out.escaped("cache", name(source)).flag("spliced", spliced).number("messages", messages);
    if (miss) out.escaped("miss", name(miss->reason)).number("miss_message", miss->message);
    count("lost_tokens", lost_tokens());
    if (conversation != 0 && usage.prompt) {
      out.escaped("conversation", fmt::format(FMT_COMPILE("{:x}"), conversation))
          .escaped("head", fmt::format(FMT_COMPILE("{:x}"), head));
      out.number("head_tokens", share_of_prompt(head_share)).number("known_tokens", share_of_prompt(known_share));
    }
    count("prompt_tokens", usage.prompt);
    count("predicted_tokens", predicted);
    count("reported_tokens", reported);
    count("saved_tokens", reported ? std::optional(saved) : std::nullopt);
    count("completion_tokens", usage.completion);
    count("attempts", attempts);
    milliseconds("overhead_ms", overhead_s);
    milliseconds("queue_ms", queue_s);
    milliseconds("prepare_ms", prepare_s);
    milliseconds("first_token_ms", first_token_s);
  }
  milliseconds("total_ms", total_s);
  return out;
}

}  // namespace warmline::proxy
