#include "workers/install/hub.hpp"

#include <cstdlib>

#include <gmock/gmock.h>

#include "config/load.hpp"
#include "tests/workers/canned_server.hpp"
#include "tests/workers/made_up_gguf.hpp"
#include "tests/workers/scratch.hpp"
#include "workers/calls/retrier.hpp"

namespace warmline::workers {
namespace {

using config::HubModel;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(HubName, IsReadAsPeopleWriteAndPasteIt) {
  const std::vector<std::pair<std::string, HubModel>> names{
      {"hf:o/r", {"o/r"}},
      {"hf:o/r:Q8_0/a.gguf", {"o/r", "Q8_0/a.gguf"}},
      {"hf://o/r@v1.0:Q8_0", {"o/r", "Q8_0", "v1.0"}},
      {"hf://models/o/r@main/big/a b.gguf", {"o/r", "", "", "big/a b.gguf"}},
      {"hf://o/r@refs/pr/3/a.gguf", {"o/r", "", "refs/pr/3", "a.gguf"}},
      {"hf://o/r@try%2Fnew/big/", {"o/r", "", "try/new", "big"}},
      {"hf.co/o/r:latest", {"o/r"}},
      {"https://huggingface.co/o/r/#files", {"o/r"}},
      {"https://huggingface.co/o/r?show_file_info=big%2Fa.gguf", {"o/r", "", "", "big/a.gguf"}},
      {"https://huggingface.co/o/r/tree/v2/big", {"o/r", "", "v2", "big"}},
      {"https://hf.co/o/r/resolve/main/a%2Bb.gguf?download=true", {"o/r", "", "", "a+b.gguf"}}};
  for (const auto& [text, expected] : names) EXPECT_EQ(config::hub_model(text), expected) << text;
  for (const char* file : {"a.gguf", "huggingface.co/o/r/a.gguf", "https://huggingface.co.example/o/r"})
    EXPECT_EQ(config::hub_model(file), std::nullopt) << file;
}

TEST(HubName, ThatIsNoModelOrLeavesTheCacheIsRefused) {
  for (const char* text : {"hf://r", "hf://o/r@", "hf://o/r@..%2F..", "hf://o/r/../a.gguf", "hf://o/r//a.gguf",
                           "hf://datasets/o/r", "https://huggingface.co/o/r/discussions/1"})
    EXPECT_THROW(static_cast<void>(config::hub_model(text)), config::ConfigError) << text;
}

// The waits until it gives up.
std::vector<double> waits_after(const Downloaded& failed, bool may_pass) {
  std::vector<double> waits;
  Outage outage{1, {}, may_pass};
  for (; const auto delay = download_retry_delay(failed, outage); ++outage.failures) {
    waits.push_back(delay->count());
    outage.length += *delay;
  }
  return waits;
}

TEST(DownloadRetry, WaitsOutMinutesOnlyForASourceThatIsKnownToWork) {
  const Downloaded broken{.end = Downloaded::End::broke_off};
  EXPECT_THAT(waits_after(broken, false), testing::ElementsAre(0.25, 0.5));
  std::vector<double> expected{0.25, 0.5, 1, 2, 4, 8};
  expected.insert(expected.end(), 19, 15);
  EXPECT_EQ(waits_after(broken, true), expected);
  EXPECT_THAT(waits_after({.end = Downloaded::End::refused}, true), testing::IsEmpty());
}

TEST(DownloadRetry, WaitsAsLongAsTheServerAsksOrNotAtAll) {
  const auto asked = [](double seconds) {
    return waits_after({.end = Downloaded::End::broke_off, .retry_after = Seconds(seconds)}, false);
  };
  EXPECT_THAT(asked(301), testing::ElementsAre(301, 301));
  EXPECT_THAT(asked(3600), testing::IsEmpty());
}

TEST(DownloadRetry, ReadsTheWaitFromEitherHeader) {
  const auto asked = [](const std::string& header) {
    const CannedServer server("HTTP/1.1 429 Slow\r\n" + header + "\r\nContent-Length: 0\r\n\r\n");
    std::ostringstream body;
    return download(server.url(), {}, body).retry_after.count();
  };
  EXPECT_EQ(asked("Retry-After: 7"), 7);
  EXPECT_GT(asked("Retry-After: Fri, 01 Jan 2100 00:00:00 GMT"), 0);
  EXPECT_EQ(asked("Retry-After: soon"), 0);
  EXPECT_EQ(asked(R"(ratelimit: "api";r=0;t=55)"), 56);
  EXPECT_EQ(asked(R"(RateLimit: "api";r=10;t=55)"), 0);
}

TEST(DownloadRetry, AWaitEndsWhenTheDownloadIsStopped) {
  const CannedServer server("HTTP/1.1 503 Down\r\nRetry-After: 600\r\nContent-Length: 0\r\n\r\n");
  const Scratch scratch;
  scratch.write("a.incomplete", "1234");
  bool is_waiting = false;
  const FileOptions options{.report = [&](const std::string& line) { is_waiting = line.find("in 600 s") != line.npos; },
                            .goes_on = [&](std::uint64_t) { return !is_waiting; },
                            .range_bytes = 4};
  EXPECT_EQ(download_file({"a", server.url(), "", 100}, options, scratch / "a").end, Downloaded::End::cancelled);
  EXPECT_THAT(server.last_request(), HasSubstr("Range: bytes=4-7\r\n"));
}

TEST(DownloadRange, ThatStartsElsewhereIsNotAppended) {
  for (const std::string head : {"200 OK", "206 Part\r\nContent-Range: bytes 0-1/9"}) {
    const CannedServer server("HTTP/1.1 " + head + "\r\nContent-Length: 2\r\n\r\nab");
    std::ostringstream body;
    EXPECT_EQ(download(server.url(), {.max_bytes = 5, .offset = 4, .length = 2}, body).end,
              Downloaded::End::cannot_resume);
    EXPECT_EQ(body.str(), "");
  }
}

class HubCache : public testing::Test {
 protected:
  void SetUp() override {
    ::setenv("HF_HUB_CACHE", (scratch / "").c_str(), 1);
    ::setenv("HF_HUB_OFFLINE", "1", 1);
  }
  void TearDown() override {
    ::unsetenv("HF_HUB_CACHE");
    ::unsetenv("HF_HUB_OFFLINE");
  }

  std::filesystem::path cache(const std::string& ref, char commit, const std::string& name, const std::string& bytes) {
    const std::string file = "models--o--r/snapshots/" + std::string(40, commit) + "/" + name;
    scratch.write("models--o--r/refs/" + ref, std::string(40, commit));
    scratch.write(file, bytes);
    return scratch / file;
  }

  Scratch scratch;
};

TEST_F(HubCache, ARevisionGetsNoOtherRevisionsFile) {
  const auto tagged = cache("v1", '1', "a-Q8_0.gguf", gguf_model());
  EXPECT_EQ(cached_model({"o/r", "", "v1"}).value().model, tagged);
  EXPECT_EQ(cached_model({"o/r", "", std::string(40, '1')}).value().model, tagged);
  EXPECT_NO_THROW(check_available({"o/r", "", "v1"}));
  EXPECT_FALSE(cached_model({"o/r", "", "v2"}));
  EXPECT_THAT([] { check_available({"o/r"}); }, ThrowsMessage<std::runtime_error>(HasSubstr("HF_HUB_OFFLINE")));
}

TEST_F(HubCache, AHeadIsTheDraftAndNeverTheModel) {
  const auto head = cache("main", '1', "a-assistant-Q4_K_M.gguf", gguf_draft_head());
  EXPECT_FALSE(cached_model({"o/r"}));
  const auto model = cache("main", '1', "a-Q8_0.gguf", gguf_model());
  cache("main", '1', "mmproj-F16.gguf", gguf_projector(64));
  EXPECT_EQ(cached_model({"o/r"}).value().model, model);
  EXPECT_EQ(cached_model({"o/r"}).value().projector, "");
  EXPECT_EQ(cached_draft({"o/r"}), head);
  EXPECT_EQ(fetch_draft({"o/r"}, [](double) { return true; }), head);
}

}  // namespace
}  // namespace warmline::workers
