#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "transcript/stream/reply.hpp"
#include "transcript/tokens.hpp"

// What an engine answered, with its logprobs, and how far two answers lie apart. No I/O.
namespace warmline::verify {

// One token of a reply. A token's name is its id where the engine tells that, and otherwise its text.
struct Position {
  std::string name;
  std::optional<Token> id;
  std::string text;
  std::map<std::string, double> likeliest;  // logprobs by name. Empty for a drafted token
};

struct Answer {
  Reply reply;
  std::vector<Position> positions;
  std::string prompt;  // as the engine read it, if it says
  double seconds = 0;  // for the whole request
  std::optional<double> decoding_s;
};

// Of a chat completion or a raw one, unstreamed.
[[nodiscard]] Answer read_answer(std::string_view body);

// The largest difference in a likely token's logprob, up to and including the first position where the replies part.
// A mean would drown the one word that a trained model reads from its context. Nothing if no position has logprobs.
[[nodiscard]] std::optional<double> distance(const Answer& one, const Answer& other);

}  // namespace warmline::verify
