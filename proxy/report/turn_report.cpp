#include "proxy/report/turn_report.hpp"

#include <cmath>

#include "transcript/json/writer.hpp"

namespace warmline::proxy {

std::string TurnReport::json() const {
  json::Object out;
  const auto count = [&](std::string_view name, std::optional<std::size_t> value) {
    if (value) out.number(name, *value);
  };
  const auto milliseconds = [&](std::string_view name, std::optional<double> seconds) {
    if (seconds) out.real(name, std::round(*seconds * 1e5) / 100);
  };
  out.real("time", std::round(time.count() * 1e3) / 1e3)
      .escaped("id", id)
      .escaped("route", route)
      .number("status", status);
  if (!error.empty()) out.escaped("error", error);
  if (!tenant.empty()) out.text("tenant", tenant);
  if (!model.empty()) out.text("model", model);
  if (!paging.empty()) out.text("paging", paging);
  if (!worker.empty()) {
    out.text("worker", worker);
    if (!moved_from.empty()) out.text("moved_from", moved_from);
    count("slot", slot);
    out.escaped("cache", name(source)).flag("spliced", spliced).number("messages", messages);
    if (miss) out.escaped("miss", name(miss->reason)).number("miss_message", miss->message);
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
  return out.str();
}

}  // namespace warmline::proxy
