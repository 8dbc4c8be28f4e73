#include "proxy/models/endpoint_slices.hpp"

#include <fmt/format.h>
#include <gmock/gmock.h>

namespace warmline::proxy {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

constexpr std::string_view one_port = R"([{"name":"http","port":8000}])";
constexpr std::string_view two_ports = R"([{"name":"metrics","port":9090},{"name":"http","port":8000}])";

std::string pod(std::string_view address, std::string_view conditions = R"("ready":true)") {
  return fmt::format(R"({{"addresses":["{}"],"conditions":{{{}}}}})", address, conditions);
}

std::string slice(std::string_view pods, std::string_view ports = one_port, std::string_view family = "IPv4") {
  return fmt::format(R"({{"addressType":"{}","endpoints":[{}],"ports":{}}})", family, pods, ports);
}

std::vector<std::string> found(std::string_view slices, const std::string& port = "") {
  const std::string list = fmt::format(R"({{"kind":"EndpointSliceList","items":[{}]}})", slices);
  std::vector<std::string> urls;
  for (const config::Url& url : parse_endpoint_slices(list, {.service = "s", .port = port}).urls)
    urls.push_back(url.authority());
  return urls;
}

TEST(EndpointSlices, APodCountsUnlessItIsUnreadyOrTerminating) {
  const std::string pods =
      fmt::format("{},{},{},{}", pod("10.0.0.1"), pod("10.0.0.2", ""), pod("10.0.0.3", R"("ready":false)"),
                  pod("10.0.0.4", R"("ready":true,"terminating":true)"));
  EXPECT_THAT(found(slice(pods)), ElementsAre("10.0.0.1:8000", "10.0.0.2:8000"));
}

TEST(EndpointSlices, ADualStackPodJoinsOnce) {
  const std::string six = slice(pod("fd00::1"), one_port, "IPv6");
  EXPECT_THAT(found(six + "," + slice(pod("10.0.0.1"))), ElementsAre("10.0.0.1:8000"));
  EXPECT_THAT(found(six), ElementsAre("[fd00::1]:8000"));
}

TEST(EndpointSlices, APortIsChosenByItsNameOrNumberAndNeverGuessed) {
  const std::string both = slice(pod("10.0.0.1"), two_ports);
  for (const char* port : {"http", "8000"}) EXPECT_THAT(found(both, port), ElementsAre("10.0.0.1:8000"));
  for (const char* port : {"", "80", "grpc"}) {
    EXPECT_THAT([&] { return found(both, port); },
                ThrowsMessage<std::runtime_error>(HasSubstr("9090 (metrics), 8000 (http)")));
  }
  EXPECT_THAT(found(slice(pod("10.0.0.1"), "null"), "81"), ElementsAre("10.0.0.1:81"));
}

TEST(EndpointSlices, AServiceWithoutPodsHasNoWorkersButAMissingServiceIsAnError) {
  EXPECT_THAT(found(R"({"addressType":"IPv4","endpoints":null,"ports":null})"), IsEmpty());
  EXPECT_THAT([] { return found(""); }, ThrowsMessage<std::runtime_error>(HasSubstr("no such Service")));
}

}  // namespace
}  // namespace warmline::proxy
