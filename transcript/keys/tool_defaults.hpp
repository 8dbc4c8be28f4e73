#pragma once

#include <vector>

#include "transcript/json/outline.hpp"
#include "transcript/keys/key.hpp"

namespace warmline {

// The arguments that the schemas of a request's tools imply. The tools are read once, and only if there is a call.
class ToolDefaults {
 public:
  ToolDefaults(json::Value tools, const Hasher& hasher) : tools_(tools), hasher_(&hasher) {}

  // Takes the hash of the tool's name, and the argument's json::member_digest.
  bool imply(Key tool, Key argument);
  // From here on the tools need not live.
  void read();

 private:
  json::Value tools_;
  const Hasher* hasher_;
  std::vector<Key> known_;  // sorted
};

}  // namespace warmline
