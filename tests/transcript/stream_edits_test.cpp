#include <random>

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "transcript/json/document.hpp"
#include "transcript/json/text.hpp"
#include "transcript/stream/model_renamer.hpp"
#include "transcript/stream/reply.hpp"
#include "transcript/stream/stop_finder.hpp"

namespace warmline {
namespace {

TEST(StopFinder, CutsATextAtItsFirstStopSequenceHoweverItIsStreamed) {
  for (unsigned seed = 0; seed < 500; ++seed) {
    std::minstd_rand random(seed + 1);
    const auto letters = [&](std::size_t count) {
      std::string text;
      while (count-- > 0) text += std::array{"a", "b", "\n", "é"}.at(random() % 4);
      return text;
    };
    const std::string stop = letters(1 + (random() % 4));
    StopFinder finder(json::Document(fmt::format(R"(["","never",{}])", json::quote(stop))).root());
    std::string sent;
    Reply reply;
    for (int piece = 0; piece < 12 && !finder.has_stopped(); ++piece) {
      const std::string text = letters(random() % 4);
      sent += text;
      const json::Document chunk(fmt::format(
          R"({{"choices":[{{"delta":{{"content":{}}},"finish_reason":{}}}],"timings":{{"predicted_n":{}}}}})",
          json::quote(text), piece == 11 ? R"("length")" : "null", piece));
      reply.absorb(json::Document(finder.take(chunk.root())).root());
      ASSERT_EQ(finder.has_stopped(), sent.find(stop) != std::string::npos) << seed;
    }
    EXPECT_EQ(json::unescape(reply.content), sent.substr(0, sent.find(stop))) << seed;
    EXPECT_EQ(json::unescape(reply.stop_word), finder.has_stopped() ? stop : "") << seed;
    EXPECT_EQ(reply.finish_reason, finder.has_stopped() ? "stop" : "length") << seed;
  }
}

TEST(ModelRenamer, ChangesTheMemberAndNoTextThatLooksLikeIt) {
  ModelRenamer renamer("asked");
  const auto renamed = [&](const std::string& data) {
    const std::string raw = "data: " + data + "\n\n";
    return renamer.event(raw, data).value_or(raw);
  };
  EXPECT_EQ(renamed(R"({"text":"\"model\": \"a.gguf\"","model": "a.gguf"})"),
            R"(data: {"text":"\"model\": \"a.gguf\"","model": "asked"})"
            "\n\n");
  EXPECT_EQ(renamed(R"({"model": "a.gguf","n":2})"), R"(data: {"model": "asked","n":2})"
                                                     "\n\n");
  renamer.restart();
  EXPECT_EQ(renamed(R"({"model":"model"})"), R"(data: {"model":"asked"})"
                                             "\n\n");
  EXPECT_EQ(renamer.whole(json::Document(R"([{"model":"a"}, {"model":"b"}])").root()),
            R"([{"model":"asked"}, {"model":"asked"}])");
  EXPECT_EQ(renamer.whole(json::Document(R"({"model":"asked"})").root()), std::nullopt);
}

}  // namespace
}  // namespace warmline
