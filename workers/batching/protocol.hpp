#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "config/config.hpp"
#include "router/caches/rank.hpp"
#include "workers/calls/route_reader.hpp"

// What vLLM and SGLang speak beyond the OpenAI API.
namespace warmline::workers::batching {

inline constexpr std::size_t max_ranks = 1024;

struct Loads {
  std::vector<std::size_t> ids;  // by which a request names each rank
  std::vector<router::LoadReport> ranks;
  std::size_t kv_tokens = 0;  // of each rank; 0: unknown
  std::size_t block = 0;
  std::string progress;  // changes whenever the engine works. Empty: it does not tell
};

// The ports at which one rank publishes its KV events, and replays them. 0: it does not.
struct EventSource {
  std::uint16_t port = 0;
  std::uint16_t replay_port = 0;
};

struct Protocol {
  std::string_view load_route;
  Loads (*read_loads)(std::string_view text) = nullptr;
  Reading block;  // the size of its cache's blocks, if the loads do not tell
  std::string_view sources_route;
  EventSource (*read_source)(json::Value sources, std::size_t rank_id) = nullptr;
  std::span<const std::string_view> echo_flags;  // with these, a reply has the prompt's ids and the sampled ones
  std::string_view ids_field;                    // takes a prompt's ids; empty: the transfer parameters do
  std::string_view budget_field;                 // bounds the reasoning, in tokens; empty: it has none
  bool tokenizes_as_chat = false;                // its /tokenize reads all options as its chat route does
  bool parses_begun_message = false;  // its reasoning parser takes its place from a continued message, not from ids
  bool splits = false;
};

extern const Protocol vllm_protocol;
extern const Protocol sglang_protocol;

}  // namespace warmline::workers::batching
