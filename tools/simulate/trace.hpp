#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/time.hpp"
#include "transcript/tokens.hpp"

// Replays request traces through the router, and through other routing policies, on a virtual clock.
namespace warmline::router::sim {

using RequestId = std::size_t;

struct TraceEntry {
  std::size_t input = 0;
  std::size_t output = 0;
  std::vector<std::int64_t> blocks;  // hashes of its leading blocks; in a Trace, each names a whole prefix
  Seconds delay{};                   // after the trace's start, or after the reply that it waits for
  bool waits = false;                // for the reply to the request before it
  std::size_t conversation = 0;
};

enum class Conversations : std::uint8_t {
  inferred,  // from the hashes
  apart,     // each request names its own, and hashes are local to it
  logged,    // each request names its own, and hashes hold across them, as in a request log
};

class Trace {
 public:
  Trace(std::vector<TraceEntry> requests, std::size_t block_size, Conversations conversations);

  [[nodiscard]] const TraceEntry& operator[](RequestId id) const { return requests_[id]; }
  [[nodiscard]] std::size_t size() const { return requests_.size(); }
  [[nodiscard]] std::size_t block_size() const { return block_size_; }
  [[nodiscard]] std::size_t conversations() const { return conversations_; }
  // The share of prompt tokens that one unlimited cache of earlier prompts would serve.
  [[nodiscard]] double ceiling() const { return ceiling_; }

  // How many leading tokens two prompts have in common.
  [[nodiscard]] std::size_t shared(RequestId a, RequestId b) const;
  // How much of a prompt its conversation's next one repeats, as far as hashes of whole blocks can show.
  [[nodiscard]] std::size_t repeated(RequestId id) const;
  // Made-up tokens, equal where the prompts are.
  [[nodiscard]] SharedTokens tokens(RequestId id) const;
  // The prompt's place in dictionary order. Neighbours in that order share the most.
  [[nodiscard]] std::size_t order(RequestId id) const { return order_[id]; }
  [[nodiscard]] bool is_request_log() const { return naming_ == Conversations::logged; }

 private:
  void name_prefixes();

  std::vector<TraceEntry> requests_;
  std::size_t block_size_;
  Conversations naming_;
  std::size_t conversations_ = 0;
  std::size_t prefixes_ = 0;
  std::size_t preamble_ = 0;  // tokens that every prompt starts with
  double ceiling_ = 0;
  std::vector<std::size_t> order_;
};

// Reads JSON lines in either format: Mooncake's, a request a line, or WEKA's, a conversation a line. Or it
// reads a request log, of which `model` selects the turns. Throws std::runtime_error that names `source`, the line and
// the cause.
Trace parse_trace(std::string_view text, std::string_view source, std::string_view model = {});
Trace read_trace(const std::string& path, std::string_view model = {});

// Prompts, each of which may be present several times.
class PromptSet {
 public:
  struct Closest {
    RequestId request = 0;
    std::size_t shared = 0;
  };

  explicit PromptSet(const Trace& trace) : trace_(&trace) {}
  void insert(RequestId id) { prompts_.emplace(trace_->order(id), id); }
  void erase(RequestId id) { prompts_.erase(prompts_.find(trace_->order(id))); }
  [[nodiscard]] Closest closest(RequestId id) const;

 private:
  const Trace* trace_;
  std::multimap<std::size_t, RequestId> prompts_;
};

}  // namespace warmline::router::sim
