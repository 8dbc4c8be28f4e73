#pragma once

#include <cstdint>
#include <string>

#include "transcript/keys/assistant_turn.hpp"
#include "transcript/stream/reply.hpp"

namespace warmline {

// How one client writes a reply back into its history, as far as a template can tell the difference.
struct ReplayHabit {
  enum class Thought : std::uint8_t { kept, dropped, tagged, tagged_on_lines, bare };
  Thought thought = Thought::kept;
  bool trims = false;
  bool sorts_arguments = false;

  bool operator==(const ReplayHabit&) const = default;

  // The assistant message that this client will send for `reply`.
  [[nodiscard]] Reply replay(Reply reply) const;
  // Corrects each trait that `replayed` shows to be wrong. Both are one assistant message.
  void learn(json::Value sampled, json::Value replayed);
};

}  // namespace warmline
