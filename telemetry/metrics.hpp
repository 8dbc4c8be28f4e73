#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace warmline {

struct Metric {
  enum class Kind : std::uint8_t { counter, gauge, histogram };

  Kind kind;
  std::string_view name;  // after "warmline_"
  std::string_view help;
  std::array<std::string_view, 3> labels{};  // each a name, or with all its values, "name=one|two"
};

// The values of the labels that list none themselves.
using LabelValues = std::map<std::string_view, std::vector<std::string_view>>;

// Times that are gathered without a lock, for a histogram to take all at once.
struct Times {
  // From the cost of the hop to a cold prefill of many minutes.
  static constexpr std::array<double, 21> bounds_s{0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01,
                                                   0.025,  0.05,    0.1,    0.25,  0.5,    1,     2.5,
                                                   5,      10,      25,     60,    120,    300,   900};

  void add(double seconds) {
    ++counts[static_cast<std::size_t>(std::ranges::lower_bound(bounds_s, seconds) - bounds_s.begin())];
    sum_s += seconds;
    ++count;
  }

  std::array<std::uint32_t, bounds_s.size() + 1> counts{};
  double sum_s = 0;
  std::size_t count = 0;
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
  void add(const Metric& histogram, std::initializer_list<std::string_view> label_values, const Times& times);
  // Makes all the metric's series show at zero. A series that first shows with its first event has no rate for that
  // event.
  void declare(const Metric& metric, const LabelValues& known);
  [[nodiscard]] std::string exposition() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace warmline
