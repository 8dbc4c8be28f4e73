#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/time.hpp"
#include "transcript/keys/key.hpp"
#include "transcript/tokens.hpp"

namespace warmline::router {

// How an engine gets back to an earlier position.
enum class Rewind : std::uint8_t { free, checkpoints };

// How far apart an engine's two checkpoints before a prompt's end lie, unless a probe finds otherwise.
inline constexpr std::size_t usual_micro_batch = 512;

// Of these, which ascend, the last that is not past `position`; 0 if there is none.
std::size_t last_checkpoint(std::span<const std::size_t> checkpoints, std::size_t position);

// A prompt as the router sees it. An image is a run of negative tokens that are equal for equal images. Where their
// number is a guess, the prompt is not exact, but a sketch.
struct Prompt {
  SharedTokens tokens;
  bool exact = true;
  std::size_t history_end = 0;  // where the generation prompt starts
  bool ends_in_prefill = false;

  [[nodiscard]] std::size_t size() const { return tokens ? tokens->size() : 0; }
};

// What is known of one slot's KV.
struct Frontier {
  Key scope;            // tenant, model and adapters; none if the content is unknown
  SharedTokens tokens;  // what the next turn is expected to start with
  bool exact = true;
  std::size_t held = 0;               // leading `tokens` that the slot has; settling prefills the rest
  std::optional<std::size_t> length;  // of all that the slot has, if that is known
  std::size_t prompt = 0;             // leading `tokens` that the latest request brought
  std::size_t stable = 0;             // leading `tokens` that are worth saving
  std::vector<std::size_t> checkpoints;
  Seconds used{};
  std::size_t ordered = 0;  // tokens that warmline had prefilled since the latest request
  std::string tenant;
  std::string adapters;         // the request's `lora` field, which every further prefill must repeat
  bool is_interrupted = false;  // a prefill of `tokens` was given up somewhere past `held`
  bool is_ahead = false;        // it was prefilled ahead of time, and has served no request since
  bool is_saved_whole = false;  // it is a sketch, and worth saving just as the slot has it
  // From here on, the engine has moved cached tokens into place, which is close to a prefill but not equal to one.
  std::size_t shifted_from = SIZE_MAX;

  [[nodiscard]] std::size_t size() const { return tokens ? tokens->size() : 0; }
  [[nodiscard]] bool unsettled() const { return exact && stable > held; }
  // Its first `count` tokens have an image, so the slot cannot be brought to hold just those.
  [[nodiscard]] bool has_media(std::size_t count) const {
    return tokens && text_prefix(*tokens) < std::min(count, size());
  }
  // The slot holds the first `count` of its tokens and nothing else.
  [[nodiscard]] bool is_exactly(std::size_t count) const { return exact && held == count && length == count; }
  // The slot holds a start of `next` and nothing else.
  [[nodiscard]] bool leads_to(TokenSpan next) const;
  // How many leading tokens of `next` the slot is sure to have.
  [[nodiscard]] std::size_t fork(TokenSpan next) const;
  // Where the engine would resume a prompt whose first `shared` tokens are these.
  [[nodiscard]] std::size_t resume(std::size_t shared, Rewind rewind) const;

  // The most tokens of `next` that the slot could give without shifting any.
  [[nodiscard]] std::size_t reach(TokenSpan next) const;
  // How many tokens of `next`, after the `shared` ones, the slot has further on.
  [[nodiscard]] std::size_t shiftable(TokenSpan next, std::size_t shared) const;

  // An engine that cannot rewind aborts if a prompt ends exactly where its slot or one of its checkpoints does.
  [[nodiscard]] bool may_trap(TokenSpan next) const;
  [[nodiscard]] bool may_trap(const Prompt& next) const;

  // The engine was given the first `count` of `next`, and has prefilled them.
  void prefilled(const SharedTokens& next, std::size_t count, std::size_t micro_batch = usual_micro_batch);
  // For its latest prompt the engine has reused `cached` tokens, of which those past `reach` may have been shifted. One
  // that `recalls` may have taken them, and all before them, from another slot's past.
  void reused(std::size_t cached, std::size_t reach, bool recalls);
  // A request for `next` is under way.
  void started(const Prompt& next, std::size_t micro_batch = usual_micro_batch);
  // It was given up before any output, when the slot was sure to have `sure` tokens of it.
  void interrupted(const Prompt& asked, std::size_t sure);
  // That request prefilled `prompt_tokens` and sampled `sampled` more, if it is known how many.
  void answered(const Prompt& asked, std::size_t prompt_tokens, std::optional<std::size_t> sampled);
  // The next turn is expected to start with `next`, of which the slot has the first `in_slot`.
  void expects(const SharedTokens& next, bool next_exact, std::size_t in_slot);
};

}  // namespace warmline::router
