#include "proxy/admin/traffic.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <vector>

#include "proxy/report/reasons.hpp"
#include "transcript/json/writer.hpp"

namespace warmline::proxy {
namespace {

constexpr std::size_t points = 60;
// A young process gets a short step, so that its first turns are not one sliver of an hour.
constexpr std::array<double, 6> steps_s{0.5, 1, 2, 5, 15, 60};

class Tally {
 public:
  void add(const TurnReport& turn) {
    ++requests_;
    if (!turn.error.empty()) ++errors_;
    if (turn.is_cancelled()) ++cancelled_;
    if (turn.worker.empty() || !turn.first_token_s) return;
    FromSource& source = sources_.at(static_cast<std::size_t>(turn.source));
    source.first_token_s.push_back(*turn.first_token_s);
    if (turn.miss) ++misses_[name(turn.miss->reason)];
    if (!turn.reported || !turn.usage.prompt) return;
    prompt_tokens_ += *turn.usage.prompt;
    source.saved_tokens += turn.saved;
    saved_s_ += turn.saved_s;
  }

  json::Object counts() {
    json::Object sources;
    std::size_t saved = 0;
    for (std::size_t i = 0; i < sources_.size(); ++i) {
      std::vector<double>& times = sources_[i].first_token_s;
      if (times.empty()) continue;
      const auto median = times.begin() + static_cast<std::ptrdiff_t>(times.size() / 2);
      std::ranges::nth_element(times, median);
      json::Object source;
      source.number("turns", times.size()).number("saved_tokens", sources_[i].saved_tokens);
      sources.raw(router::source_names[i], source.real("first_token_ms", std::round(*median * 1e5) / 100).str());
      saved += sources_[i].saved_tokens;
    }
    json::Object out;
    out.number("requests", requests_).number("errors", errors_).number("cancelled", cancelled_);
    out.number("prompt_tokens", prompt_tokens_);
    return out.number("saved_tokens", saved).real("saved_s", saved_s_).raw("sources", sources.str());
  }

  // The most frequent first.
  [[nodiscard]] std::string misses() const {
    std::vector<std::pair<std::string_view, std::size_t>> ranked(misses_.begin(), misses_.end());
    std::ranges::stable_sort(ranked, [](const auto& a, const auto& b) { return a.second > b.second; });
    json::Array list;
    for (const auto& [reason, count] : ranked)
      list.add(
          json::Object().escaped("reason", reason).number("turns", count).text("meaning", meaning_of_miss(reason)));
    return list.str();
  }

 private:
  struct FromSource {
    std::vector<double> first_token_s;
    std::size_t saved_tokens = 0;
  };

  std::size_t requests_ = 0;
  std::size_t errors_ = 0;
  std::size_t cancelled_ = 0;
  std::size_t prompt_tokens_ = 0;  // of turns whose worker reported its reuse
  double saved_s_ = 0;
  std::array<FromSource, router::source_names.size()> sources_;
  std::map<std::string_view, std::size_t> misses_;
};

// Steps lie on multiples of their length, so that a plot does not jitter between polls.
double series_start(double now_s, double step_s) { return (std::floor(now_s / step_s) + 1 - points) * step_s; }

}  // namespace

std::string traffic_json(std::span<const TurnReport> turns, Seconds now) {
  const double earliest = series_start(now.count(), steps_s.back());
  double oldest = now.count();
  for (const TurnReport& turn : turns) {
    if (turn.time.count() >= earliest) oldest = std::min(oldest, turn.time.count());
  }
  const double step = *std::ranges::find_if(steps_s, [&](double s) { return series_start(now.count(), s) <= oldest; });
  const double start = series_start(now.count(), step);

  Tally all;
  std::vector<Tally> series(points);
  for (const TurnReport& turn : turns) {
    if (turn.time.count() < start) continue;
    all.add(turn);
    series[std::min(points - 1, static_cast<std::size_t>((turn.time.count() - start) / step))].add(turn);
  }
  json::Array list;
  for (Tally& point : series) list.add(point.counts());
  json::Object out = all.counts();
  return out.raw("misses", all.misses()).real("start", start).real("step_s", step).raw("series", list.str()).str();
}

}  // namespace warmline::proxy
