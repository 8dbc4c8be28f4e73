#include <gtest/gtest.h>

#include "base/error.hpp"
#include "base/http/parser.hpp"
#include "workers/host/protocol.hpp"

namespace warmline::workers::host {
namespace {

constexpr FrontKeys keys{{1, 2}, {3, 4}, {5, 6}};

http::Head head_with(const http::Fields& fields, const std::string& target = "/") {
  const std::unique_ptr<http::Parser> parser = http::Parser::for_request(4096);
  std::string body;
  parser->feed("POST " + target + " HTTP/1.1\r\n" + fields.lines() + "\r\n", body);
  return parser->head;
}

TEST(HostProtocol, AHostReadsWhatAFrontSendsWithATurn) {
  const http::Fields sent = FrontHeaders{"id", "tenant", "group", true, config::Priority::low, keys}.write();
  const http::Head head = head_with(sent);
  EXPECT_EQ(FrontHeaders::read(head).value().write().lines(), sent.lines());
  EXPECT_EQ(head.fields.size(), 6U);
  EXPECT_FALSE(FrontHeaders::read(head_with({})));
}

TEST(HostProtocol, AFrontReadsWhatAHostTellsOfATurn) {
  http::Fields sent;
  TurnHeaders{"host", "engine", router::Source::prefix, router::Miss{router::Reason::evicted, 3}, "paged", 10,
              5,      "code"}
      .write(sent);
  const http::Head head = head_with(sent);
  http::Fields again;
  TurnHeaders::read(head).write(again);
  EXPECT_EQ(again.lines(), sent.lines());
  EXPECT_EQ(head.fields.size(), 9U);
}

TEST(HostProtocol, AStepSurvivesAwkwardNames) {
  const Step sent{Verb::write, keys, true, "a&b", 7, 8, "x=y z", 9, "org/m?"};
  const Step read = Step::read("write", head_with(sent.headers(), sent.target()));
  EXPECT_EQ(std::tie(read.verb, read.head_only, read.upload, read.offset, read.tenant, read.age_s, read.model_name),
            std::tie(sent.verb, sent.head_only, sent.upload, sent.offset, sent.tenant, sent.age_s, sent.model_name));
  EXPECT_EQ(read.size, sent.size);
  EXPECT_EQ(read.keys.hex(), keys.hex());
  EXPECT_THROW(Step::read("steal", {}), Error);
  EXPECT_THROW(Step::read("read", head_with({}, "/?offset=-1")), Error);
}

TEST(HostProtocol, AnswersSurviveTheirText) {
  const std::string status =
      HostStatus{"h", "p", "v", true, true, true, {{"m", {"alias"}, {OtherNames::refused, {"n"}}, 1, 2, 3, "chat"}}}
          .encode();
  EXPECT_EQ(HostStatus::decode(status).encode(), status);
  const std::string listing = Listing{{{keys, "tenant"}}, true}.encode();
  EXPECT_EQ(Listing::decode(listing).encode(), listing);
  const std::string receipt = Receipt{Receipt::State::wanted, "file", {{1, 2}}}.encode();
  EXPECT_EQ(Receipt::decode(receipt).encode(), receipt);
}

TEST(HostProtocol, OnlyWhatAHostLacksIsCarriedInPiecesOfABoundedSize) {
  constexpr std::uint64_t mib = 1 << 20;
  std::vector<std::pair<std::uint64_t, std::uint64_t>> pieces;
  for (const Extent& piece : Receipt{.held = {{0, 10}, {20, mib - 20}}}.pieces(4 * mib))
    pieces.emplace_back(piece.offset, piece.size);
  EXPECT_EQ(pieces, (decltype(pieces){{10, 10}, {mib, 2 * mib}, {3 * mib, mib}}));
}

}  // namespace
}  // namespace warmline::workers::host
