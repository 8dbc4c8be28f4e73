#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/time.hpp"
#include "proxy/report/difference.hpp"
#include "proxy/report/trace_context.hpp"
#include "router/history/miss.hpp"
#include "telemetry/metrics.hpp"
#include "transcript/json/writer.hpp"
#include "transcript/stream/reply.hpp"

namespace warmline::proxy {

// The route of a request that has none of the inference routes' paths.
inline constexpr std::string_view no_route = "other";

// What became of one request. Of the client's text, it holds only the path, some headers and the excerpt.
struct TurnReport {
  std::string id;
  Seconds time{};
  std::string_view route;
  std::string tenant;
  std::string_view key_owner;  // the tenant as the config names it, whoever a front says it speaks for
  std::string model;
  int status = 200;
  std::string error;      // the code of the Error that it failed with. A probe or a cancellation has none
  bool is_probe = false;  // a client only asked whether this server has some route or model
  std::string method;     // this and the path are empty if it went well
  std::string path;
  std::string paging;  // as in the response header

  std::string client;  // its address
  std::string forwarded_for;
  std::string client_request_id;
  std::string user_agent;
  std::optional<TraceContext> trace;

  // What its prompt has in common with others. An id of 0 is none.
  std::uint64_t conversation = 0;
  std::uint64_t head = 0;       // its tools and system text
  double head_share = 0;        // of its prompt
  double known_share = 0;       // that was served before
  std::size_t held_tokens = 0;  // by its conversation, after the turn before
  std::shared_ptr<const Difference> excerpt;
  std::vector<std::string> ready_rules;  // that would have kept it cached. Names quote nothing, so they need no excerpt

  std::string worker;
  std::string served_by;   // the worker's own worker, if it has such
  std::string moved_from;  // the host that its conversation came from
  std::optional<std::size_t> slot;
  std::size_t attempts = 0;
  std::size_t messages = 0;
  bool spliced = false;  // the prompt continued sampled text
  router::Source source = router::Source::cold;
  std::optional<router::Miss> miss;

  Usage usage;
  std::size_t predicted = 0;            // tokens of reuse
  std::optional<std::size_t> reported;  // what the engine's first prefill for this turn reused
  std::size_t saved = 0;                // that, less what warmline had prefilled itself
  double saved_s = 0;

  std::string finish_reason;

  double read_s = 0;  // of its body, from `time`. The times below start where this ends
  double overhead_s = 0;
  double queue_s = 0;
  double granted_s = 0;  // when its last attempt began
  double prepare_s = 0;
  std::optional<double> first_token_s;
  Times gaps;  // between pieces of output
  bool is_from_front = false;
  bool was_streamed = false;  // by the worker
  double total_s = 0;

  // Its client left by its own choice.
  [[nodiscard]] bool is_cancelled() const { return status == 499 && error.empty(); }
  // About how many of a prompt's `tokens` no request has brought before.
  [[nodiscard]] std::size_t new_part_of(std::size_t tokens) const {
    return static_cast<std::size_t>((1 - known_share) * static_cast<double>(tokens));
  }
  // Of a miss: the tokens that its conversation had, and that were prefilled again.
  [[nodiscard]] std::optional<std::size_t> lost_tokens() const;
  // One JSON object, as the request log has it.
  [[nodiscard]] json::Object logged() const;
  // The same with the excerpt, as the admin API gives it.
  [[nodiscard]] std::string json() const;
};

}  // namespace warmline::proxy
