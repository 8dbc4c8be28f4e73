#include "proxy/hosts/residents.hpp"

#include <gmock/gmock.h>

namespace warmline::proxy {
namespace {

using testing::ElementsAre;
using testing::Field;

workers::FrontKeys keys_of(std::uint64_t conversation, std::uint64_t turn) {
  return {.request = {conversation, turn}, .opening = {conversation, 1}};
}

Resident turn_on(std::uint64_t worker, std::uint64_t conversation, std::uint64_t turn, double time) {
  return {.keys = keys_of(conversation, turn), .worker = worker, .used = Seconds(time), .has_continued = turn > 1};
}

TEST(Residents, CountsAConversationOnceWhereItLastRanAndOnlyIfItHasContinued) {
  Residents residents;
  residents.note(turn_on(7, 1, 1, 0));
  EXPECT_EQ(residents.count_on(7, Seconds(0)), 0U);
  residents.note(turn_on(7, 1, 2, 1));
  residents.note(turn_on(7, 1, 3, 2));
  EXPECT_EQ(residents.count_on(7, Seconds(2)), 1U);
  residents.note(turn_on(8, 1, 4, 3));
  EXPECT_EQ(residents.count_on(7, Seconds(3)), 0U);
  EXPECT_EQ(residents.count_on(8, Seconds(3)), 1U);
  EXPECT_EQ(residents.count_on(8, active_time + Seconds(4)), 0U);
}

TEST(Residents, IgnoresAMoveThatATurnHasOvertaken) {
  Residents residents;
  residents.note(turn_on(7, 1, 2, 0));
  EXPECT_TRUE(residents.is_latest(keys_of(1, 2)));
  residents.note_request(keys_of(1, 3));
  EXPECT_FALSE(residents.is_latest(keys_of(1, 2)));
  residents.note(turn_on(7, 1, 3, 1));
  residents.note_move(keys_of(1, 2), 8);
  EXPECT_EQ(residents.count_on(8, Seconds(1)), 0U);
  residents.note_move(keys_of(1, 3), 8);
  EXPECT_EQ(residents.count_on(8, Seconds(1)), 1U);
}

TEST(Residents, ListsTheActiveOnesOfAHostLatestFirst) {
  Residents residents;
  for (const Resident& turn : {turn_on(7, 1, 2, 0), turn_on(7, 2, 2, 10), turn_on(7, 3, 2, 20), turn_on(8, 4, 2, 30)})
    residents.note(turn);
  residents.note_move(keys_of(2, 2), 7);
  EXPECT_THAT(residents.on(7, active_time + Seconds(5)),
              ElementsAre(Field(&Resident::used, Seconds(20)), Field(&Resident::used, Seconds(10))));
}

}  // namespace
}  // namespace warmline::proxy
