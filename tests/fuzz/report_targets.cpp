#include <algorithm>

#include "proxy/doctor/drift_advice.hpp"
#include "proxy/report/difference.hpp"
#include "proxy/report/trace_context.hpp"
#include "tests/fuzz/targets.hpp"
#include "transcript/json/document.hpp"
#include "transcript/json/writer.hpp"
#include "workers/model_settings.hpp"

namespace warmline::fuzz {

// A traceparent header, or two texts with a tab between them.
void report_text(std::string_view input) {
  if (const auto trace = proxy::TraceContext::parse(input)) {
    const auto again = proxy::TraceContext::parse(trace->traceparent());
    promise(again && again->trace_id == trace->trace_id && again->sampled == trace->sampled, "a trace is passed on");
  }
  constexpr std::size_t size = 64;
  const std::size_t tab = std::min(input.find('\t'), input.size());
  const proxy::Difference found =
      proxy::text_difference("", input.substr(0, tab), input.substr(std::min(tab + 1, input.size())), size);
  promise(std::max({found.before.size(), found.earlier.size(), found.later.size()}) <= size, "an excerpt is bounded");
  const json::Document excerpt(found.json());
  promise(excerpt.root().is_object(), "an excerpt is JSON");
  for (const char* role : {"system", "user"}) {
    const auto message = [&](std::string_view text) {
      return json::Object().text("role", role).text("content", text).str();
    };
    const json::Document first(message(input.substr(0, tab)));
    const json::Document second(message(input.substr(std::min(tab + 1, input.size()))));
    const Message earlier = read_message(first.root());
    const Message later = read_message(second.root());
    // It throws for a pattern that the config would refuse.
    if (const auto rules = proxy::advise_on_drift({{&earlier, 1}, {&later, 1}, ""}, {}, true))
      promise(workers::drift_rules_of(*rules).covers(earlier.role), "a rule can be pasted");
  }
}

}  // namespace warmline::fuzz
