#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "router/miss.hpp"
#include "router/time.hpp"
#include "transcript/reply.hpp"

namespace warmline::proxy {

// What became of one request. It holds no text of the client's.
struct TurnReport {
  std::string id;
  router::Seconds time{};
  std::string_view route;
  std::string tenant;
  std::string model;
  int status = 200;
  std::string error;   // the code of the Error that ended it
  std::string paging;  // as in the response header

  std::string worker;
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

  double overhead_s = 0;
  double queue_s = 0;
  double prepare_s = 0;
  std::optional<double> first_token_s;
  double total_s = 0;

  // One JSON object, as the request log has it.
  [[nodiscard]] std::string json() const;
};

}  // namespace warmline::proxy
