#include "transcript/keys/tool_defaults.hpp"

#include <algorithm>
#include <utility>

#include "transcript/json/digest.hpp"

namespace warmline {

bool ToolDefaults::imply(Key tool, Key argument) {
  read();
  return std::ranges::binary_search(known_, argument += tool);
}

void ToolDefaults::read() {
  const json::Value tools = std::exchange(tools_, {});
  if (!tools) return;
  for (const json::Value tool : tools) {
    const json::Value function = tool["function"];
    const Key name = (*hasher_)(function["name"].escaped());
    for (const json::Value property : function["parameters"]["properties"]) {
      const json::Value preset = property["default"];
      if (preset.kind() == json::Kind::missing) continue;
      known_.push_back(json::member_digest(*hasher_, property.name(), preset) += name);
    }
  }
  std::ranges::sort(known_);
}

}  // namespace warmline
