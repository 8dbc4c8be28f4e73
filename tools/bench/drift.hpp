#pragma once

#include <string>
#include <string_view>

#include "tools/bench/text.hpp"
#include "transcript/stream/reply.hpp"

namespace warmline::bench {

// How one client respells its history. No habit changes what was said.
struct Drift {
  bool trims = false;
  bool drops_reasoning = false;
  bool rewrites_arguments = false;  // parsed, and written with sorted members, spaces and escapes
  bool rewrites_ids = false;
  bool escapes_json = false;
  bool newest_as_parts = false;  // the newest message is a list of text parts, and a string from then on

  // Each habit with an even chance.
  static Drift draw(Dice& dice);

  [[nodiscard]] Reply replay(Reply reply) const;
  [[nodiscard]] std::string spell(std::string body) const;
};

}  // namespace warmline::bench
