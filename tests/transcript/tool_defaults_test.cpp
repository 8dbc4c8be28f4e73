#include "transcript/keys/tool_defaults.hpp"

#include <gtest/gtest.h>

#include "transcript/json/digest.hpp"

namespace warmline {
namespace {

// The nodes stand in for an outline whose memory is used again.
TEST(ToolDefaults, NeverLooksAtTheToolsAgainOnceItHasReadThem) {
  const Hasher hasher("secret");
  const json::Outline arguments(R"({"n":1})");
  const Key argument = json::member_digest(hasher, arguments.root().first());
  std::vector<json::Node> nodes(8, {.raw = "null", .kind = json::Kind::null});
  ToolDefaults defaults(json::Value(nodes.data()), hasher);
  defaults.read();
  nodes = {{.extent = 8, .kind = json::Kind::array},
           {.extent = 7, .kind = json::Kind::object},
           {.name = "function", .extent = 6, .kind = json::Kind::object},
           {.name = "name", .escaped = "f", .kind = json::Kind::string},
           {.name = "parameters", .extent = 4, .kind = json::Kind::object},
           {.name = "properties", .extent = 3, .kind = json::Kind::object},
           {.name = "n", .extent = 2, .kind = json::Kind::object},
           {.raw = "1", .name = "default", .kind = json::Kind::number}};
  EXPECT_TRUE(ToolDefaults(json::Value(nodes.data()), hasher).imply(hasher("f"), argument));
  EXPECT_FALSE(defaults.imply(hasher("f"), argument));
}

}  // namespace
}  // namespace warmline
