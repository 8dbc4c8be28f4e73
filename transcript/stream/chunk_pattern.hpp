#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "transcript/stream/reply.hpp"

namespace warmline {

// Most events of a stream are the one before with another token in it. Those are read without being parsed.
class ChunkPattern {
 public:
  // Takes the pattern of an event that `reply` has just absorbed, if all that it did was to add text in one place.
  void learn(std::string_view event, json::Value chunk, const Reply& reply);
  // If the event fits the pattern, does what Reply::absorb would do with its chunk.
  bool absorb(std::string_view event, Reply& reply) const;

 private:
  enum class Target : std::uint8_t { none, content, reasoning, arguments };

  Target target_ = Target::none;  // arguments are those of the last call
  std::string around_;            // the event without its text
  std::size_t text_at_ = 0;
};

}  // namespace warmline
