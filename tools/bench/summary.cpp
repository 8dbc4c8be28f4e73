#include "tools/bench/summary.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "tools/format.hpp"

namespace warmline::bench {
namespace {

using Count = std::optional<std::size_t>;

Count less(Count whole, Count part) { return whole && part ? Count(*whole - std::min(*whole, *part)) : std::nullopt; }
void add(Count& sum, Count more) { sum = sum && more ? Count(*sum + *more) : std::nullopt; }

// By nearest rank.
double percentile(const std::vector<double>& sorted, std::size_t percent) {
  return sorted[((sorted.size() * percent + 99) / 100) - 1];
}

// How much of a prompt the turn before it had evaluated or sampled. Reasoning that the client dropped is in the prompt
// only if the server put it back, which shows in a reuse that reaches the reply's end.
Count known_tokens(const Sample& before, const Usage& now) {
  if (!before.usage.prompt || !before.usage.completion) return std::nullopt;
  const std::size_t whole = *before.usage.prompt + *before.usage.completion;
  if (now.cached && *now.cached + 1 >= whole) return whole;
  return whole - static_cast<std::size_t>(std::lround(before.dropped * static_cast<double>(*before.usage.completion)));
}

std::string tokens(Count count) { return count ? cli::grouped(*count) + " tokens" : "unknown"; }

template <typename Number>
std::string or_null(std::optional<Number> value) {
  return value ? fmt::format("{}", *value) : "null";
}

json::Object usage_json(const Usage& usage) {
  json::Object out;
  out.raw("prompt_tokens", or_null(usage.prompt)).raw("cached_tokens", or_null(usage.cached));
  return out.raw("completion_tokens", or_null(usage.completion));
}

std::string turns_json(const Run& run) {
  json::Array list;
  for (std::size_t number = 0; number < run.conversations.size(); ++number) {
    std::size_t turn = 0;
    for (const Sample& sample : run.conversations[number]) {
      json::Object out = usage_json(sample.usage);
      out.number("conversation", number + 1).number("turn", ++turn);
      if (sample.error.empty()) {
        out.real("first_token_s", sample.first_token_s).real("total_s", sample.total_s);
      } else {
        out.text("error", sample.error);
      }
      list.add(out);
    }
  }
  return list.str();
}

}  // namespace

Summary summarize(const Run& run) {
  Summary out{.prompt_tokens = 0, .prefilled_tokens = 0, .new_tokens = 0};
  std::vector<double> waits;
  for (const std::vector<Sample>& turns : run.conversations) {
    const Sample* before = nullptr;
    for (const Sample& sample : turns) {
      if (!sample.error.empty()) {
        out.errors.push_back(sample.error);
        break;
      }
      const Count shared = waits.empty() ? 0 : run.shared.prompt;
      add(out.prompt_tokens, sample.usage.prompt);
      add(out.prefilled_tokens, less(sample.usage.prompt, sample.usage.cached));
      add(out.new_tokens, less(sample.usage.prompt, before != nullptr ? known_tokens(*before, sample.usage) : shared));
      waits.push_back(sample.first_token_s);
      before = &sample;
    }
  }
  if (waits.empty()) return {.errors = out.errors};
  std::ranges::sort(waits);
  out.answered = waits.size();
  out.first_token_p50_s = percentile(waits, 50);
  out.first_token_p95_s = percentile(waits, 95);
  return out;
}

std::string to_text(const Workload& workload, const Run& run) {
  const Summary summary = summarize(run);
  std::string text;
  const auto line = [&](std::string_view name, const std::string& value) {
    text += fmt::format("{:13}{}\n", name, value);
  };
  const auto wait = [](std::optional<double> seconds) { return seconds ? cli::in_seconds(*seconds) : "unknown"; };
  line("Model", cli::printable(workload.model));
  line("Turns", fmt::format("{} of {} answered", summary.answered, workload.conversations * workload.turns));
  line("First token", fmt::format("p50 {}, p95 {}", wait(summary.first_token_p50_s), wait(summary.first_token_p95_s)));
  const std::string pause = run.midway_s ? fmt::format(", without {:.1f} s for --midway", *run.midway_s) : "";
  line("Total time", fmt::format("{:.1f} s{}", run.total_s, pause));
  line("Prompts", tokens(summary.prompt_tokens));
  line("New", tokens(summary.new_tokens));
  // No ratio to the new tokens is given, since what a proxy prefills ahead of a turn is missing from this sum.
  line("Prefilled", summary.prefilled_tokens ? tokens(summary.prefilled_tokens) + ", as the replies report it"
                                             : "unknown: not every reply reported its cached tokens");
  line("Errors", summary.errors.empty()
                     ? "none"
                     : fmt::format("{}, such as: {}", summary.errors.size(), cli::printable(summary.errors.front())));
  if (summary.prefilled_tokens) {
    text +=
        "\nNew is what a perfect cache would leave to be read. Prefilled is what the engines read while a turn "
        "waited.\n"
        "It can be less, since warmline has some read between turns: see warmline_ordered_prefill_tokens_total.\n";
  }
  return text;
}

std::string to_json(const Workload& workload, const Run& run) {
  const Summary summary = summarize(run);
  json::Object out;
  out.text("model", workload.model).text("run_id", workload.run_id).number("seed", workload.seed);
  out.number("planned", workload.conversations * workload.turns).number("answered", summary.answered);
  out.number("errors", summary.errors.size());
  out.raw("first_token_p50_s", or_null(summary.first_token_p50_s));
  out.raw("first_token_p95_s", or_null(summary.first_token_p95_s));
  out.real("total_s", run.total_s).raw("midway_s", or_null(run.midway_s));
  out.raw("prompt_tokens", or_null(summary.prompt_tokens)).raw("new_tokens", or_null(summary.new_tokens));
  out.raw("prefilled_tokens", or_null(summary.prefilled_tokens));
  return out.raw("shared_request", usage_json(run.shared).str()).raw("turns", turns_json(run)).str() + "\n";
}

}  // namespace warmline::bench
