#include "workers/launch/engine_log.hpp"

#include <fstream>

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "tests/workers/scratch.hpp"

namespace warmline::workers {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class Following : public testing::Test {
 protected:
  void write(std::string_view text) const { std::ofstream(file, std::ios::app) << text; }
  std::deque<std::string> poll(std::size_t max_bytes = 1 << 20) {
    LogLines read = follow_log(file, position, max_bytes);
    position = parse_log_cursor(log_cursor({read.end})).value().front();
    return std::move(read.lines);
  }

  Scratch scratch;
  std::filesystem::path file = scratch / "m-0.log";
  LogPosition position;
};

TEST_F(Following, EachLineComesOnceThroughRotationsAndRestarts) {
  EXPECT_THAT(poll(), IsEmpty());
  std::vector<std::string> written;
  std::vector<std::string> seen;
  for (int run = 0; run < 40; ++run) {
    EngineLog log(file, 200);
    for (int i = 0; i < run % 9; ++i) log.append(written.emplace_back(fmt::format("line {} of run {}", i, run)) + "\n");
    std::ranges::copy(poll(), std::back_inserter(seen));
  }
  EXPECT_EQ(seen, written);
}

TEST_F(Following, ALineIsGivenOnlyOnceItIsWhole) {
  write("one\ntwo\nthr");
  const LogLines last = read_log(file, 1);
  EXPECT_THAT(last.lines, ElementsAre("two"));
  position = last.end;
  EXPECT_THAT(poll(), IsEmpty());
  write("ee\n");
  EXPECT_THAT(poll(), ElementsAre("three"));
}

TEST_F(Following, ALogThatWasEmptiedIsReadFromItsStartThoughItHasGrownAgain) {
  write("old\n");
  poll();
  erase_logs(file.parent_path(), std::nullopt);
  write("new\nnewer\n");
  EXPECT_THAT(poll(), ElementsAre("new", "newer"));
}

TEST_F(Following, ABacklogComesInPartsAndNothingBeforeItIsReadAgain) {
  write("first\n");
  poll();
  for (int i = 0; i < 500; ++i) write(std::string(99, 'x') + "\n");
  std::filesystem::rename(file, file.string() + ".1");
  write("last\n");
  EXPECT_EQ(poll(20'050).size(), 200U);
  EXPECT_EQ(poll(20'050).size(), 200U);
  EXPECT_EQ(poll(20'050).size(), 101U);
  EXPECT_THAT(poll(), IsEmpty());
}

TEST_F(Following, NoPositionLeadsIntoAPromptThatAnOldLogQuotes) {
  const std::string opening = "id 0 | task 2 | old: ... my\n";
  write(opening + "secret\nid 0 | task 2 |   114   101\nroutine\n");
  position = read_log(file, 0).end;
  position.offset = opening.size();
  EXPECT_THAT(poll(), ElementsAre("routine"));
}

TEST(LogCursor, AnythingElseIsRefused) {
  for (const char* text : {"", "7", "1-2-3", "1-2-3_x", "1--3_", "11111111111111111-2-3_"})
    EXPECT_FALSE(parse_log_cursor(text)) << text;
}

}  // namespace
}  // namespace warmline::workers
