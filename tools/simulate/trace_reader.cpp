#include <charconv>
#include <cmath>
#include <stdexcept>

#include <fmt/format.h>

#include "base/files.hpp"
#include "base/typed_text.hpp"
#include "tools/simulate/request_log_reader.hpp"
#include "transcript/json/outline.hpp"

namespace warmline::router::sim {
namespace {

constexpr std::size_t mooncake_block = 512;
constexpr std::size_t weka_block = 64;
constexpr std::size_t max_tokens = 1U << 24U;
constexpr double max_time = 1e15;

std::size_t read_tokens(json::Value object, std::string_view name, std::size_t least) {
  const std::optional<std::size_t> count = object[name].count();
  if (!count || *count < least || *count > max_tokens) {
    throw std::runtime_error(fmt::format("\"{}\" must be a whole number from {} to {}", name, least, max_tokens));
  }
  return *count;
}

double read_time(json::Value object, std::string_view name) {
  const std::optional<double> time = object[name].number();
  if (!time || *time < 0 || *time > max_time)
    throw std::runtime_error(fmt::format("\"{}\" must be a time, not negative", name));
  return *time;
}

TraceEntry read_request(json::Value object, std::string_view input, std::string_view output, std::size_t block_size) {
  TraceEntry request{.input = read_tokens(object, input, 1), .output = read_tokens(object, output, 0)};
  const json::Value hashes = object["hash_ids"];
  if (!hashes.is_array()) throw std::runtime_error("\"hash_ids\" must be a list");
  for (const json::Value hash : hashes) {
    std::string_view digits = hash.raw();
    const bool negative = digits.starts_with('-');
    digits.remove_prefix(negative ? 1 : 0);
    std::uint64_t value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (error != std::errc() || end != digits.data() + digits.size()) {
      throw std::runtime_error("\"hash_ids\" must hold whole numbers of at most 64 bits");
    }
    request.blocks.push_back(static_cast<std::int64_t>(negative ? -value : value));
  }
  if (request.blocks.size() > (request.input + block_size - 1) / block_size) {
    throw std::runtime_error(fmt::format("{} \"hash_ids\" are too many for {} tokens in blocks of {}",
                                         request.blocks.size(), request.input, block_size));
  }
  return request;
}

class Reader {
 public:
  void add(json::Value line) {
    const bool conversation = line["requests"].kind() != json::Kind::missing;
    if (!conversation && line["input_length"].kind() == json::Kind::missing) {
      throw std::runtime_error(R"(expected an object with "input_length" (Mooncake) or "requests" (WEKA))");
    }
    const std::size_t usual = conversation ? weka_block : mooncake_block;
    const std::size_t block_size = line["block_size"] ? read_tokens(line, "block_size", 1) : usual;
    if (block_size_ != 0 && (conversation != conversations_ || block_size != block_size_)) {
      throw std::runtime_error("its format or block size differs from that of the first line");
    }
    conversations_ = conversation;
    block_size_ = block_size;
    if (conversation) return add_conversation(line["requests"]);
    requests_.push_back(read_request(line, "input_length", "output_length", block_size_));
    requests_.back().delay = Seconds(read_time(line, "timestamp") / 1000);
  }

  [[nodiscard]] bool empty() const { return requests_.empty(); }

  Trace finish() {
    if (conversations_) {
      stagger();
    } else {
      std::ranges::stable_sort(requests_, {}, &TraceEntry::delay);
      const Seconds first = requests_.front().delay;
      for (TraceEntry& request : requests_) request.delay -= first;
    }
    return {std::move(requests_), block_size_, conversations_ ? Conversations::apart : Conversations::inferred};
  }

 private:
  void add_conversation(json::Value turns) {
    if (!turns.is_array()) throw std::runtime_error("\"requests\" must be a list");
    if (turns.empty()) return;
    std::optional<double> answered;
    double time = 0;
    for (const json::Value turn : turns) {
      if (turn["requests"]) throw std::runtime_error("nested \"requests\" of sub-agents are not supported");
      TraceEntry request = read_request(turn, "in", "out", block_size_);
      time = read_time(turn, "t");
      request.conversation = durations_.size();
      request.waits = answered.has_value();
      if (answered)
        request.delay = Seconds(turn["think_time"] ? read_time(turn, "think_time") : std::max(time - *answered, 0.0));
      answered = time + (turn["api_time"] ? read_time(turn, "api_time") : 0);
      requests_.push_back(std::move(request));
    }
    durations_.push_back(std::max(time - read_time(turns.first(), "t"), 0.0));
  }

  // Conversations have no common clock, so their starts are spread evenly over the median one's duration.
  void stagger() {
    std::ranges::sort(durations_);
    const Seconds gap(std::max(durations_[durations_.size() / 2], 1.0) / static_cast<double>(durations_.size()));
    for (TraceEntry& request : requests_) {
      if (!request.waits) request.delay = gap * static_cast<double>(request.conversation);
    }
  }

  std::vector<TraceEntry> requests_;
  std::vector<double> durations_;
  std::size_t block_size_ = 0;
  bool conversations_ = false;
};

Trace parse_lines(std::string_view text, std::string_view source, std::string_view model) {
  if (std::optional<Trace> log = parse_request_log(text, source, model)) return std::move(*log);
  Reader reader;
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    try {
      reader.add(json::Outline(line).root());
    } catch (const std::exception& error) {
      throw std::runtime_error(fmt::format("{}:{}: {}", source, number, error.what()));
    }
  }
  if (reader.empty()) throw std::runtime_error(fmt::format("{}: the trace has no requests", source));
  return reader.finish();
}

}  // namespace

Trace parse_trace(std::string_view text, std::string_view source, std::string_view model) {
  try {
    return parse_lines(with_plain_lines(text), source, model);
  } catch (const std::runtime_error&) {
    if (is_utf8_text(text)) throw;
    throw std::runtime_error(fmt::format("{}: {}", source, not_utf8_text));
  }
}

Trace read_trace(const std::string& path, std::string_view model) {
  return parse_trace(read_file_or_throw(path), path, model);
}

}  // namespace warmline::router::sim
