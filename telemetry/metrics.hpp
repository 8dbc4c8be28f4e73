#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>

namespace warmline {

struct Metric {
  enum class Kind : std::uint8_t { counter, gauge, histogram };

  Kind kind;
  std::string_view name;  // after "warmline_"
  std::string_view help;
  std::array<std::string_view, 3> labels{};
};

// A Prometheus registry that resolves each series once. Thread-safe.
class Metrics {
 public:
  Metrics();
  Metrics(const Metrics&) = delete;
  Metrics& operator=(const Metrics&) = delete;
  ~Metrics();

  // Adds to a counter or a gauge, or observes in a histogram. A label's value must never be a client's text.
  void add(const Metric& metric, std::initializer_list<std::string_view> label_values = {}, double value = 1);
  // Makes a series show at zero. One that first shows with its first event has no rate for that event.
  void declare(const Metric& metric, std::initializer_list<std::string_view> label_values = {});
  [[nodiscard]] std::string exposition() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace warmline
