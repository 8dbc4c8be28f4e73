#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "transcript/dialects/reply_writer.hpp"
#include "transcript/json/writer.hpp"

namespace warmline::translation {

// One run of reasoning or text, or one call. Text is escaped.
struct Block {
  enum class Kind : std::uint8_t { reasoning, text, call };
  Kind kind = Kind::text;
  std::size_t index = 0;  // among the reply's blocks
  std::string text;       // so far; of a call, its arguments
  std::string call_id;
  std::string name;
};

// Appends a server-sent event whose data is `members`, after a `type` that repeats the event's name.
void append_event(std::string& out, std::string_view type, const json::Object& members);

// Cuts a growing reply into blocks that follow one another, though a worker may interleave its parts. No run is
// blank, since clients drop those: whitespace waits for the text that follows it.
class BlockWriter : public ReplyWriter {
 public:
  void chunk(std::string_view event, json::Value chunk, const Reply& reply, std::string& out) override;

 protected:
  // llama-server repeats a `prefill` at the start of its text. The client has that already, so it is left out.
  explicit BlockWriter(std::string_view request_id, std::string_view prefill = {})
      : request_id_(request_id), prefill_(prefill) {}

  virtual void opened(const Block& block, std::string& out) = 0;
  // `block.text` ends with `more` already.
  virtual void grew(const Block& block, std::string_view more, std::string& out) = 0;
  // `cut`: the reply was stopped inside this block.
  virtual void closed(const Block& block, bool cut, std::string& out) = 0;

  // Writes what is left of a finished reply, and closes its last block.
  void drain(const Reply& reply, std::string& out);
  void open(Block block, std::string& out);
  void close(bool cut, std::string& out);

  [[nodiscard]] const std::optional<Block>& current() const { return block_; }
  [[nodiscard]] const std::string& request_id() const { return request_id_; }

 private:
  struct Progress {
    std::size_t written = 0;
    std::size_t seen = 0;  // what lies between the two is blank
  };

  void advance(const Reply& reply, bool last, std::string& out);
  void advance_run(Block::Kind kind, std::string_view all, Progress& progress, std::string& out);
  bool past_prefill(std::string_view text, bool last);
  bool advance_call(const Reply& reply, std::string& out);
  void grow(std::string_view more, std::string& out);

  std::string request_id_;
  std::string prefill_;  // until the text is known to start with it, or not to
  std::optional<Block> block_;
  std::size_t blocks_ = 0;
  std::size_t calls_ = 0;
  Progress reasoning_;
  Progress text_;
  std::size_t checked_bytes_ = 0;  // of the open call's arguments, when they were last found unfinished
};

// The reply ended at a limit or a filter, and not by the model's choice.
inline bool was_cut(const Reply& reply) { return reply.ran_out() || reply.finish_reason == "content_filter"; }

}  // namespace warmline::translation
