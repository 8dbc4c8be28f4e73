#include <benchmark/benchmark.h>

#include "router/router.hpp"

namespace warmline::router {
namespace {

constexpr Key tenant{1, 1};
constexpr Key weights{2, 2};
constexpr std::size_t workers = 256;
constexpr std::size_t slots = 4;
constexpr Token live = workers * slots;
constexpr Token saved = 4096;
constexpr std::size_t system_tokens = 2000;
constexpr Seconds now{10'000};

// Every conversation starts with the same system prompt, so that each slot and snapshot matches each request.
RouteRequest request_for(Token conversation, std::size_t size) {
  auto tokens = std::make_shared<Tokens>(system_tokens, 0);
  tokens->resize(size, conversation + 1);
  RouteRequest request{.scope = tenant, .prompt = {.tokens = tokens, .history_end = size}, .block_end = system_tokens};
  for (std::size_t end = system_tokens; end <= size; end += 250) {
    const auto owner = static_cast<std::uint64_t>(end == system_tokens ? 0 : conversation + 1);
    request.prefixes.push_back({{owner, (owner << 20U) + end}, end});
  }
  return request;
}

// Conversation 0 has `size` tokens in a slot, and conversation `live` as many on disk. Half of all slots are serving.
Router full_fleet(Catalog& catalog, std::size_t slots_each, std::size_t size) {
  Router router({}, {}, catalog);
  const auto size_of = [&](Token conversation) {
    return conversation % live == 0 ? size : 3000 + (static_cast<std::size_t>(conversation) * 37 % 2000);
  };
  for (std::size_t w = 0; w < workers; ++w) {
    router.start_worker(router.add_worker(w + 1), {.slots = slots_each, .identity = slots_each > 0 ? weights : Key{}});
  }
  for (Token conversation = 0; conversation < live; ++conversation)
    router.enqueue(request_for(conversation, size_of(conversation)));
  for (const auto& [ticket, grant] : router.dispatch(now - Seconds(100))) {
    router.prefilled(*grant, now - Seconds(90));
    if (ticket <= live / 2) router.release(*grant, now - Seconds(static_cast<double>(ticket % 80)));
  }
  for (Token conversation = live; conversation < live + saved && slots_each > 0; ++conversation) {
    const SharedTokens tokens = request_for(conversation, size_of(conversation)).prompt.tokens;
    const Key key{1, static_cast<std::uint64_t>(conversation)};
    catalog.add(
        {.key = key, .scope = tenant, .identity = weights, .tokens = tokens, .position = tokens->size(), .used = now},
        {});
  }
  return router;
}

void decision(benchmark::State& state, std::size_t slots_each, Token conversation, Source expected) {
  const auto size = static_cast<std::size_t>(state.range(0));
  Catalog catalog(std::chrono::hours(72));
  const Router router = full_fleet(catalog, slots_each, size);
  const RouteRequest request = request_for(conversation, size + 500);
  const std::optional<Choice> choice = router.preview(request, now);
  if (!choice || choice->wait || choice->plan.source != expected) state.SkipWithError("another case was measured");
  for ([[maybe_unused]] const auto round : state) benchmark::DoNotOptimize(router.preview(request, now));
}

void prompt_sizes(benchmark::internal::Benchmark* bench) {
  bench->Arg(8000)->Arg(100'000)->Unit(benchmark::kMicrosecond);
}

BENCHMARK_CAPTURE(decision, own_slot, slots, 0, Source::live)->Apply(prompt_sizes);
BENCHMARK_CAPTURE(decision, snapshot, slots, live, Source::snapshot)->Apply(prompt_sizes);
BENCHMARK_CAPTURE(decision, new_conversation, slots, live + saved, Source::prefix)->Apply(prompt_sizes);
BENCHMARK_CAPTURE(decision, self_managed, 0, 0, Source::prefix)->Apply(prompt_sizes);

}  // namespace
}  // namespace warmline::router
