#include "router/store/codec.hpp"

#include <gtest/gtest.h>

namespace warmline::router {
namespace {

const std::string name = "name";

TEST(Codec, AValueFromBeforeAFieldWasAddedLeavesItAtItsDefault) {
  const std::string stored = Encoder()(7, name, added_later).take();
  int number = 0;
  std::string text;
  double added = 0.5;
  EXPECT_TRUE(Decoder(stored)(number, text, added_later, added));
  EXPECT_EQ(std::tie(number, text, added), std::tuple(7, name, 0.5));
}

TEST(Codec, AnOlderReaderPassesOverAnAddedField) {
  const std::string stored = Encoder()(7, added_later, name).take();
  int number = 0;
  EXPECT_TRUE(Decoder(stored)(number, added_later));
  EXPECT_EQ(number, 7);
}

TEST(Codec, AValueThatIsCutAnywhereElseIsRefused) {
  const std::string stored = Encoder()(7, name, added_later, name).take();
  const std::size_t first_format = Encoder()(7, name).take().size();
  for (std::size_t size = 0; size < stored.size(); ++size) {
    int number = 0;
    std::string text;
    EXPECT_EQ(Decoder(std::string_view(stored).substr(0, size))(number, text, added_later, text), size == first_format)
        << size;
  }
}

}  // namespace
}  // namespace warmline::router
