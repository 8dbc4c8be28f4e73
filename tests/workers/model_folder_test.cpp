#include "workers/launch/model_folder.hpp"

#include <fmt/ranges.h>
#include <gmock/gmock.h>
#include <sys/stat.h>

#include "config/load.hpp"
#include "tests/workers/made_up_gguf.hpp"
#include "tests/workers/scratch.hpp"

namespace warmline::workers {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAre;

class ModelFolder : public testing::Test {
 protected:
  void models(std::initializer_list<std::string> names, std::uint64_t width = 32) const {
    for (const std::string& name : names) scratch.write(name + ".gguf", gguf_model(width));
  }
  void projector(const std::string& name, std::uint64_t width = 32) const {
    scratch.write(name + ".gguf", gguf_projector(width));
  }
  void link(const std::string& name, const std::string& target) const {
    fs::create_directories((scratch / name).parent_path());
    fs::create_symlink(scratch / target, scratch / name);
  }

  [[nodiscard]] config::Config listed(const std::string& entries) const {
    config::Config config = config::parse("models: [" + entries + "]", scratch / "warmline.yaml");
    list_folders(config);
    config::finish(config);
    return config;
  }

  // Each as "NAME", with " = ALIAS" and " + PROJECTOR".
  [[nodiscard]] std::vector<std::string> served(const std::string& entries = "{folder: m}") const {
    std::vector<std::string> lines;
    for (const config::Model& model : listed(entries).models) {
      std::string line = model.name;
      for (const std::string& alias : model.aliases) line += " = " + alias;
      if (const fs::path& file = model.launch.value().projector; !file.empty()) line += " + " + file.stem().string();
      lines.push_back(line);
    }
    return lines;
  }

  Scratch scratch;
};

TEST_F(ModelFolder, EachRepositoryOfLmStudioKeepsItsOwnProjector) {
  models({"m/a/Tern/Tern-Q4_K_M", "m/a/Tern/Tern-Q8_0", "m/a/Wren/Wren-Q8_0", "m/b/Tune/Tune.i1-Q4_0"});
  projector("m/a/Tern/mmproj-model-f16");
  projector("m/b/Tune/mmproj-Tern-f16");
  EXPECT_THAT(served(), ElementsAre("Tern-Q4_K_M + mmproj-model-f16", "Tern-Q8_0 + mmproj-model-f16", "Wren-Q8_0",
                                    "Tune.i1-Q4_0 + mmproj-Tern-f16"));
}

TEST_F(ModelFolder, AProjectorThatIsNamedAfterOneModelGoesToNoOther) {
  models({"m/large/Tern-Q4_K_M", "m/Wren-Q8_0"});
  projector("m/mmproj-Tern-F16");
  EXPECT_THAT(served(), ElementsAre("Wren-Q8_0", "Tern-Q4_K_M + mmproj-Tern-F16"));
}

TEST_F(ModelFolder, AProjectorGoesOnlyToAModelOfItsWidth) {
  models({"m/Tern-Q8_0"});
  projector("m/mmproj-Tern-F16", 64);
  EXPECT_THAT(served(), ElementsAre("Tern-Q8_0"));
  models({"m/Wren-Q8_0"}, 64);
  EXPECT_THAT(served(), ElementsAre("Tern-Q8_0", "Wren-Q8_0 + mmproj-Tern-F16"));
  models({"m/Lark-Q8_0"}, 64);
  EXPECT_THAT(served(), ElementsAre("Lark-Q8_0", "Tern-Q8_0", "Wren-Q8_0"));
}

TEST_F(ModelFolder, AProjectorServesTheQuantizationsBelowItButNoOtherRepository) {
  models({"m/Tern/UD-Q4_K_XL/Tern-UD-Q4_K_XL", "m/Tern/Tern-Q8_0/Tern-Q8_0"});
  projector("m/Tern/mmproj-F16");
  models({"m/other/maker/Wren-Q8_0"});
  projector("m/other/mmproj-F32");
  EXPECT_THAT(served(), ElementsAre("Tern-Q8_0 + mmproj-F16", "Tern-UD-Q4_K_XL + mmproj-F16", "Wren-Q8_0"));
}

TEST_F(ModelFolder, TheFlatCacheOfLlamaCppIsPairedByRepository) {
  models({"m/o_Tern-GGUF_Tern-Q8_0", "m/o_Wren-GGUF_Wren-Q8_0"});
  projector("m/o_Tern-GGUF_mmproj-F16");
  EXPECT_THAT(served(), ElementsAre("o_Tern-GGUF_Tern-Q8_0 + o_Tern-GGUF_mmproj-F16", "o_Wren-GGUF_Wren-Q8_0"));
}

TEST_F(ModelFolder, RevisionsInTheHubsCacheKeepTheNameAndShareTheProjector) {
  const std::string old = "models--o--T/snapshots/1/T";
  const std::string current = "models--o--T/snapshots/2/T";
  scratch.write("m/models--o--T/blobs/0a", gguf_model());
  scratch.write("m/models--o--T/refs/main", "2");
  link("m/" + old + ".gguf", "m/models--o--T/blobs/0a");
  projector("m/models--o--T/snapshots/2/mmproj");
  EXPECT_THAT(served(), ElementsAre("T + mmproj"));
  link("m/" + current + ".gguf", "m/models--o--T/blobs/0a");
  EXPECT_THAT(served(), ElementsAre(fmt::format("T = {} = {} + mmproj", current, old)));
  fs::remove(scratch / ("m/" + current + ".gguf"));
  models({"m/" + current});
  EXPECT_THAT(served(), ElementsAre(old + " + mmproj", current + " = T + mmproj"));
}

TEST_F(ModelFolder, NamesakesGetTheirSubfoldersInFrontUnlessTheyAreOneFile) {
  models({"m/a/T", "m/b/T", "m/T", "m/a/W"});
  fs::create_hard_link(scratch / "m/a/W.gguf", scratch / "m/b/W.gguf");
  link("m/default.gguf", "m/T.gguf");
  link("m/loop", "m");
  EXPECT_THAT(served(), UnorderedElementsAre("T", "a/T", "b/T", "W = a/W = b/W", "default"));
}

TEST_F(ModelFolder, WhatCannotBeServedIsLeftOut) {
  const std::string whole = gguf_model();
  models({"m/T", "m/aria", "m/half-00001-of-00002", "m/cut-00001-of-00002", "m/mtp-T", "m/line\nbreak"});
  scratch.write("m/aria.gguf.aria2", "");
  scratch.write("m/cut-00002-of-00002.gguf", whole.substr(0, whole.size() - 1));
  scratch.write("m/short.gguf", whole.substr(0, whole.size() - 1));
  scratch.write("m/shorter.gguf", whole.substr(0, 30));
  scratch.write("m/mmproj-T.gguf", gguf_projector().substr(0, 400));
  scratch.write("m/downloading_W.gguf.part", whole);
  scratch.write("m/T-helper.gguf", gguf_draft_head());
  link("m/gone.gguf", "nowhere");
  ASSERT_EQ(::mkfifo((scratch / "m/pipe.gguf").c_str(), 0600), 0);
  EXPECT_THAT(served(), ElementsAre("T"));
}

TEST_F(ModelFolder, EachModelHasItsEntrysSettingsAndASecondListingChangesNothing) {
  models({"m/T", "m/W", "m/big/L"});
  projector("m/mmproj-T");
  config::Config config = listed(
      "{folder: m, fallback: W, presets: {':brief': {default: {max_tokens: 9}}}, launch: {slots: 3, projector: none}},"
      "{folder: m/big, launch: {slots: 1}}");
  list_folders(config);
  std::vector<std::string> lines;
  for (const config::Model& model : config.models) {
    const config::Launch& launch = model.launch.value();
    lines.push_back(fmt::format("{} {} {} {} {}", model.name, launch.slots.value(), launch.projector.string(),
                                model.answers_to(model.name + ":brief"), model.fallback));
  }
  EXPECT_THAT(lines, ElementsAre("T 3 none true W", "W 3 none true ", "L 1  false "));
}

TEST_F(ModelFolder, AModelThatTheConfigNamesWinsByItsNameOrItsFile) {
  models({"m/T", "m/W", "m/L", "m/free", "elsewhere"});
  link("link.gguf", "m/W.gguf");
  EXPECT_THAT(served("{folder: m}, {name: T, launch: {model: elsewhere.gguf}},"
                     "{name: mine, aliases: [L], launch: {model: link.gguf}}"),
              ElementsAre("free", "T", "mine = L"));
}

TEST_F(ModelFolder, ALaterFoldersNamesakeKeepsItsLongNameWhileTheEarlierFolderIsAway) {
  models({"m/T", "a/models/T", "b/models/T"});
  link("b/models/sub/W.gguf", "a/models/W.gguf");
  models({"a/models/W"});
  EXPECT_THAT(served("{folder: m}, {folder: a/models}, {folder: b/models/}"),
              ElementsAre("T", "models/T", "W", "b/models/T"));
  EXPECT_THAT(served("{folder: away}, {folder: a/models}"), ElementsAre("T = models/T", "W = models/W"));
}

TEST_F(ModelFolder, OnlyAConfigWithNoModelAtAllIsRefused) {
  scratch.write("empty/notes.txt", "");
  EXPECT_THAT([&] { return served("{folder: away}, {folder: empty}"); },
              testing::ThrowsMessage<config::ConfigError>(
                  testing::AllOf(HasSubstr("away: No such file"), HasSubstr("empty has no GGUF model"))));
  EXPECT_THAT(served("{folder: away}, {name: own, launch: {model: a.gguf}}"), ElementsAre("own"));
}

}  // namespace
}  // namespace warmline::workers
