#include <fmt/format.h>
#include <gmock/gmock.h>

#include "tests/workers/scratch.hpp"
#include "workers/install/hub.hpp"
#include "workers/launch/model_file.hpp"
#include "workers/server.hpp"

namespace warmline::workers {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(HubListing, AQuantizationIsAWholeWord) {
  const std::vector<std::string> paths{"m-BF16.gguf",
                                       "m-UD-Q4_K_M.gguf",
                                       "m-Q4_K_M.gguf",
                                       "mmproj-Q4_K_M.gguf",
                                       "mmproj-BF16.gguf",
                                       "mmproj-f16.gguf",
                                       "F16/m-00002-of-00002.gguf",
                                       "F16/m-00001-of-00002.gguf"};
  EXPECT_EQ(choose_model(paths, ""), "m-Q4_K_M.gguf");
  EXPECT_EQ(choose_model(paths, "ud-q4_k_m"), "m-UD-Q4_K_M.gguf");
  EXPECT_EQ(choose_model(paths, "m-BF16.gguf"), "m-BF16.gguf");
  EXPECT_EQ(choose_model(paths, "F16"), "F16/m-00001-of-00002.gguf");
  EXPECT_EQ(choose_model(paths, "Q4_K"), std::nullopt);
  EXPECT_EQ(choose_projector(paths, "m-BF16.gguf"), "mmproj-f16.gguf");
  EXPECT_EQ(choose_projector({"mmproj-x-2B-f16.gguf", "mmproj-x-7B-f16.gguf"}, "x-7B-Q8_0.gguf"),
            "mmproj-x-7B-f16.gguf");
}

TEST(HubListing, NoPathLeavesItsFolder) {
  for (const char* path : {"../a.gguf", "/a.gguf", "b/../../a.gguf", "b//a.gguf"})
    EXPECT_THAT(parse_hub_tree(fmt::format(R"([{{"type":"file","path":"{}"}}])", path)), testing::IsEmpty()) << path;
}

TEST(ModelFile, OnlyAttentionLayersCountForTheCache) {
  GgufHeader header{{{"general.architecture", "a"}},
                    {{"a.block_count", {8}},
                     {"a.embedding_length", {512}},
                     {"a.attention.head_count", {8}},
                     {"a.attention.head_count_kv", {2}}}};
  EXPECT_EQ(describe_model(header).token_bytes, 8 * 2 * 128 * 2);
  header.numbers["a.full_attention_interval"] = {4};
  EXPECT_EQ(describe_model(header).token_bytes, 2 * 2 * 128 * 2);
  header.numbers["a.attention.head_count_kv"] = {0, 0, 0, 2, 0, 0, 0, 0};
  EXPECT_EQ(describe_model(header).token_bytes, 2 * 128 * 2);
}

TEST(ModelFile, ASplitOneNeedsEveryPart) {
  const Scratch scratch;
  scratch.write("m-00001-of-00002.gguf", "GGUF");
  EXPECT_THAT([&] { return inspect_model(scratch / "m-00001-of-00002.gguf"); },
              ThrowsMessage<std::runtime_error>(HasSubstr("00002-of")));
  scratch.write("m-00002-of-00002.gguf", "GGUF");
  EXPECT_EQ(inspect_model(scratch / "m-00001-of-00002.gguf").bytes, 8U);
  EXPECT_THAT([&] { return inspect_model(scratch / "m-00002-of-00002.gguf"); },
              ThrowsMessage<std::runtime_error>(HasSubstr("name the first")));
}

TEST(Server, ItsWorkersShareAHealthCheckUntilOneOfThemIsDown) {
  Server server;
  int asked = 0;
  const auto check = [&](std::uint64_t worker) {
    return server.recent("/health", worker, std::chrono::hours(1), [&] { return HttpReply{++asked}; }).status;
  };
  EXPECT_THAT((std::vector{check(1), check(2), check(3), check(1), check(2)}), testing::ElementsAre(1, 1, 1, 2, 2));
  server.doubt();
  EXPECT_EQ(check(3), 3);
}

}  // namespace
}  // namespace warmline::workers
