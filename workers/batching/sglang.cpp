#include <algorithm>
#include <array>

#include "workers/batching/protocol.hpp"

namespace warmline::workers::batching {
namespace {

Loads read_sglang_loads(std::string_view text) {
  const json::Outline answer = json::Outline::lenient(text);
  Loads loads;
  for (const json::Value rank : answer["loads"]) {
    if (loads.ids.size() == max_ranks) break;
    loads.ids.push_back(rank["dp_rank"].count().value_or(0));
    loads.ranks.push_back({.running = rank["num_running_reqs"].count().value_or(0),
                           .waiting = rank["num_waiting_reqs"].count().value_or(0),
                           .kv_used = std::clamp(rank["token_usage"].number().value_or(0), 0.0, 1.0)});
    loads.progress += rank.raw();  // with the time at which its scheduler wrote it
    loads.kv_tokens = rank["max_total_num_tokens"].count().value_or(0);
  }
  return loads;
}

EventSource read_sglang_source(json::Value sources, std::size_t rank_id) {
  const auto port = [&](std::string_view name) -> std::uint16_t {
    const std::size_t base = sources["kv_events"][name].count().value_or(0);
    return base == 0 || base + rank_id > UINT16_MAX ? 0 : static_cast<std::uint16_t>(base + rank_id);
  };
  return {port("endpoint_port_base"), port("replay_endpoint_port_base")};
}

constexpr std::array<std::string_view, 2> sglang_echo_flags{"return_input_ids_in_sglext",
                                                            "return_output_ids_in_sglext"};

}  // namespace

const Protocol sglang_protocol{.load_route = "/v1/loads",
                               .read_loads = read_sglang_loads,
                               .block = {"/server_info", "page_size"},
                               .sources_route = "/server_info",
                               .read_source = read_sglang_source,
                               .echo_flags = sglang_echo_flags,
                               .ids_field = "input_ids",
                               .tokenizes_as_chat = true,
                               .parses_begun_message = true};

}  // namespace warmline::workers::batching
