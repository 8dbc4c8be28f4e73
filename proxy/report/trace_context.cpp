#include "proxy/report/trace_context.hpp"

#include <fmt/format.h>
#include <re2/re2.h>

namespace warmline::proxy {

std::optional<TraceContext> TraceContext::parse(std::string_view header) {
  static const RE2 form("([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(-.*)?");
  const auto is_zero = [](std::string_view id) { return id.find_first_not_of('0') == std::string_view::npos; };
  TraceContext context;
  std::string version;
  unsigned flags = 0;
  std::string more;  // a later version may add fields
  if (header.empty() || !RE2::FullMatch({header.data(), header.size()}, form, &version, &context.trace_id,
                                        &context.parent_id, RE2::Hex(&flags), &more))
    return std::nullopt;
  if (version == "ff" || (version == "00" && !more.empty()) || is_zero(context.trace_id) || is_zero(context.parent_id))
    return std::nullopt;
  context.sampled = (flags & 1U) != 0;
  return context;
}

std::string TraceContext::traceparent() const {
  return fmt::format("00-{}-{}-{}", trace_id, span_id.empty() ? parent_id : span_id, sampled ? "01" : "00");
}

}  // namespace warmline::proxy
