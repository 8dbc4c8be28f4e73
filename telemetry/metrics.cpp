#include "telemetry/metrics.hpp"

#include <functional>
#include <mutex>
#include <unordered_map>

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

namespace warmline {
namespace {

using Series = std::function<void(double)>;

// From the cost of the hop to a cold prefill of many minutes.
const prometheus::Histogram::BucketBoundaries seconds{0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01,
                                                      0.025,  0.05,    0.1,    0.25,  0.5,    1,     2.5,
                                                      5,      10,      25,     60,    120,    300,   900};

Series resolve(prometheus::Registry& registry, const Metric& metric, std::initializer_list<std::string_view> values) {
  prometheus::Labels labels;
  for (const std::string_view value : values) labels.emplace(metric.labels.at(labels.size()), value);
  const auto family = [&](auto builder) -> auto& {
    return builder.Name("warmline_" + std::string(metric.name)).Help(std::string(metric.help)).Register(registry);
  };
  if (metric.kind == Metric::Kind::counter) {
    return [&counter = family(prometheus::BuildCounter()).Add(labels)](double value) { counter.Increment(value); };
  }
  if (metric.kind == Metric::Kind::gauge) {
    return [&gauge = family(prometheus::BuildGauge()).Add(labels)](double value) { gauge.Increment(value); };
  }
  return [&histogram = family(prometheus::BuildHistogram()).Add(labels, seconds)](double value) {
    histogram.Observe(value);
  };
}

}  // namespace

struct Metrics::State {
  prometheus::Registry registry;
  std::mutex mutex;
  std::unordered_map<std::string, Series> series;
  std::string name;  // kept for its capacity

  Series& find(const Metric& metric, std::initializer_list<std::string_view> label_values) {
    name = metric.name;
    for (const std::string_view label : label_values) name.append(1, '\0').append(label);
    Series& found = series[name];
    if (!found) found = resolve(registry, metric, label_values);
    return found;
  }
};

Metrics::Metrics() : state_(std::make_unique<State>()) {}
Metrics::~Metrics() = default;

void Metrics::add(const Metric& metric, std::initializer_list<std::string_view> label_values, double value) {
  const std::scoped_lock lock(state_->mutex);
  state_->find(metric, label_values)(value);
}

void Metrics::declare(const Metric& metric, std::initializer_list<std::string_view> label_values) {
  const std::scoped_lock lock(state_->mutex);
  state_->find(metric, label_values);
}

std::string Metrics::exposition() const { return prometheus::TextSerializer().Serialize(state_->registry.Collect()); }

}  // namespace warmline
