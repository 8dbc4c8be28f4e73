#include "proxy/report/spans.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "base/random_hex.hpp"
#include "transcript/json/text.hpp"

namespace warmline::proxy {
namespace {

enum class SpanKind : std::uint8_t { internal = 1, server = 2 };
constexpr int status_error = 2;

class Attributes {
 public:
  Attributes& text(std::string_view key, std::string_view value) {
    return value.empty() ? *this : add(key, json::Object().text("stringValue", value));
  }
  Attributes& number(std::string_view key, std::optional<std::size_t> value) {
    return value ? add(key, json::Object().escaped("intValue", std::to_string(*value))) : *this;
  }
  Attributes& list_of_one(std::string_view key, std::string_view value) {
    if (value.empty()) return *this;
    const json::Array values = json::Array().add(json::Object().text("stringValue", value));
    return add(key, json::Object().raw("arrayValue", json::Object().raw("values", values.str()).str()));
  }
  [[nodiscard]] std::string str() const { return list_.str(); }

 private:
  Attributes& add(std::string_view key, const json::Object& value) {
    list_.add(json::Object().escaped("key", key).raw("value", value.str()));
    return *this;
  }

  json::Array list_;
};

std::string_view operation_of(std::string_view route) {
  if (route == "chat" || route == "messages" || route == "responses") return "chat";
  return route == "completions" || route == "infill" ? "text_completion" : route;
}

// Times count from the end of the request's body.
json::Object span(const TurnReport& turn, std::string_view name, SpanKind kind, double from_s, double to_s) {
  const auto nanoseconds = [&](double seconds) {
    return std::to_string(static_cast<std::int64_t>(turn.time.count() * 1e9) +
                          static_cast<std::int64_t>((turn.read_s + seconds) * 1e9));
  };
  json::Object out;
  out.escaped("traceId", turn.trace->trace_id).text("name", name).number("kind", static_cast<int>(kind));
  return out.escaped("startTimeUnixNano", nanoseconds(from_s)).escaped("endTimeUnixNano", nanoseconds(to_s));
}

json::Object request_span(const TurnReport& turn) {
  const std::string_view operation = operation_of(turn.route);
  Attributes all;
  all.text("gen_ai.operation.name", operation).text("gen_ai.provider.name", "warmline");
  all.text("gen_ai.request.model", turn.model).list_of_one("gen_ai.response.finish_reasons", turn.finish_reason);
  all.number("gen_ai.usage.input_tokens", turn.usage.prompt)
      .number("gen_ai.usage.output_tokens", turn.usage.completion);
  all.number("gen_ai.usage.cache_read.input_tokens", turn.usage.found());
  all.number("http.response.status_code", static_cast<std::size_t>(turn.status)).text("error.type", turn.error);
  all.text("client.address", turn.client).text("user_agent.original", turn.user_agent);
  all.text("warmline.request.id", turn.id).text("warmline.tenant", turn.tenant).text("warmline.worker", turn.worker);
  if (!turn.worker.empty()) all.text("warmline.cache", name(turn.source)).number("warmline.attempts", turn.attempts);
  if (turn.miss) all.text("warmline.miss", name(turn.miss->reason));
  const std::string title = turn.model.empty() ? std::string(operation) : fmt::format("{} {}", operation, turn.model);
  json::Object out = span(turn, title, SpanKind::server, -turn.read_s, turn.total_s);
  out.escaped("spanId", turn.trace->span_id).raw("attributes", all.str());
  if (!turn.trace->parent_id.empty()) out.escaped("parentSpanId", turn.trace->parent_id);
  if (turn.status >= 500)
    out.raw("status", json::Object().number("code", status_error).text("message", turn.error).str());
  return out;
}

}  // namespace

std::string spans_of(const TurnReport& turn) {
  json::Array spans;
  spans.add(request_span(turn));
  if (turn.worker.empty()) return spans.elements();
  double at = std::max(turn.granted_s - turn.queue_s, 0.0);
  const auto phase = [&](std::string_view name, double end_s, const Attributes& attributes = {}) {
    const double from = std::exchange(at, std::clamp(end_s, at, std::max(at, turn.total_s)));
    spans.add(span(turn, name, SpanKind::internal, from, at)
                  .escaped("spanId", random_hex(8))
                  .escaped("parentSpanId", turn.trace->span_id)
                  .raw("attributes", attributes.str()));
  };
  phase("queue", turn.granted_s);
  // What warmline prefills itself while it prepares the slot belongs to the prefill.
  if (turn.prepare_s > 0)
    phase(turn.source == router::Source::snapshot ? "restore" : "prepare",
          at + turn.prepare_s - turn.usage.seconds_before);
  std::optional<double> prefilled_s = turn.first_token_s.value_or(turn.total_s);
  if (turn.first_token_s && !turn.was_streamed) {
    const std::optional<double> told_s = turn.usage.prefill_seconds;
    prefilled_s = told_s ? std::optional(at + turn.usage.seconds_before + *told_s) : std::nullopt;
  }
  if (!prefilled_s) {
    phase("prefill and decode", turn.total_s);
    return spans.elements();
  }
  const std::optional<std::size_t> found = turn.usage.found();
  const std::optional<std::size_t> prompt = turn.usage.prompt;
  phase("prefill", *prefilled_s,
        Attributes().number("warmline.tokens",
                            prompt && found && found <= prompt ? std::optional(*prompt - *found) : std::nullopt));
  if (turn.first_token_s) phase("decode", turn.total_s, Attributes().number("warmline.tokens", turn.usage.completion));
  return spans.elements();
}

std::string export_request(std::string_view service_name, std::string_view spans) {
  const std::string resource =
      Attributes().text("service.name", service_name).text("service.version", WARMLINE_VERSION).str();
  return fmt::format(R"({{"resourceSpans":[{{"resource":{{"attributes":{}}},)"
                     R"("scopeSpans":[{{"scope":{{"name":"warmline"}},"spans":[{}]}}]}}]}})",
                     resource, spans);
}

}  // namespace warmline::proxy
