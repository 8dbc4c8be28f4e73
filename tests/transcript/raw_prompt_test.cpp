#include "transcript/raw_prompt.hpp"

#include <gtest/gtest.h>

#include "transcript/json/document.hpp"

namespace warmline {
namespace {

TEST(RawPrompt, IsOneOnlyWhereTheEngineGivesOneResult) {
  const auto sole = [](const std::string& field) {
    return std::string(sole_prompt(json::Document(R"({"prompt":)" + field + "}")["prompt"]).raw());
  };
  EXPECT_EQ(sole(R"("a")"), R"("a")");
  EXPECT_EQ(sole(R"(["a"])"), R"("a")");
  EXPECT_EQ(sole("[[1,2]]"), "[1,2]");
  EXPECT_EQ(sole(R"([1,"a"])"), R"([1,"a"])");
  // A negative id would pass for an image.
  for (const char* other : {R"(["a","b"])", "[[1],[2]]", "[]", "[-1]", "[4294967296]", R"({"prompt_string":"a"})"})
    EXPECT_EQ(sole(other), "") << other;
}

TEST(RawPrompt, ASketchHasNoTokenThatCouldBePrefilled) {
  const Tokens sketch = sketch_of(std::string("\xff\xff\xff\xff\0\0\0\0 and more", 17), 4);
  EXPECT_EQ(sketch.size(), 4U);
  EXPECT_TRUE(std::ranges::all_of(sketch, [](Token token) { return token < 0; }));
}

}  // namespace
}  // namespace warmline
