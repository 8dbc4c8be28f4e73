#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace warmline::proxy {

// The shape of a route's requests and replies. `engine` is the bundled engine's own.
enum class Dialect : std::uint8_t { openai, messages, responses, engine };

// What a worker has to do for a route.
enum class Job : std::uint8_t {
  chat,
  completion,  // of a raw prompt
  infill,
  pooling,  // an embedding or a score, which the engine spreads over its slots
  // These need no slot.
  count,   // a chat's tokens
  render,  // a chat's prompt
  lookup,  // in the vocabulary
};

struct Route {
  std::string_view name;  // in metrics and logs
  std::string_view path;
  Dialect dialect = Dialect::openai;
  Job job = Job::chat;
  std::string_view worker_path = path;

  [[nodiscard]] bool has_transcript() const { return job == Job::chat || job == Job::count || job == Job::render; }
  [[nodiscard]] bool generates() const { return job <= Job::infill; }
  [[nodiscard]] bool needs_slot() const { return job <= Job::pooling; }
  [[nodiscard]] bool is_anthropic() const { return dialect == Dialect::messages; }
};

inline constexpr Route chat_route{"chat", "/v1/chat/completions"};

inline constexpr auto routes = std::to_array<Route>({
    chat_route,
    {"chat_tokens", "/v1/chat/completions/input_tokens", Dialect::openai, Job::count},
    {"messages", "/v1/messages", Dialect::messages, Job::chat, chat_route.path},
    {"count_tokens", "/v1/messages/count_tokens", Dialect::messages, Job::count},
    {"responses", "/v1/responses", Dialect::responses, Job::chat, chat_route.path},
    {"compact", "/v1/responses/compact", Dialect::responses, Job::chat, chat_route.path},
    {"input_tokens", "/v1/responses/input_tokens", Dialect::responses, Job::count},
    {"completions", "/v1/completions", Dialect::openai, Job::completion},
    {"completions", "/completion", Dialect::engine, Job::completion},
    {"completions", "/completions", Dialect::engine, Job::completion},
    {"infill", "/infill", Dialect::engine, Job::infill},
    {"embeddings", "/v1/embeddings", Dialect::openai, Job::pooling},
    {"embeddings", "/embedding", Dialect::engine, Job::pooling},
    {"embeddings", "/embeddings", Dialect::engine, Job::pooling},
    {"rerank", "/v1/rerank", Dialect::openai, Job::pooling},
    {"rerank", "/v1/reranking", Dialect::openai, Job::pooling, "/v1/rerank"},
    {"rerank", "/v2/rerank", Dialect::openai, Job::pooling, "/v1/rerank"},
    {"score", "/v1/score", Dialect::openai, Job::pooling},
    {"pooling", "/pooling", Dialect::openai, Job::pooling},
    {"classify", "/classify", Dialect::openai, Job::pooling},
    {"classify", "/v1/classify", Dialect::openai, Job::pooling},
    {"apply_template", "/apply-template", Dialect::engine, Job::render},
    {"tokenize", "/tokenize", Dialect::engine, Job::lookup},
    {"detokenize", "/detokenize", Dialect::engine, Job::lookup},
});

inline std::optional<Route> route_at(std::string_view path) {
  const auto* const found = std::ranges::find(routes, path, &Route::path);
  return found == routes.end() ? std::nullopt : std::optional(*found);
}

}  // namespace warmline::proxy
