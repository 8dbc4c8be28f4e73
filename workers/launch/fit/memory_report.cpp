#include "workers/launch/fit/memory_report.hpp"

#include <algorithm>

#include <re2/re2.h>

#include "config/config.hpp"
#include "workers/launch/engine_rules.hpp"

namespace warmline::workers {

MemoryReport::MemoryReport(const std::vector<std::string>& args)
    : has_projector_on_host_(find_flag(args, "--no-mmproj-offload").has_value()) {}

void MemoryReport::read(std::string_view output) {
  constexpr std::size_t longest_read = 512;
  for (const char c : output) {
    if (c == '\n') {
      read_line();
      line_.clear();
    } else if (line_.size() < longest_read) {
      line_ += c;
    }
  }
}

void MemoryReport::read_line() {
  static const RE2 projection(R"(projected to use (\d{1,9}) MiB of device memory vs\. (\d{1,9}) MiB)", RE2::Latin1);
  static const RE2 of_projector(R"(worst-case memory usage of mmproj is (\d{1,9})\.)", RE2::Latin1);
  static const RE2 offloaded(R"(offloaded (\d{1,9})/(\d{1,9}) layers to GPU)", RE2::Latin1);
  std::uint64_t first = 0;
  std::uint64_t second = 0;
  if (!projected && RE2::PartialMatch(line_, projection, &first, &second)) {
    projected = first * config::mib;
    free = second * config::mib;
  } else if (RE2::PartialMatch(line_, of_projector, &first)) {
    projector = has_projector_on_host_ ? 0 : (first + 1) * config::mib;
  } else if (RE2::PartialMatch(line_, offloaded, &first, &second)) {
    layers_on_cpu += second - std::min(first, second);
  }
  const auto says = [&](const char* text) { return line_.find(text) != std::string::npos; };
  if (says("device memory data for the extra model")) counts_draft = true;
  if (says("failed to measure the memory of the extra model")) counts_draft = false;
  has_given_up = has_given_up || says("failed to fit params") || says("MiB of host memory vs.");
}

std::uint64_t MemoryReport::shortfall(std::uint64_t margin) const {
  return projected ? std::max(*projected + projector.value_or(0) + margin, free) - free : 0;
}

}  // namespace warmline::workers
