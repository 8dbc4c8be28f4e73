#pragma once

#include "proxy/hosts/recent_conversations.hpp"
#include "proxy/http/exchange.hpp"
#include "proxy/report/running_turns.hpp"
#include "proxy/report/turn_report.hpp"
#include "proxy/request/route.hpp"
#include "workers/session.hpp"

// Fills in a turn's report, step by step.
namespace warmline::proxy {

std::string new_request_id();

// `tenant` must live as long as the report.
TurnReport begin_report(const http::Exchange& client, std::string_view route, std::string_view tenant,
                        const config::Config& config);
// What passes the request's trace on to a worker.
http::Fields trace_headers(const TurnReport& report, const http::Head& head);
// `route` has the estimates that were made from the history.
void note_history(TurnReport& report, const router::History& history, const router::RouteRequest& route);
void note_outcome(TurnReport& report, const workers::Outcome& outcome);
// Returns the error to tell the client of. Anything but an Error is logged, and its text is kept from the client.
Error note_failure(TurnReport& report, const std::exception& thrown, const http::Exchange& client);
// What is known of a turn once it is parsed, `elapsed` after its body was read.
TurnProgress arrival_of(const TurnReport& report, Seconds elapsed);

// The headers of a turn's response. Until its session is open, what it will reuse is not known.
http::Fields response_fields(const TurnReport& report, Route route, bool knows_reuse = true,
                             std::optional<std::size_t> prompt_tokens = std::nullopt);

// Notes where the request departs from its conversation, and the drift rules that would hide that, unless the earlier
// text is gone. It blocks on the disk.
void note_departure(TurnReport& report, const workers::Conversation& conversation, const RecentConversations& recent,
                    const Hasher& hasher, const config::Drift& in_force, const config::Excerpts& excerpts);

}  // namespace warmline::proxy
