#include "telemetry/metrics.hpp"

#include <mutex>
#include <span>
#include <unordered_map>

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

namespace warmline {
namespace {

using Values = std::vector<std::string_view>;

// Only the pointer for the metric's kind is set.
struct Series {
  prometheus::Counter* counter = nullptr;
  prometheus::Gauge* gauge = nullptr;
  prometheus::Histogram* histogram = nullptr;
};

std::string_view name_of(std::string_view label) { return label.substr(0, label.find('=')); }

Values values_of(std::string_view label, const LabelValues& known) {
  if (name_of(label) == label) return known.at(label);
  Values values;
  for (label.remove_prefix(name_of(label).size()); !label.empty(); label.remove_prefix(values.back().size() + 1))
    values.push_back(label.substr(1, label.find('|', 1) - 1));
  return values;
}

Series resolve(prometheus::Registry& registry, const Metric& metric, std::span<const std::string_view> values) {
  prometheus::Labels labels;
  for (const std::string_view value : values) labels.emplace(name_of(metric.labels.at(labels.size())), value);
  const auto family = [&](auto builder) -> auto& {
    return builder.Name("warmline_" + std::string(metric.name)).Help(std::string(metric.help)).Register(registry);
  };
  if (metric.kind == Metric::Kind::counter) return {.counter = &family(prometheus::BuildCounter()).Add(labels)};
  if (metric.kind == Metric::Kind::gauge) return {.gauge = &family(prometheus::BuildGauge()).Add(labels)};
  const prometheus::Histogram::BucketBoundaries bounds(Times::bounds_s.begin(), Times::bounds_s.end());
  return {.histogram = &family(prometheus::BuildHistogram()).Add(labels, bounds)};
}

}  // namespace

struct Metrics::State {
  prometheus::Registry registry;
  std::mutex mutex;
  std::unordered_map<std::string, Series> series;
  std::string name;  // kept for its capacity

  Series find(const Metric& metric, std::span<const std::string_view> label_values) {
    const std::scoped_lock lock(mutex);
    name = metric.name;
    for (const std::string_view label : label_values) name.append(1, '\0').append(label);
    const auto found = series.find(name);
    return found != series.end() ? found->second : series[name] = resolve(registry, metric, label_values);
  }
};

Metrics::Metrics() : state_(std::make_unique<State>()) {}
Metrics::~Metrics() = default;

void Metrics::add(const Metric& metric, std::initializer_list<std::string_view> label_values, double value) {
  const Series series = state_->find(metric, label_values);
  if (series.counter != nullptr) series.counter->Increment(value);
  if (series.gauge != nullptr) series.gauge->Increment(value);
  if (series.histogram != nullptr) series.histogram->Observe(value);
}

void Metrics::add(const Metric& histogram, std::initializer_list<std::string_view> label_values, const Times& times) {
  if (times.count == 0) return;
  const std::vector<double> counts(times.counts.begin(), times.counts.end());
  state_->find(histogram, label_values).histogram->ObserveMultiple(counts, times.sum_s);
}

void Metrics::declare(const Metric& metric, const LabelValues& known) {
  std::vector<Values> all{{}};
  for (const std::string_view label : metric.labels) {
    if (label.empty()) break;
    std::vector<Values> longer;
    for (const std::string_view value : values_of(label, known)) {
      for (const Values& start : all) longer.emplace_back(start).push_back(value);
    }
    all = std::move(longer);
  }
  for (const Values& values : all) state_->find(metric, values);
}

std::string Metrics::exposition() const { return prometheus::TextSerializer().Serialize(state_->registry.Collect()); }

}  // namespace warmline
