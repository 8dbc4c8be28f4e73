#include "proxy/report/span_exporter.hpp"

#include <fmt/ranges.h>

#include "proxy/report/spans.hpp"
#include "telemetry/log.hpp"
#include "telemetry/metric_names.hpp"

namespace warmline::proxy {
namespace {

constexpr std::size_t most_waiting_traces = 8192;  // about 20 MB
constexpr std::size_t traces_per_export = 512;
constexpr std::chrono::seconds export_timeout{10};
constexpr std::chrono::seconds longest_pause{30};

// The protocol forbids sending again after any other status.
bool is_retryable(int status) { return status == 429 || (status >= 502 && status <= 504); }

}  // namespace

SpanExporter::SpanExporter(const config::Tracing& settings, Metrics& metrics)
    : service_name_(settings.service_name),
      metrics_(metrics),
      http_(workers::Peer(settings.endpoint, "", settings.ca_file), export_timeout) {
  for (const std::string_view header : settings.headers)
    headers_.add(header.substr(0, header.find('=')), header.substr(header.find('=') + 1));
}

void SpanExporter::add(const TurnReport& turn) {
  std::string spans = spans_of(turn);
  const std::scoped_lock lock(mutex_);
  waiting_.push_back(std::move(spans));
  trim();
}

void SpanExporter::trim() {
  for (; waiting_.size() > most_waiting_traces; waiting_.pop_front()) metrics_.add(metric::traces, {"dropped"});
}

void SpanExporter::send(const std::function<bool()>& cancelled) {
  for (bool is_full = true; is_full && std::chrono::steady_clock::now() >= paused_until_;) {
    std::vector<std::string> batch;
    std::unique_lock lock(mutex_);
    for (; !waiting_.empty() && batch.size() < traces_per_export; waiting_.pop_front())
      batch.push_back(std::move(waiting_.front()));
    lock.unlock();
    is_full = batch.size() == traces_per_export;
    if (batch.empty() || post(batch, cancelled)) continue;
    lock.lock();
    waiting_.insert(waiting_.begin(), std::make_move_iterator(batch.begin()), std::make_move_iterator(batch.end()));
    trim();
    if (cancelled()) return;
    pause_ = std::clamp(2 * pause_, std::chrono::seconds(1), longest_pause);
    paused_until_ = std::chrono::steady_clock::now() + pause_;
  }
}

bool SpanExporter::post(const std::vector<std::string>& batch, const std::function<bool()>& cancelled) {
  const auto complain = [&](const std::string& cause) {
    if (!cancelled() && !std::exchange(is_failing_, true)) log::warn("spans are not being exported: {}", cause);
  };
  workers::HttpReply reply;
  try {
    reply = http_.post("/v1/traces", export_request(service_name_, fmt::to_string(fmt::join(batch, ","))),
                       {export_timeout, cancelled, headers_});
  } catch (const Error& error) {
    complain(error.what());
    return false;
  }
  const bool is_taken = reply.status / 100 == 2;
  if (!is_taken) complain(fmt::format("the collector answered {}; it must take OTLP over HTTP, in JSON", reply.status));
  if (is_retryable(reply.status)) return false;
  if (is_taken && std::exchange(is_failing_, false)) log::info("spans are being exported again");
  pause_ = {};
  metrics_.add(metric::traces, {is_taken ? "sent" : "dropped"}, static_cast<double>(batch.size()));
  return true;
}

}  // namespace warmline::proxy
