#include "base/readable.hpp"

#include <gtest/gtest.h>

namespace warmline {
namespace {

using namespace std::string_view_literals;

TEST(Printable, LeavesTextAsItIs) { EXPECT_EQ(printable("Grüße, 世界 🙂 \\n"), "Grüße, 世界 🙂 \\n"); }

TEST(Printable, EscapesAllThatCouldDriveATerminal) {
  EXPECT_EQ(printable("\033[2J\r\n\0\x7f"sv), R"(\u001b[2J\u000d\n\u0000\u007f)");
  EXPECT_EQ(printable("\xc2\x9b"), R"(\u009b)");
  EXPECT_EQ(printable(std::string{'\xe2', '\x80', '\xae'}), R"(\u202e)");
  EXPECT_EQ(printable("\x9b[\xc0\x9b\xff\xe4\xb8"), R"(\x9b[\xc0\x9b\xff\xe4\xb8)");
  EXPECT_EQ(printable("\xe4\033\033"), R"(\xe4\u001b\u001b)");
}

TEST(Printable, KeepsTheControlCharactersThatAreAskedFor) { EXPECT_EQ(printable("a\n\tb\r", "\n\t"), "a\n\tb\\u000d"); }

}  // namespace
}  // namespace warmline
