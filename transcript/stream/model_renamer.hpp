#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "transcript/json/outline.hpp"

namespace warmline {

// Puts one name in place of the worker's own in the `model` member of its replies.
class ModelRenamer {
 public:
  explicit ModelRenamer(std::string_view name);

  // A reply, or a list of replies, with that name. Nothing if it needs no change.
  [[nodiscard]] std::optional<std::string> whole(json::Value response) const;
  // The same for an event of a stream, as it was framed. Only the first event with a name is parsed.
  [[nodiscard]] std::optional<std::string> event(std::string_view raw, std::string_view data);
  // Another worker's stream begins.
  void restart() { theirs_.clear(); }

 private:
  std::string quoted_;
  std::string theirs_;  // the member as the stream has it, from its name's first quote on
  std::size_t value_size_ = 0;
};

}  // namespace warmline
