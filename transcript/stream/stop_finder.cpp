#include "transcript/stream/stop_finder.hpp"

#include <algorithm>

#include "transcript/json/writer.hpp"

namespace warmline {
namespace {

// Where the first stop sequence starts, whole or cut off by the text's end.
struct StopAt {
  std::size_t position = 0;
  const std::string* whole = nullptr;
};

StopAt first_stop(std::string_view text, const std::vector<std::string>& stops) {
  StopAt first{text.size()};
  for (const std::string& stop : stops) {
    if (const std::size_t at = text.find(stop); at < first.position) first = {at, &stop};
  }
  for (std::size_t at = 0; at < first.position && first.whole == nullptr; ++at) {
    const auto goes_on = [&](const std::string& stop) { return stop.starts_with(text.substr(at)); };
    if (std::ranges::any_of(stops, goes_on)) first.position = at;
  }
  return first;
}

std::string usage_from(json::Value timings) {
  const std::size_t cached = timings["cache_n"].count().value_or(0);
  const std::size_t prompt = cached + timings["prompt_n"].count().value_or(0);
  const std::size_t sampled = timings["predicted_n"].count().value_or(0);
  json::Object usage;
  usage.number("prompt_tokens", prompt).number("completion_tokens", sampled).number("total_tokens", prompt + sampled);
  return usage.raw("prompt_tokens_details", json::Object().number("cached_tokens", cached).str()).str();
}

}  // namespace

StopFinder::StopFinder(json::Value stops) {
  for (const json::Value stop : stops) {
    if (!stop.escaped().empty()) stops_.push_back(stop.text());
  }
}

std::string StopFinder::take(json::Value chunk) {
  const json::Value choice = chunk["choices"].first();
  if (!choice) return std::string(chunk.raw());
  const json::Value delta = choice["delta"];
  constexpr std::array<std::string_view, 2> fields{"reasoning_content", "content"};
  json::Object passed(delta, {"reasoning_content", "content", "tool_calls"});
  const std::string* found = nullptr;
  for (std::size_t i = 0; i < fields.size() && found == nullptr; ++i) {
    std::string& text = held_.at(i) += delta[fields.at(i)].text();
    const bool has_ended =
        choice["finish_reason"] || !delta["tool_calls"].empty() || (i == 0 && !delta["content"].escaped().empty());
    const StopAt stop = first_stop(text, stops_);
    found = stop.whole;
    const std::size_t end = has_ended && found == nullptr ? text.size() : stop.position;
    if (end > 0) passed.text(fields.at(i), std::string_view(text).substr(0, end));
    text.erase(0, end);
  }
  has_stopped_ = found != nullptr;
  json::Object ending =
      has_stopped_ ? json::Object(choice, {"delta", "finish_reason"}) : json::Object(choice, {"delta"});
  json::Object out(chunk, {"choices", "usage"});
  if (found != nullptr) {
    ending.text("finish_reason", "stop").text("stop_reason", *found);
    out.raw("usage", usage_from(chunk["timings"]));
  } else {
    passed.copy("tool_calls", delta["tool_calls"]);
    out.copy("usage", chunk["usage"]);
  }
  return out.raw("choices", json::Array().add(ending.raw("delta", passed.str())).str()).str();
}

}  // namespace warmline
