#include <gtest/gtest.h>

#include "config/load.hpp"
#include "tests/workers/canned_server.hpp"
#include "workers/llama/client.hpp"

namespace warmline::workers::llama {
namespace {

Moved restore_with_reply(const std::string& body) {
  const CannedServer server("HTTP/1.1 200 OK\r\nContent-Length: " + std::to_string(body.size()) + "\r\n\r\n" + body);
  return Client(HttpClient(Peer(config::parse_url(server.url())), std::chrono::seconds(5))).restore(0, "file", 7, {});
}

TEST(Client, TimeThatARestoreDidNotTakeByTheEnginesClockWasAWait) {
  EXPECT_GT(restore_with_reply(R"({"n_restored":7,"timings":{"restore_ms":0}})").waited_s, 0);
  EXPECT_EQ(restore_with_reply(R"({"n_restored":7,"timings":{"restore_ms":1e9}})").waited_s, 0);
  EXPECT_EQ(restore_with_reply(R"({"n_restored":7})").waited_s, 0);
}

TEST(Client, ASlotThatTheEnginePickedMustHoldThisVeryReply) {
  const auto text_for = [](const char* words) {
    const std::string slots = R"([{"id":0,"next_token":[{"n_decoded":2}],"prompt":"Well?","generated":"Yes."}])";
    const CannedServer server("HTTP/1.1 200 OK\r\nContent-Length: " + std::to_string(slots.size()) + "\r\n\r\n" +
                              slots);
    Reply reply{.content = words};
    reply.usage.completion = 2;
    return Client(HttpClient(Peer(config::parse_url(server.url())), std::chrono::seconds(5)))
        .generated({SlotRef::any}, "Well?", reply, {});
  };
  EXPECT_EQ(text_for("Yes."), "Yes.");
  EXPECT_EQ(text_for("No."), std::nullopt);
}

}  // namespace
}  // namespace warmline::workers::llama
