#include "workers/snapshots/fingerprint.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include <re2/re2.h>

namespace warmline::workers {
namespace {

std::map<long, double> logprobs_of(std::string_view fingerprint) {
  static const RE2 entry(R"((\d+):(-?\d{1,9}\.\d+) )");
  std::map<long, double> logprobs;
  re2::StringPiece rest(fingerprint.data(), fingerprint.size());
  long id = 0;
  for (double logprob = 0; RE2::Consume(&rest, entry, &id, &logprob);) logprobs[id] = logprob;
  return logprobs;
}

}  // namespace

bool are_alike(std::string_view first, std::string_view second, double tolerance) {
  const std::map<long, double> these = logprobs_of(first);
  const std::map<long, double> those = logprobs_of(second);
  double difference = 0;
  std::size_t shared = 0;
  for (const auto& [id, logprob] : these) {
    if (!those.contains(id)) continue;
    difference += std::abs(logprob - those.at(id));
    ++shared;
  }
  return first == second ||
         (2 * shared > std::max(these.size(), those.size()) && difference <= tolerance * static_cast<double>(shared));
}

}  // namespace warmline::workers
