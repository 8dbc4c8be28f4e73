#include <fmt/format.h>
#include <gmock/gmock.h>

#include "tests/workers/made_up_gguf.hpp"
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

TEST(HubListing, ADraftIsAHeadIfThereIsOneAndAModelNeverIs) {
  std::vector<std::string> paths{"m-Q8_0.gguf", "m-UD-Q4_K_M.gguf"};
  EXPECT_EQ(choose_draft(paths, "Q8_0"), "m-Q8_0.gguf");
  EXPECT_EQ(choose_draft(paths, "Q2_K"), std::nullopt);
  paths.emplace_back("MTP/m-F16.gguf");
  EXPECT_EQ(choose_draft(paths, ""), "MTP/m-F16.gguf");
  paths.insert(paths.end(), {"eagle3-m-Q4_K_M.gguf", "mtp-m-BF16.gguf", "mtp-m-Q8_0.gguf", "MTP/Q4_K_M.gguf"});
  EXPECT_EQ(choose_draft(paths, ""), "mtp-m-Q8_0.gguf");
  EXPECT_EQ(choose_draft(paths, "Q2_K"), "mtp-m-Q8_0.gguf");
  EXPECT_EQ(choose_draft(paths, "bf16"), "mtp-m-BF16.gguf");
  EXPECT_EQ(choose_draft(paths, "eagle3"), "eagle3-m-Q4_K_M.gguf");
  EXPECT_EQ(choose_draft(paths, "m-Q8_0.gguf"), "m-Q8_0.gguf");
  EXPECT_EQ(choose_model(paths, ""), "m-UD-Q4_K_M.gguf");
  EXPECT_EQ(choose_model({"m-MTP-Q8_0.gguf"}, ""), "m-MTP-Q8_0.gguf");
}

ModelFile described(const MadeUpGguf& file) {
  std::istringstream in(file.bytes());
  return describe_model(read_gguf(in));
}

TEST(ModelFile, ADraftHeadIsKnownByItsHeader) {
  for (const char* architecture : {"eagle3", "dflash", "gemma4-assistant"})
    EXPECT_EQ(described({architecture}).kind, FileKind::draft) << architecture;
  EXPECT_EQ(described({"new", {{"new.target_layers", 2}}}).kind, FileKind::draft);
  MadeUpGguf file{"qwen35", {}, {{"blk.8.nextn.eh_proj.weight", {8}}}};
  EXPECT_EQ(described(file).kind, FileKind::draft);
  EXPECT_EQ(described({"qwen35", {{"split.count", 2}}, file.tensors}).kind, FileKind::chat);
  file.tensors["blk.0.attn_norm.weight"] = {8};
  EXPECT_EQ(described(file).kind, FileKind::chat);
}

TEST(ModelFile, AProjectorsStatedWidthCountsOnlyIfItsTensorsBearItOut) {
  const auto fits = [](std::uint64_t stated, std::uint64_t width) {
    return described({"clip",
                      {{"clip.vision.projection_dim", stated}, {"clip.vision.embedding_length", 8}},
                      {{"mm.0.weight", {8, 32}}, {"v.blk.0.ffn_up.weight", {8, 64}}}})
        .fits(described({"llama", {{"llama.embedding_length", width}}}));
  };
  for (const std::uint64_t stated : {32U, 0U, 768U, 8U}) {
    EXPECT_TRUE(fits(stated, 32)) << stated;
    EXPECT_FALSE(fits(stated, 64)) << stated;
  }
  EXPECT_FALSE(fits(32, 8));
}

TEST(HubListing, NoPathLeavesItsFolder) {
  for (const char* path : {"../a.gguf", "/a.gguf", "b/../../a.gguf", "b//a.gguf"})
    EXPECT_THAT(parse_hub_tree(fmt::format(R"([{{"type":"file","path":"{}"}}])", path)), testing::IsEmpty()) << path;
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
