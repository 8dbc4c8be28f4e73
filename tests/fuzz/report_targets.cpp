#include <algorithm>

#include "proxy/report/difference.hpp"
#include "proxy/report/trace_context.hpp"
#include "tests/fuzz/targets.hpp"
#include "tools/doctor/drift_advice.hpp"
#include "transcript/json/document.hpp"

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
  for (const char* reason : {"system_changed", "message_edited"}) {
    // It throws for a pattern that the config would refuse.
    if (const auto rule = cli::advise_on_drift(reason, excerpt.root()))
      promise(DriftRules({rule->pattern}, {}, false).covers(Role::system), "a rule can be pasted");
  }
}

}  // namespace warmline::fuzz
