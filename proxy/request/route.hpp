#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace warmline::proxy {

enum class Route : std::uint8_t {
  chat,
  messages,
  count_tokens,
  responses,
  input_tokens,
  completions,
  infill,
  embeddings,
  rerank,
  tokenize,
  detokenize
};

struct RouteInfo {
  std::string_view name;
  std::string_view path;
};

inline constexpr std::array<RouteInfo, 11> routes{{
    {"chat", "/v1/chat/completions"},
    {"messages", "/v1/messages"},
    {"count_tokens", "/v1/messages/count_tokens"},
    {"responses", "/v1/responses"},
    {"input_tokens", "/v1/responses/input_tokens"},
    {"completions", "/v1/completions"},
    {"infill", "/infill"},
    {"embeddings", "/v1/embeddings"},
    {"rerank", "/v1/rerank"},
    {"tokenize", "/tokenize"},
    {"detokenize", "/detokenize"},
}};

inline const RouteInfo& info(Route route) { return routes.at(static_cast<std::size_t>(route)); }

inline std::optional<Route> route_at(std::string_view path) {
  for (std::size_t i = 0; i < routes.size(); ++i) {
    if (routes[i].path == path) return static_cast<Route>(i);
  }
  return std::nullopt;
}

// It carries a transcript, and its worker is asked for a chat completion.
inline bool is_conversation(Route route) { return route < Route::completions; }
inline bool is_count(Route route) { return route == Route::count_tokens || route == Route::input_tokens; }
inline bool needs_no_slot(Route route) { return is_count(route) || route >= Route::tokenize; }
inline bool is_responses_api(Route route) { return route == Route::responses || route == Route::input_tokens; }
inline bool is_anthropic(Route route) { return route == Route::messages || route == Route::count_tokens; }

}  // namespace warmline::proxy
