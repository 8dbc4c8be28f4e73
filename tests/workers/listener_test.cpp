#include "workers/launch/listener.hpp"

#include <gmock/gmock.h>

namespace warmline::workers {
namespace {

TEST(Listener, IsFoundOnlyAmongTheSocketsThatListenOnItsPort) {
  constexpr std::string_view table =
      "  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode\n"
      "   0: 0100007F:1F41 00000000:0000 0A 00000000:00000000 00:00000000 00000000  1000        0 11 1 0\n"
      "   1: 0100007F:1F41 0100007F:9000 01 00000000:00000000 00:00000000 00000000  1000        0 12 1 0\n"
      "  10: 0100007F:1F42 0100007F:1F41 0A 00000000:00000000 00:00000000 00000000     0        0 13 1 0\n";
  EXPECT_THAT(listening_sockets(table, 8001), testing::ElementsAre("11"));
  EXPECT_THAT(listening_sockets(table, 8002), testing::ElementsAre("13"));
  EXPECT_THAT(listening_sockets(table, 80), testing::IsEmpty());
}

TEST(Listener, HasItsStartTimeWhateverItsName) {
  EXPECT_EQ(start_ticks("7 (a) 1 (b) S 1 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 1234 5 6\n"), 1234U);
  EXPECT_EQ(start_ticks("7 (a) S 1"), std::nullopt);
}

}  // namespace
}  // namespace warmline::workers
