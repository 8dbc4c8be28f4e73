#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "router/history/record.hpp"
#include "transcript/json/outline.hpp"

namespace warmline::proxy {

// The members of a Responses request that shape its prompt beside the history, such as its tools. A request to compact
// often comes without them, and would then miss the cache. So each turn leaves them in the index.
class PromptSettings {
 public:
  // `earlier` are the items of the chain that ends in the response `previous`. All must outlive this.
  PromptSettings(router::Records& records, const Hasher& hasher, json::Value request,
                 std::span<const json::Value> earlier, json::Value previous)
      : records_(records), hasher_(hasher), request_(request), earlier_(earlier), previous_(previous) {}

  void remember();
  // The request with what it lacks of its conversation's latest settings. Nothing if it lacks none, or none are known.
  [[nodiscard]] std::optional<std::string> completed_request();

 private:
  [[nodiscard]] std::vector<Key> question_keys(json::Value instructions) const;
  [[nodiscard]] std::string recall(json::Value instructions);

  router::Records& records_;
  const Hasher& hasher_;
  json::Value request_;
  std::span<const json::Value> earlier_;
  json::Value previous_;
};

}  // namespace warmline::proxy
