#pragma once

#include <optional>
#include <string>
#include <vector>

#include "transcript/tokens.hpp"

namespace warmline::workers::host {

// What crosses between hosts, besides a snapshot's chunks. It holds no key, since each host hashes under its own
// secret.
struct ConversationCopy {
  // Nothing unless the bytes are one, of this format.
  static std::optional<ConversationCopy> decode(std::string_view bytes);
  [[nodiscard]] std::string encode() const;
  // A chat request with its messages, and then `more`.
  [[nodiscard]] std::string body(std::string_view more = {}) const;

  std::string tenant;
  double age_s = 0;
  std::string options;   // members of a chat body
  std::string tools;     // these three as they were served
  std::string messages;  // without brackets
  std::string reply;     // the one that followed, if it was complete
  std::size_t token_count = 0;
  std::vector<std::uint64_t> generated;  // the links of `messages` that a model wrote

  // The prompt up to the end of the deepest reply whose sampled text is known. `reply` is the link after `messages`.
  std::uint64_t text_link = 0;
  std::string template_id;
  std::string text;

  struct Snapshot {
    std::string identity;  // the portable one. Empty: there is no snapshot
    Tokens tokens;
    std::uint64_t position = 0;
    std::vector<std::size_t> checkpoints;
    std::uint64_t bytes = 0;
    std::uint64_t unused = 0;  // its place in the format
    std::string manifest;      // encoded
  } snapshot;
};

// Of a snapshot's chunks, in one request.
inline constexpr std::size_t piece_bytes = std::size_t{2} << 20U;

}  // namespace warmline::workers::host
