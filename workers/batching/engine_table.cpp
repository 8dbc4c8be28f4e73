#include "workers/batching/engine_table.hpp"

#include <array>

namespace warmline::workers::batching {
namespace {

// Each reports cached tokens in a field that Reply reads, whichever engine sent it.
constexpr std::array table{
    EngineTraits{.name = "vllm",
                 .owner = "vllm",
                 .health = "/health",
                 .naming = Naming::first,
                 .other_names = OtherNames::refused,
                 .counting_flag = "--enable-prompt-tokens-details",
                 .takes_salt = true,
                 .protocol = &vllm_protocol,
                 .names_ranks_by_place = true,
                 .offload = {.counter = "vllm:external_prefix_cache_queries_total", .skips_replies = true}},
    // Its /health generates a token, and takes a second or more.
    EngineTraits{
        .name = "sglang",
        .owner = "sglang",
        .health = "/ready",
        .naming = Naming::first,
        .other_names = OtherNames::adapters,
        .counting_flag = "--enable-cache-report",
        .takes_salt = true,
        .protocol = &sglang_protocol,
        .counts = {"/server_info", "enable_cache_report"},
        .offload = {.settings = {{{"/server_info", "hicache_storage_backend"}, {"/server_info", "enable_lmcache"}}}}},
    // It reads names such as deepseek-chat as a switch for thinking.
    EngineTraits{.name = "ds4", .owner = "ds4.c", .naming = Naming::any, .usual_weights = "ds4flash.gguf"},
    EngineTraits{.name = "tensorfold",
                 .owner = "tensorfold",
                 .health = "/health",
                 .naming = Naming::first,
                 .offload = {.locate_route = "/v1/imprint/resume", .load_route = "/v1/imprint/load"}},
    EngineTraits{
        .name = "lucebox", .mark = {"/props", "pflash"}, .health = "/health", .pages = {"/props", "pflash.enabled"}},
    EngineTraits{.name = "ollama",
                 .mark = {"/api/ps", "models"},
                 .health = "/api/version",
                 .other_names = OtherNames::refused,
                 .default_tag = ":latest",
                 .only_max_tokens = true,
                 .caveat = "It drops old messages from a prompt that exceeds OLLAMA_CONTEXT_LENGTH, without an error."},
    EngineTraits{.name = "openai"},
};

}  // namespace

std::span<const EngineTraits> engine_table() { return table; }

}  // namespace warmline::workers::batching
