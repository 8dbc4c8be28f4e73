#pragma once

#include <optional>
#include <string>
#include <vector>

#include "transcript/stream/reply.hpp"
#include "transcript/transcript.hpp"
#include "transcript/worker_body.hpp"

// A streamed reply that goes on at another worker, after its own was lost.
namespace warmline {

// Where the next worker takes the reply up.
struct Resumption {
  bool has_text = false;   // its prompt ends in the client's reasoning and text. Otherwise it writes those again
  std::size_t tokens = 0;  // of the reply, in that prompt
  std::size_t reasoning_tokens = 0;  // of those, if the engine counts reasoning apart
  std::size_t framing_tokens = 0;    // that the engine puts before them, though the model did not
  // Both are checked against the ids that the engine echoes.
  std::size_t prompt_tokens = 0;          // 0: not known
  std::optional<Token> end_of_reasoning;  // must come before any text, or the engine's parser has lost its place
};

// Whether a request's reply can go on from its text as part of a prompt. A grammar, for one, would start over.
[[nodiscard]] bool can_go_on_from_text(const Transcript& transcript);
// Whether the request's output limit leaves room after so many tokens.
[[nodiscard]] bool has_output_left(json::Value request, std::size_t tokens);
// Takes that many tokens off the request's output limits.
void lower_output_limits(BodyEdits& edits, json::Value request, std::size_t tokens);

// Joins the next worker's stream to what the client has. Whatever that worker writes again, such as the start of a tool
// call, must equal what the client has, and is left out.
class ResumedReply {
 public:
  // `identity` is an object with the members by which the client knows the reply's chunks, such as their id.
  ResumedReply(Reply begun, std::string identity) : whole_(std::move(begun)), identity_(std::move(identity)) {}

  // A worker's stream begins.
  void start(const Resumption& from);
  // Takes that stream's next chunk, which `own` has absorbed. Returns the chunk for the client, if there is anything
  // to tell. Throws Error if the stream does not fit.
  std::optional<std::string> absorb(json::Value chunk, const Reply& own);

  // As if one worker had written it.
  [[nodiscard]] const Reply& whole() const { return whole_; }

 private:
  // How far the stream has come in one text of the reply.
  struct Cursor {
    // Returns what is new to the client, and adds that to `had`.
    std::string_view advance(std::string& had, std::string_view own);
    [[nodiscard]] bool is_at_end(const std::string& had) const { return given + seen == had.size(); }

    std::size_t given = 0;  // in the prompt
    std::size_t seen = 0;
  };
  struct CallCursor {
    Cursor name;
    Cursor arguments;
  };

  void require_right_parse(const Reply& own) const;
  [[nodiscard]] std::string advance_calls(const Reply& own);
  [[nodiscard]] bool has_caught_up() const;
  void count(const Reply& own);
  [[nodiscard]] std::string rewritten(json::Value chunk, std::string_view delta) const;

  Reply whole_;
  std::string identity_;
  Resumption from_;
  Cursor reasoning_;
  Cursor content_;
  std::vector<CallCursor> calls_;
};

}  // namespace warmline
