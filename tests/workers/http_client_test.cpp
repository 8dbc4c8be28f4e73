#include "workers/calls/http_client.hpp"

#include <cstdlib>
#include <optional>

#include <gmock/gmock.h>

#include "config/load.hpp"
#include "tests/workers/canned_server.hpp"
#include "tests/workers/scratch.hpp"
#include "workers/launch/reserved_port.hpp"

namespace warmline::workers {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::Not;

std::optional<Fault> failure_of(const HttpClient& client, const CallOptions& options = {}) {
  try {
    client.get("/", options);
  } catch (const Error& error) {
    return error.fault();
  }
  return std::nullopt;
}

TEST(HttpClient, SendsALargeBodyWithItsKeyAndWithoutExpect) {
  const CannedServer server("HTTP/1.1 418 Teapot\r\nContent-Length: 3\r\n\r\ntea");
  const std::string body(std::size_t{2} << 20, 'x');
  const auto reply = HttpClient(Peer(config::parse_url(server.url() + "/base"), "k"), 5s).post("/p?q=1", body, {});
  EXPECT_EQ(reply.status, 418);
  EXPECT_EQ(reply.body, "tea");
  const auto request = server.last_request();
  const auto head = request.substr(0, request.size() - body.size());
  EXPECT_THAT(head, testing::StartsWith("POST /base/p?q=1 "));
  EXPECT_THAT(head, HasSubstr("Authorization: Bearer k\r\n"));
  EXPECT_THAT(head, Not(HasSubstr("Expect")));
  EXPECT_TRUE(request.ends_with(body));
}

TEST(HttpClient, ReusesItsConnectionAndCarriesNothingOver) {
  const CannedServer server(CannedServer::ok);
  const HttpClient client(Peer(config::parse_url(server.url())), 5s);
  client.post("/", {}, {});
  EXPECT_THAT(server.last_request(), HasSubstr("Content-Length: 0"));
  client.request("DELETE", "/", "{}", {});
  client.get("/", {});
  EXPECT_THAT(server.last_request(), testing::StartsWith("GET / "));
  EXPECT_THAT(server.last_request(), Not(testing::ContainsRegex("Content-Length|Authorization")));
  EXPECT_EQ(server.accepted(), 1);
}

TEST(HttpClient, IgnoresProxyVariables) {
  const CannedServer server(CannedServer::ok);
  const CannedServer proxy(CannedServer::ok);
  ::setenv("http_proxy", proxy.url().c_str(), 1);
  ::setenv("no_proxy", "none.invalid", 1);
  EXPECT_EQ(failure_of(HttpClient(Peer(config::parse_url(server.url())), 5s)), std::nullopt);
  ::unsetenv("http_proxy");
  ::unsetenv("no_proxy");
  EXPECT_EQ(proxy.accepted(), 0);
}

TEST(HttpClient, CancellingClosesTheConnection) {
  const CannedServer silent("");
  const HttpClient client(Peer(config::parse_url(silent.url())), 5s);
  EXPECT_EQ(failure_of(client, {20s, [&] { return !silent.last_request().empty(); }}), Fault::cancelled);
  EXPECT_TRUE(eventually([&] { return silent.closed() == 1; }));
}

TEST(HttpClient, TellsASilentWorkerFromAnAbsentOne) {
  const CannedServer silent("");
  EXPECT_EQ(failure_of(HttpClient(Peer(config::parse_url(silent.url())), 5s), {300ms, {}}), Fault::silent);
  const ReservedPort unused;
  EXPECT_EQ(failure_of(HttpClient(Peer(config::parse_url("http://127.0.0.1:" + std::to_string(unused.number()))), 1s)),
            Fault::unreachable);
}

TEST(HttpClient, RefusesOversizedReplies) {
  const CannedServer huge("HTTP/1.1 200 OK\r\nContent-Length: 600000000\r\n\r\n");
  EXPECT_EQ(failure_of(HttpClient(Peer(config::parse_url(huge.url())), 5s)), Fault::died);
}

TEST(HttpClient, CallsToASilentWorkerHoldNoThreadAndEndWhenItIsFoundDown) {
  const CannedServer silent("");
  std::atomic<std::uint64_t> outages = 0;
  const HttpClient client(Peer(config::parse_url(silent.url())), 20s, &outages);
  Pool pool(1);
  for (int call = 0; call < 3; ++call) pool.post([&] { EXPECT_EQ(failure_of(client, {1h}), Fault::silent); });
  std::atomic<bool> has_run = false;
  pool.post([&] { has_run = true; });
  EXPECT_TRUE(eventually([&] { return has_run.load(); }));
  EXPECT_TRUE(eventually([&] { return ++outages > 0 && silent.closed() == 3; }));
}

}  // namespace
}  // namespace warmline::workers
