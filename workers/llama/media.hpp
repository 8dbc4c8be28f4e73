#pragma once

#include <map>

#include "workers/llama/engine.hpp"

namespace warmline::workers::llama {

using Runs = std::vector<std::string_view>;  // messages, without brackets

// A small image in base64, and a content part that has it.
const std::string& sample_image();
std::string sample_image_part();

// The images and other media of one chat. An engine renders each as a marker, which differs from one process to the
// next. In the text that warmline keeps, each has a name instead, which is a keyed hash of it. Text is escaped.
class Media {
 public:
  Media(const LlamaEngine& engine, const Conversation& conversation);

  [[nodiscard]] bool empty() const { return parts_.empty(); }
  // The engine tells how many tokens each takes.
  [[nodiscard]] bool is_counted() const { return is_counted_; }

  // What the engine rendered of `runs`, with names for its markers. Declined if it has too few or too many.
  [[nodiscard]] std::string named(std::string rendering, const Runs& runs) const;
  // The text with the sample image's name for each image, which is quicker to render.
  [[nodiscard]] std::string lightened(std::string_view text) const;
  // The JSON content of a message that renders as `text`.
  [[nodiscard]] std::string content(std::string_view text) const;
  [[nodiscard]] std::string_view after_last(std::string_view text) const;
  // These block, and throw Error. The first names an image that the engine cannot read. With `afresh`, it also tries
  // those that were read before, since a URL may expire.
  void require_readable(bool afresh, const CallOptions& options) const;
  [[nodiscard]] Tokens tokenize(std::string_view text, bool whole, const CallOptions& options) const;

 private:
  struct Part {
    std::string json;
    Key digest;
    bool is_image = false;
  };
  // Some text, and the part that follows it unless it is the last.
  struct Piece {
    std::string_view text;
    const Part* part = nullptr;
  };

  [[nodiscard]] std::vector<Part> parts_of(std::string_view messages) const;
  [[nodiscard]] std::vector<Piece> split(std::string_view text) const;
  [[nodiscard]] std::size_t count(const Part& part, bool afresh, const CallOptions& options) const;

  const LlamaEngine& engine_;
  Key scope_;
  std::map<std::string, Part, std::less<>> parts_;  // by name
  std::string sample_name_;
  bool is_counted_;
};

}  // namespace warmline::workers::llama
