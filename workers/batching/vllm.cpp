#include <algorithm>
#include <array>
#include <map>

#include <fmt/format.h>
#include <re2/re2.h>

#include "workers/batching/protocol.hpp"

namespace warmline::workers::batching {
namespace {

// The first group of `pattern` in `text`, or 0.
template <typename Number>
Number number_in(std::string_view text, const RE2& pattern) {
  Number number = 0;
  return RE2::PartialMatch(text, pattern, &number) ? number : 0;
}

void read_cache_config(std::string_view labels, Loads& loads) {
  static const RE2 block(R"re(\bblock_size="(\d{1,9})")re");
  static const RE2 blocks(R"re(\bnum_gpu_blocks="(\d{1,9})")re");
  static const RE2 tokens(R"re(\bkv_cache_size_tokens="(\d{1,12})")re");
  loads.block = number_in<std::size_t>(labels, block);
  loads.kv_tokens = number_in<std::size_t>(labels, tokens);
  if (loads.kv_tokens == 0) loads.kv_tokens = loads.block * number_in<std::size_t>(labels, blocks);
}

Loads read_vllm_loads(std::string_view text) {
  static const RE2 sample(R"re((?m)^vllm:(num_requests_running|num_requests_waiting|kv_cache_usage_perc|)re"
                          R"re(cache_config_info|generation_tokens_total)(\{.*\})? (\d[-+.e\d]*))re");
  static const RE2 engine(R"re(\bengine="(\d{1,9})")re");
  constexpr double most_requests = 1e9;
  Loads loads;
  std::map<std::size_t, router::LoadReport> by_id;
  re2::StringPiece rest(text);
  std::string name;
  std::string labels;
  for (double value = 0; by_id.size() < max_ranks && RE2::FindAndConsume(&rest, sample, &name, &labels, &value);) {
    if (name == "cache_config_info") {
      read_cache_config(labels, loads);
      continue;
    }
    // A long prefill generates nothing, but fills the cache step by step.
    if (name == "generation_tokens_total" || name == "kv_cache_usage_perc") loads.progress += fmt::format("{} ", value);
    if (name == "generation_tokens_total") continue;
    router::LoadReport& load = by_id[number_in<std::size_t>(labels, engine)];
    if (name == "kv_cache_usage_perc") {
      load.kv_used = std::min(value, 1.0);
    } else {
      (name == "num_requests_running" ? load.running : load.waiting) =
          static_cast<std::size_t>(std::min(value, most_requests));
    }
  }
  for (const auto& [id, load] : by_id) {
    loads.ids.push_back(id);
    loads.ranks.push_back(load);
  }
  return loads;
}

EventSource read_vllm_source(json::Value sources, std::size_t rank_id) {
  static const RE2 port(R"(^tcp://.*:(\d+)$)");
  const json::Value source = sources[std::to_string(rank_id)];
  return {number_in<std::uint16_t>(source["endpoint"].escaped(), port),
          number_in<std::uint16_t>(source["replay_endpoint"].escaped(), port)};
}

constexpr std::array<std::string_view, 1> vllm_echo_flags{"return_token_ids"};

}  // namespace

const Protocol vllm_protocol{.load_route = "/metrics",
                             .read_loads = read_vllm_loads,
                             .sources_route = "/kv_event_sources",
                             .read_source = read_vllm_source,
                             .echo_flags = vllm_echo_flags,
                             .budget_field = "thinking_token_budget",
                             .splits = true};

}  // namespace warmline::workers::batching
