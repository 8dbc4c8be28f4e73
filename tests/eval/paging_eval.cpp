// Runs paging's selection for tests/eval/paging.py. Each input line has a "text", the "question" that it is cut for,
// and the "next" question. Each output line has the lines kept, what the gate sees, and the lines recalled.
// With the URL of a reranker as its argument, it scores with that in place of BM25.
#include <iostream>

#include <fmt/format.h>

#include "config/load.hpp"
#include "proxy/request/reranker.hpp"
#include "transcript/json/writer.hpp"
#include "transcript/paging/pager.hpp"
#include "transcript/paging/selection.hpp"

namespace warmline::paging {
namespace {

std::string line_ranges(Passages passages, const Flags& chosen) {
  json::Array ranges;
  std::size_t line = 0;
  for (std::size_t i = 0; i < passages.size(); ++i) {
    const std::size_t end = line + count_lines(passages[i]);
    if (chosen[i]) ranges.raw(fmt::format("[{},{}]", line, end));
    line = end;
  }
  return ranges.str();
}

std::string run(json::Value task, const Surroundings& world) {
  const std::string_view text = task["text"].escaped();
  const std::vector<std::string_view> passages = split_passages(text);
  Flags pinned(passages.size());
  pinned.front() = pinned.back() = true;
  const std::vector<Score> scores = score(world, task["question"].escaped(), passages);
  const Settings settings{.gate = world.reranker ? reranker_gate : bm25_gate};
  const auto budget = static_cast<std::size_t>(settings.keep * static_cast<double>(text.size()));
  const Flags kept = select_kept(passages, scores, pinned, budget);

  const std::vector<Score> next = score(world, task["next"].escaped(), passages);
  const Gate missing = measure_missing(next, kept);

  const std::size_t recall_bytes = settings.recall_tokens * text.size() / estimate_tokens(text);
  return json::Object()
      .flag("signal", measure_missing(scores, pinned).floor > 0)
      .raw("kept", line_ranges(passages, kept))
      .real("share", missing.share)
      .real("floor", missing.floor)
      .raw("recalled", line_ranges(passages, select_recalled(passages, next, kept, settings.gate, recall_bytes)))
      .str();
}

}  // namespace
}  // namespace warmline::paging

int main(int argc, char** argv) {
  warmline::config::Reranker reranker{.timeout = std::chrono::minutes(10)};
  if (argc > 1) reranker.url = warmline::config::parse_url(argv[1]);
  std::ios::sync_with_stdio(false);
  for (std::string line; std::getline(std::cin, line);) {
    const warmline::json::Outline task(line);
    warmline::paging::Surroundings world;
    if (argc > 1) world.reranker = warmline::proxy::make_reranker(reranker, reranker.timeout, {});
    std::cout << warmline::paging::run(task.root(), world) << '\n' << std::flush;
  }
}
