#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace warmline::proxy {

// A request's place in a trace, by W3C Trace Context. Ids are in hex.
struct TraceContext {
  // Nothing unless it is a valid traceparent header.
  static std::optional<TraceContext> parse(std::string_view header);
  // For the worker.
  [[nodiscard]] std::string traceparent() const;

  std::string trace_id;
  std::string parent_id;  // empty if the trace starts here
  std::string span_id;    // empty unless warmline records a span of its own
  bool sampled = true;
};

}  // namespace warmline::proxy
