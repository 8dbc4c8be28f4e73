#pragma once

#include <map>
#include <string>

#include "transcript/json/outline.hpp"
#include "transcript/stream/reply.hpp"

namespace warmline {

// Puts together the unstreamed form of a chat completion that was streamed, with every member that its chunks had.
class WholeCompletion {
 public:
  // From an unstreamed reply to the same request, it takes the members that an engine leaves out of a stream. Their
  // values are that reply's own, so they become null or empty.
  explicit WholeCompletion(json::Value form = {});

  void absorb(json::Value chunk);
  [[nodiscard]] std::string str(const Reply& reply) const;
  [[nodiscard]] std::size_t size_bytes() const { return size_bytes_; }

 private:
  using Members = std::map<std::string, std::string, std::less<>>;  // JSON values, by escaped name

  Members response_;
  Members choice_;
  Members message_;
  std::size_t size_bytes_ = 0;
};

}  // namespace warmline
