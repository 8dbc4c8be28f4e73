#include "proxy/turn/reporting.hpp"

#include "base/clock.hpp"
#include "base/random_hex.hpp"
#include "proxy/doctor/drift_advice.hpp"
#include "proxy/turn/relay.hpp"
#include "telemetry/log.hpp"
#include "transcript/json/document.hpp"
#include "workers/host/protocol.hpp"

namespace warmline::proxy {
namespace {

constexpr std::size_t longest_logged_header = 200;
constexpr std::size_t longest_trace_state = 512;  // W3C lets a longer one be left out
constexpr unsigned hidden_key_bits = 16;          // a log need not give away a whole half of a key

std::optional<TraceContext> trace_of(const http::Head& head, const std::optional<config::Tracing>& tracing) {
  std::optional<TraceContext> trace = TraceContext::parse(head.field("traceparent"));
  if (!tracing) return trace;
  if (!trace) {
    trace = TraceContext{.trace_id = random_hex(16)};
    const auto drawn = static_cast<double>(std::stoul(trace->trace_id.substr(0, 8), nullptr, 16));
    if (drawn >= tracing->sample * 0x1p32) return std::nullopt;
  }
  if (trace->sampled) trace->span_id = random_hex(8);
  return trace;
}

}  // namespace

std::string new_request_id() { return random_hex(12); }

TurnReport begin_report(const http::Exchange& client, std::string_view route, std::string_view tenant,
                        const config::Config& config) {
  const http::Head& head = client.head();
  const auto header = [&](std::string_view name) {
    return std::string(head.field(name).substr(0, longest_logged_header));
  };
  return {.id = new_request_id(),
          .time = unix_now(),
          .route = route,
          .tenant = std::string(tenant),
          .key_owner = tenant,
          .client = client.peer(),
          .forwarded_for = header("x-forwarded-for"),
          .client_request_id = header("x-request-id"),
          .user_agent = header("user-agent"),
          .trace = trace_of(head, config.tracing)};
}

http::Fields trace_headers(const TurnReport& report, const http::Head& head) {
  if (!report.trace) return {};
  http::Fields headers;
  headers.add("traceparent", report.trace->traceparent());
  const std::string_view state = head.field("tracestate");
  if (!report.trace->parent_id.empty() && !state.empty() && state.size() <= longest_trace_state)
    headers.add("tracestate", state);
  return headers;
}

void note_history(TurnReport& report, const router::History& history, const router::RouteRequest& route) {
  const auto share_of = [&](std::size_t links) {
    return links == 0
               ? 0
               : static_cast<double>(route.prefixes[links - 1].tokens) / static_cast<double>(route.estimated_tokens);
  };
  const std::size_t head = history.head_size();
  report.conversation = route.conversation >> hidden_key_bits;
  report.head = (head == 0 ? history.root_kv() : history.links()[head - 1].key).low >> hidden_key_bits;
  report.head_share = share_of(head);
  report.known_share = share_of(history.known());
  report.held_tokens = history.held_tokens();
}

void note_outcome(TurnReport& report, const workers::Outcome& outcome) {
  std::tie(report.source, report.miss, report.slot, report.spliced, report.predicted, report.reported, report.saved,
           report.served_by) = std::tie(outcome.source, outcome.miss, outcome.slot, outcome.spliced, outcome.predicted,
                                        outcome.reported, outcome.saved, outcome.served_by);
  if (outcome.paging) report.paging = *outcome.paging;
}

Error note_failure(TurnReport& report, const std::exception& thrown, const http::Exchange& client) {
  const auto* known = dynamic_cast<const Error*>(&thrown);
  if (known == nullptr) log::error("request {} failed unexpectedly: {}", report.id, thrown.what());
  Error error = known != nullptr
                    ? *known
                    : Error(500, "internal_error", "warmline failed on this request; its log has the cause");
  const Error cause = client.gone() ? client_gone() : error;
  report.status = cause.status();
  if (!client.gone() || client.was_dropped()) report.error = cause.code();
  report.method = client.head().method.substr(0, longest_logged_header);
  report.path = client.head().path().substr(0, longest_logged_header);  // the query may hold a key
  return error;
}

TurnProgress arrival_of(const TurnReport& report, Seconds elapsed) {
  return {.id = report.id,
          .route = report.route,
          .tenant = report.tenant,
          .client = report.client,
          .user_agent = report.user_agent,
          .model = report.model,
          .elapsed = elapsed};
}

http::Fields response_fields(const TurnReport& report, Route route, bool knows_reuse,
                             std::optional<std::size_t> prompt_tokens) {
  http::Fields fields;
  fields.add("X-Request-Id", report.id);
  if (route.is_anthropic()) fields.add(anthropic_request_id, report.id);
  workers::host::TurnHeaders turn{.worker = report.worker, .paging = report.paging};
  if (knows_reuse && !report.worker.empty())
    std::tie(turn.engine, turn.source, turn.miss) = std::tie(report.served_by, report.source, report.miss);
  if (report.is_from_front) std::tie(turn.prompt_tokens, turn.error) = std::tie(prompt_tokens, report.error);
  if (report.is_from_front && report.reported) turn.saved = report.saved;
  turn.write(fields);
  return fields;
}

void note_departure(TurnReport& report, const workers::Conversation& conversation, const RecentConversations& recent,
                    const Hasher& hasher, const config::Drift& in_force, const config::Excerpts& excerpts) {
  const std::size_t size = excerpts.size;
  const router::History& history = conversation.history.value();
  const router::Reason reason = history.departure().value().reason;
  const SharedRecent earlier = recent.departed_by(conversation);
  if (!earlier) return;
  const Transcript& later = conversation.request->transcript.value();
  const auto keep = [&](Difference found) { report.excerpt = std::make_shared<const Difference>(std::move(found)); };
  if (reason == router::Reason::options_changed)
    return keep(options_difference(json::Document("{" + earlier->options + "}").root(), later.request(), size));

  // The index may know a link from another conversation, so the first new one need not be the first that differs.
  const std::vector<router::ServedLink>& links = history.links();
  std::size_t at = 0;
  while (at < std::min(history.known(), earlier->links.size()) && links[at].key == earlier->links[at]) ++at;
  const bool of_tools = reason == router::Reason::tools_changed;
  const auto text = conversation.records->spelling(of_tools ? earlier->root : earlier->text_key(hasher, at));
  if (!text) return;
  if (of_tools) return keep(tools_difference(json::Document(*text).root(), later.tools(), size));
  const json::Document list("[" + *text + "]");
  std::vector<Message> messages;
  for (const json::Value message : list.root()) messages.push_back(read_message(message));
  if (messages.empty()) return;
  const router::ServedLink& link = links[at];
  const auto sent = std::span(later.messages()).subspan(link.first, link.count);
  // A user who edits a message drops those after it, and such an edit is meant.
  const bool may_be_drift = at + 1 < links.size();
  config::Drift rules;
  if (may_be_drift)
    rules = advise_on_drift({messages, sent, report.user_agent}, in_force, excerpts.enabled).value_or(rules);
  if (rules.volatile_system.empty() && rules.moving_reminders.empty()) report.ready_rules = rules.agents;
  if (!excerpts.enabled) return;
  const DriftRules none;
  Difference found = message_difference(messages, sent, link.first,
                                        conversation.policy.rules != nullptr ? *conversation.policy.rules : none, size);
  found.rules = std::move(rules);
  keep(std::move(found));
}

}  // namespace warmline::proxy
