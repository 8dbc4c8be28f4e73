#include "transcript/raw_prompt.hpp"

#include <cstdint>

namespace warmline {

json::Value sole_prompt(json::Value field) {
  const auto is_one = [](json::Value prompt) {
    bool has_ids = false;
    for (const json::Value part : prompt) {
      if (!part.is_string() && part.count().value_or(SIZE_MAX) > INT32_MAX) return false;
      has_ids = has_ids || !part.is_string();
    }
    return prompt.is_string() || (prompt.is_array() && has_ids);
  };
  if (is_one(field)) return field;
  return field.is_array() && field.size() == 1 && is_one(field.first()) ? field.first() : json::Value();
}

std::optional<Tokens> ids_in(json::Value prompt) {
  Tokens ids;
  for (const json::Value part : prompt) {
    if (!part.count()) return std::nullopt;
    ids.push_back(static_cast<Token>(part.count().value_or(0)));
  }
  return ids.empty() ? std::nullopt : std::optional(std::move(ids));
}

std::string infill_text(json::Value request, bool with_suffix) {
  std::string text;
  // Each part starts a token of the sketch, so that a chunk which has moved is still recognized.
  const auto add = [&](json::Value part) {
    text += part.is_string() ? part.escaped() : part.raw();
    text.append((bytes_per_token - (text.size() % bytes_per_token)) % bytes_per_token, ' ');
  };
  for (const json::Value chunk : request["input_extra"]) {
    add(chunk["filename"]);
    add(chunk["text"]);
  }
  add(request["input_prefix"]);
  add(request["prompt"]);
  if (with_suffix) add(request["input_suffix"]);
  return text;
}

Tokens sketch_of(std::string_view text, std::size_t max_tokens) {
  Tokens sketch{unknown_token};
  for (std::size_t at = 0; at < text.size() && sketch.size() < max_tokens; at += bytes_per_token) {
    // Stored snapshots have these, so they must not depend on the library's hash.
    std::uint32_t word = 0;
    for (const char byte : text.substr(at, bytes_per_token)) word = (word * 131) + static_cast<unsigned char>(byte);
    sketch.push_back(unknown_token - 1 - static_cast<Token>(word % (INT32_MAX - 1)));
  }
  return sketch;
}

std::vector<Key> step_keys(std::string_view text, Key root, const Hasher& hasher) {
  std::vector<Key> keys;
  keys.reserve(text.size() / raw_step_bytes);
  for (; text.size() >= raw_step_bytes; text.remove_prefix(raw_step_bytes))
    keys.push_back(root = chain(hasher, root, hasher(text.substr(0, raw_step_bytes))));
  return keys;
}

}  // namespace warmline
