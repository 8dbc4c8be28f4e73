#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

// Checks a splice against renderings of the whole history. A splice renders the new messages after a short stand-in,
// and leaves the text before them as it was first served. That is wrong for a template that counts earlier calls, or
// that renders old messages otherwise once new ones follow.
namespace warmline::splice {

// A text that no client can know, and the bytes by which it is found in a rendering.
struct Marker {
  std::string text;
  std::string rendered;
};

struct Markers {
  Marker input;
  Marker reply;
  std::string end_of_turn;  // as a rendering has the token that follows an answer
};

// Renders messages, which come without brackets, as text or as the bytes of token ids. Nothing if they are refused.
using Render = std::function<std::optional<std::string>(std::string_view messages)>;

// A history's messages, without brackets, around the reply whose sampled text is continued.
struct Cut {
  std::string before;
  std::string reply;
  std::string after;
};

// Whether the new messages leave all earlier input rendered as it was, and `rest` follows the last reply. `rest` is
// what followed the reply's marker after the short stand-in. A refused rendering proves no difference.
bool keeps_history(const Render& render, const Markers& markers, const Cut& cut, std::string_view rest);

// The same check at each reply of a made-up conversation, which opens with the messages `head`.
bool keeps_sample_history(const Render& render, const Markers& markers, std::string_view head, bool with_calls);

}  // namespace warmline::splice
