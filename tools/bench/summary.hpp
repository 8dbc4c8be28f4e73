#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "tools/bench/workload.hpp"

// What a run of `warmline bench` saw, and what is made of it.
namespace warmline::bench {

struct Sample {
  double first_token_s = 0;
  double total_s = 0;
  Usage usage;
  double dropped = 0;  // the share of the reply that the client does not replay
  std::string error;   // empty if the turn was answered
};

struct Run {
  std::vector<std::vector<Sample>> conversations;  // each ends at its first error
  Usage shared;                                    // of shared_request
  double total_s = 0;                              // without midway_s
  std::optional<double> midway_s;
};

// A count is unknown unless every answered turn reported what it takes.
struct Summary {
  std::size_t answered = 0;
  std::vector<std::string> errors;
  std::optional<double> first_token_p50_s;
  std::optional<double> first_token_p95_s;
  std::optional<std::size_t> prompt_tokens;
  std::optional<std::size_t> prefilled_tokens;
  std::optional<std::size_t> new_tokens;  // what one perfect cache would have had to prefill
};

Summary summarize(const Run& run);
std::string to_text(const Workload& workload, const Run& run);
std::string to_json(const Workload& workload, const Run& run);

}  // namespace warmline::bench
