#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "router/slots/catalog.hpp"

namespace warmline::router {

struct SavePolicy {
  std::size_t min_tokens = 512;
  std::size_t mark_gap = 1024;
  std::size_t growth = 8192;
  Seconds idle{120};
};

struct Mark {
  std::size_t position = 0;
  MarkKind kind = MarkKind::frontier;
  bool operator==(const Mark&) const = default;
};

// Token positions in one prompt.
struct Landmarks {
  std::size_t block_end = 0;  // of the system text and tools
  std::size_t history_end = 0;
  std::size_t resume = 0;          // where its prefill starts
  std::size_t seen = 0;            // how much of it some slot or snapshot shares
  std::vector<std::size_t> saved;  // snapshots that it extends
  bool block_awaited = false;      // others may bring its block at any moment
};

// Where to pause the prefill of a prompt and save, in ascending order.
std::vector<Mark> plan_marks(const Landmarks& at, const SavePolicy& policy, const ResumeRules& rules, Rewind rewind);

// The position at which a frontier would be saved, if that is worth a file and the engine gets there cheaply.
std::optional<std::size_t> save_point(const Frontier& frontier, const SavePolicy& policy, const ResumeRules& rules,
                                      Rewind rewind);

}  // namespace warmline::router
