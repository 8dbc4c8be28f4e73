#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tools/simulate/setup.hpp"
#include "tools/simulate/trace.hpp"

namespace warmline::router::sim {

struct Comparison {
  Setup setup;
  std::size_t requests = 0;
  std::size_t conversations = 0;
  double ceiling = 0;
  double busy = 0;  // under plain conversation hashing
  std::vector<std::pair<std::string, Result>> policies;
};

// The speed of arrivals that comes closest to keeping this share of slots busy under plain conversation hashing.
double find_speed(const Trace& trace, Setup setup, double busy);

// Runs the named policies, or all. Each peer runs with all its tunings, and is shown with the one that gives the lowest
// mean time to first token, or the highest throughput. Throws std::runtime_error for an unknown name.
Comparison compare(const Trace& trace, const Setup& setup, const std::vector<std::string>& names = {});

// Switches one term of the cost off. Throws std::runtime_error for an unknown name.
void remove_term(CostTerms& terms, std::string_view name);

std::string to_text(const Comparison& comparison);
std::string to_json(const Comparison& comparison);

}  // namespace warmline::router::sim
