#include <random>

#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include "transcript/paging/pager.hpp"

namespace warmline::paging {
namespace {

std::string megabyte_log() {
  constexpr std::array<std::string_view, 8> words{"request", "cacheLookup", "timed",     "worker_pool",
                                                  "retried", "upstream",    "HTTPError", "closing"};
  std::mt19937 random(1);
  const auto word = [&] { return words[random() % words.size()]; };
  std::string log;
  for (int line = 0; log.size() < 1'000'000; ++line) {
    log += fmt::format("2025-03-{:02} 12:{:02}:{:02} [{}] {} {} id={:x} {} in {} ms\\n", random() % 28, random() % 60,
                       random() % 60, word(), word(), word(), random(), word(), random() % 900);
    if (line == 3000) log += "workload retry limit reached\\n";
    if (line == 7000) log += "certificate expired\\n";
  }
  return log;
}

// A parsed and keyed request, which the pipeline has whether or not it pages.
struct Request {
  explicit Request(const std::string& messages)
      : body(R"({"messages":[)" + messages + "]}"), outline(body), transcript(outline.root(), 100) {}

  [[nodiscard]] Decision paged(const View& stored) const {
    const Surroundings world{estimate_tokens, [](std::string_view) { return std::size_t{0}; }};
    return page({transcript, canonical, rules}, view_keys(canonical, hasher, "", 0), stored, hasher, {}, world);
  }

  Hasher hasher{"secret"};
  DriftRules rules;
  std::string body;
  json::Outline outline;
  Transcript transcript;
  Canonical canonical = canonicalize(transcript, hasher, rules, "tenant", "model");
};

const std::string& paste() {
  static const std::string message =
      R"({"role":"user","content":")" + megabyte_log() + R"(\nWhen did the workload reach its retry limit?"})";
  return message;
}

void time_turn(benchmark::State& state, const Request& request, const View& stored, PagingOutcome expected) {
  while (state.KeepRunning()) {
    if (request.paged(stored).outcome != expected) state.SkipWithError("the turn did not take the path to be timed");
  }
}

void time_follow_up(benchmark::State& state, const std::string& messages, PagingOutcome expected) {
  time_turn(state, Request(paste() + messages), Request(paste()).paged({}).grown, expected);
}

void paging_cuts_a_megabyte(benchmark::State& state) { time_turn(state, Request(paste()), {}, PagingOutcome::paged); }

void paging_continues_its_view(benchmark::State& state) {
  time_follow_up(state,
                 R"(,{"role":"assistant","tool_calls":[{"id":"a","function":{"name":"date","arguments":"{}"}}]},)"
                 R"({"role":"tool","tool_call_id":"a","content":"Monday"})",
                 PagingOutcome::continued);
}

void paging_recalls_from_it(benchmark::State& state) {
  time_follow_up(state,
                 R"(,{"role":"assistant","content":"At noon."},{"role":"user","content":"Which certificate expired?"})",
                 PagingOutcome::recalled);
}

BENCHMARK(paging_cuts_a_megabyte)->Unit(benchmark::kMillisecond);
BENCHMARK(paging_continues_its_view)->Unit(benchmark::kMillisecond);
BENCHMARK(paging_recalls_from_it)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace warmline::paging
