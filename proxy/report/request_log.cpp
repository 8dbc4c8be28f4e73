#include "proxy/report/request_log.hpp"

#include <algorithm>

#include "base/clock.hpp"
#include "base/readable.hpp"
#include "proxy/report/terminal_lines.hpp"
#include "telemetry/metric_names.hpp"
#include "telemetry/output.hpp"

namespace warmline::proxy {
namespace {

constexpr std::size_t kept_reports = 10'000;
constexpr std::size_t max_unwritten_bytes = std::size_t{16} << 20U;  // past it, a stalled log loses lines
constexpr std::size_t turns_watched_for_prefill = 100;

void count(Metrics& metrics, const TurnReport& turn) {
  const std::string_view model = turn.model;
  const std::string_view source = name(turn.source);
  const auto tokens = [&](const Metric& metric, std::optional<std::size_t> value) {
    if (value) metrics.add(metric, {model}, static_cast<double>(*value));
  };
  metrics.add(metric::requests, {model, turn.route, std::to_string(turn.status)});
  if (!turn.error.empty()) metrics.add(metric::errors, {turn.error});
  if (turn.attempts > 1) tokens(metric::retries, turn.attempts - 1);
  if (turn.worker.empty()) return;
  metrics.add(metric::overhead, {model}, turn.overhead_s);
  metrics.add(metric::queue_wait, {model}, turn.queue_s);
  metrics.add(metric::request_time, {model}, turn.total_s);
  if (!turn.first_token_s) return;

  metrics.add(metric::first_token, {model, source}, *turn.first_token_s);
  metrics.add(metric::turns, {model, source});
  metrics.add(metric::token_gap, {model}, turn.gaps);
  for (const auto& [each, value] :
       {std::pair(&metric::tenant_prompt_tokens, turn.usage.prompt),
        {&metric::tenant_cached_tokens, turn.reported ? std::optional(turn.saved) : std::nullopt},
        {&metric::tenant_completion_tokens, turn.usage.completion}}) {
    if (value && !turn.key_owner.empty()) metrics.add(*each, {turn.key_owner, model}, static_cast<double>(*value));
  }
  if (turn.miss) metrics.add(metric::misses, {model, name(turn.miss->reason)});
  tokens(metric::prompt_tokens, turn.usage.prompt);
  tokens(metric::completion_tokens, turn.usage.completion);
  if (!turn.reported || !turn.usage.prompt) return;
  tokens(metric::predicted_tokens, turn.predicted);
  tokens(metric::reported_tokens, turn.reported);
  metrics.add(metric::cached_tokens, {model, source}, static_cast<double>(turn.saved));
  metrics.add(metric::seconds_saved, {model}, turn.saved_s);
}

void append_log_line(std::string& lines, const TurnReport& turn) {
  if (!Output::standard_output().is_terminal()) {
    lines.append(turn.logged().str()).push_back('\n');
  } else if (const std::string line = terminal_line(turn); !line.empty()) {
    lines += fmt::format("{} {}\n", local_time_of_day(turn.time + Seconds(turn.read_s + turn.total_s)), line);
  }
}

}  // namespace

void RequestLog::add(TurnReport&& report) {
  std::list<TurnReport> node;
  node.push_back(std::move(report));
  std::unique_lock lock(added_mutex_);
  added_.splice(added_.end(), node);
  const bool overdue = added_.size() >= kept_reports;
  lock.unlock();
  if (overdue) book();
}

void RequestLog::book() {
  const std::scoped_lock lock(booked_mutex_);
  std::list<TurnReport> batch;
  {
    const std::scoped_lock added_lock(added_mutex_);
    batch.swap(added_);
  }
  while (!batch.empty()) {
    TurnReport& report = batch.front();
    if (unwritten_.size() < max_unwritten_bytes) append_log_line(unwritten_, report);
    if (report.is_probe) {
      batch.pop_front();
      continue;
    }
    count(metrics_, report);
    if (report.saved > 0 && report.usage.prompt) savings.add(report.model, {report.saved_s, report.saved});
    if (exporter_ != nullptr && report.trace && !report.trace->span_id.empty()) exporter_->add(report);
    if (!report.miss || report.time <= last_purge_) report.excerpt.reset();
    recent_.splice(recent_.begin(), batch, batch.begin());
    if (recent_.size() > kept_reports) recent_.pop_back();
  }
}

void RequestLog::flush() {
  book();
  std::string lines;
  {
    const std::scoped_lock lock(booked_mutex_);
    lines.swap(unwritten_);
  }
  Output& output = Output::standard_output();
  output.write(lines);
  if (output.is_terminal()) output.show_status(prefill_line(running.list(steady_now(), turns_watched_for_prefill)));
}

std::vector<TurnReport> RequestLog::recent(std::size_t count) {
  book();
  const std::scoped_lock lock(booked_mutex_);
  return {recent_.begin(), std::next(recent_.begin(), static_cast<std::ptrdiff_t>(std::min(count, recent_.size())))};
}

std::optional<TurnReport> RequestLog::find(std::string_view id) {
  book();
  const std::scoped_lock lock(booked_mutex_);
  auto found = std::ranges::find(recent_, id, &TurnReport::id);
  if (found == recent_.end() && !id.empty()) found = std::ranges::find(recent_, id, &TurnReport::client_request_id);
  return found == recent_.end() ? std::nullopt : std::optional(*found);
}

std::optional<TurnReport> RequestLog::last_turn() {
  book();
  const std::scoped_lock lock(booked_mutex_);
  const auto found = std::ranges::find_if(recent_, [](const TurnReport& report) {
    return !report.worker.empty() || (report.status != 200 && report.route != no_route);
  });
  return found == recent_.end() ? std::nullopt : std::optional(*found);
}

void RequestLog::erase_excerpts(const router::Selection& selection) {
  book();
  const std::scoped_lock lock(booked_mutex_);
  for (TurnReport& report : recent_) {
    if (report.excerpt && selection.matches(report.tenant, report.model, report.time)) report.excerpt.reset();
  }
}

void RequestLog::purge_excerpts(const router::Selection& selection) {
  book();
  {
    const std::scoped_lock lock(booked_mutex_);
    last_purge_ = unix_now();
  }
  erase_excerpts(selection);
}

}  // namespace warmline::proxy
