#include <random>

#include <gtest/gtest.h>

#include "base/error.hpp"
#include "transcript/json/digest.hpp"
#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"

namespace warmline::json {
namespace {

// The message with which a text is refused, or nothing.
std::string refusal(std::string_view text, std::size_t max_depth = default_depth) {
  try {
    const Outline outline(text, max_depth);
  } catch (const Error& error) {
    EXPECT_EQ(error.status(), 400);
    return error.what();
  }
  return {};
}

Key digest_of(const std::string& value) {
  const std::string text = "[" + value + "]";
  return digest(Hasher("secret"), Outline(text).root());
}

TEST(Outline, FindsEachValueWhereItLies) {
  const Outline outline(R"( { "a" : [ 1 , "x" , { } , [ ] , null ] , "b" : { "c" : true } , "" : -2.5e1 } )");
  EXPECT_EQ(outline["a"].raw(), R"([ 1 , "x" , { } , [ ] , null ])");
  EXPECT_EQ(outline["a"].size(), 5);
  EXPECT_EQ(outline["a"].first().count(), 1);
  EXPECT_EQ(outline["b"].raw(), R"({ "c" : true })");
  EXPECT_TRUE(outline["b"]["c"].is_true());
  EXPECT_EQ(outline[""].number(), -25);
  EXPECT_EQ(outline[""].count(), std::nullopt);
  EXPECT_EQ(outline["nothing"]["below"].first().kind(), Kind::missing);
}

TEST(Outline, RefusesInvalidJsonWhereverTheFaultLies) {
  for (const char* text : {"", " ", "5", "\"a\"", "{", "{]", "[}", "{}{}", "{} x", "{\"a\":{}", "[[1]", "[1]]"}) {
    EXPECT_NE(refusal(text), "") << text;
  }
  for (const std::string value : {"",
                                  ",",
                                  "1,",
                                  "1 2",
                                  "01",
                                  "1.",
                                  ".5",
                                  "+1",
                                  "-",
                                  "1e",
                                  "NaN",
                                  "tru",
                                  "nulll",
                                  "'a'",
                                  R"("a"b)",
                                  R"("a":1)",
                                  R"(1"a")",
                                  R"("a)",
                                  R"("\x")",
                                  R"("\u12")",
                                  R"("\u12g4")",
                                  "\"a\nb\"",
                                  "\"\xC3\"",
                                  "[1}",
                                  "[1,]",
                                  "{a:1}",
                                  R"({"a"})",
                                  R"({"a":})",
                                  R"({"a":1,})",
                                  R"({"a" 1})",
                                  R"({"\q":1})",
                                  R"("a text that is longer than one block \q")"}) {
    EXPECT_NE(refusal(R"({"unread":{"x":)" + value + "}}"), "") << value;
  }
}

TEST(Outline, RefusesADuplicateKeyInAnySpelling) {
  for (const char* text : {R"({"a":1,"a":1})", R"({"a":1,"b":2,"\u0061":3})", R"([{"x":{"a/":1,"a\/":2}}])",
                           R"({"é":1,"\u00E9":2})", R"({"":1,"":2})", R"({"\n":1,"\u000a":2})"}) {
    EXPECT_NE(refusal(text).find("appears twice"), std::string::npos) << text;
  }
  EXPECT_EQ(refusal(R"({"ab":{"ab":1},"ac":[{"ab":1},{"ab":1}]})"), "");
}

TEST(Outline, RefusesNestingJustPastTheLimit) {
  const auto nested = [](std::size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_EQ(refusal(nested(default_depth)), "");
  EXPECT_NE(refusal(nested(default_depth + 1)).find("deeper than 256"), std::string::npos);
  EXPECT_NE(refusal(nested(100'000)), "");
  EXPECT_EQ(refusal(nested(2000), 2000), "");
  EXPECT_NE(refusal(nested(3), 2), "");
}

TEST(Outline, RefusesMoreValuesThanItsMemoryBoundAllows) {
  std::string zeros = "0,";
  while (zeros.size() < 2 * max_values) zeros += zeros;
  EXPECT_NE(refusal("[" + zeros + "0]").find("JSON values"), std::string::npos);
}

TEST(Outline, TakesAByteOrderMarkAndIntegersPast64Bits) {
  const Outline outline("\xEF\xBB\xBF{\"n\":123456789012345678901234567890}\r\n");
  EXPECT_EQ(outline["n"].raw(), "123456789012345678901234567890");
  EXPECT_EQ(outline["n"].count(), std::nullopt);
}

TEST(Outline, RepairsLoneSurrogatesAndKeepsPairs) {
  for (const std::size_t spare : {std::size_t{0}, padding}) {
    std::string text = R"({"a":"x\ud83d","\udc00":"\ud83d\ud83d\ude00"})";
    text.reserve(text.size() + spare);
    const Outline outline = Outline::repairing(text, default_depth);
    EXPECT_EQ(text, R"({"a":"x\ufffd","\ufffd":"\ufffd\ud83d\ude00"})");
    EXPECT_EQ(outline["a"].text(), "x\uFFFD");
    EXPECT_EQ(outline["\uFFFD"].text(), "\uFFFD😀");
  }
}

TEST(Outline, ReadsWhatIsNotJsonAsMissingWhenLenient) { EXPECT_FALSE(Outline::lenient("{\"a\":").root()); }

TEST(JsonText, GivesEverySpellingOfAStringOneEscapedForm) {
  struct Letter {
    std::string_view plain;
    std::array<std::string_view, 2> spellings;
  };
  const std::vector<Letter> letters{
      {"n", {"n", "\\u006E"}},     {"u", {"u", "\\u0075"}},     {"/", {"/", "\\/"}},
      {"\\", {"\\\\", "\\u005c"}}, {"\"", {"\\\"", "\\u0022"}}, {"\n", {"\\n", "\\u000A"}},
      {"\r", {"\\r", "\\u000d"}},  {"\b", {"\\b", "\\u0008"}},  {"\x1f", {"\\u001f", "\\u001F"}},
      {"é", {"é", "\\u00e9"}},     {"€", {"€", "\\u20ac"}},     {"😀", {"😀", "\\ud83d\\uDE00"}}};
  std::mt19937 random(1);
  for (int round = 0; round < 3000; ++round) {
    std::string plain;
    std::string text = "[\"";
    const std::size_t rarity = 1 + (random() % 40);
    for (std::size_t length = random() % 100; length > 0; --length) {
      const bool rare = random() % rarity == 0;
      const Letter& letter = letters[rare ? random() % letters.size() : 0];
      plain += letter.plain;
      text += letter.spellings.at(rare ? random() % 2 : 0);
    }
    const Outline outline(text += "\"]");
    ASSERT_EQ(outline.root().first().text(), plain) << text;
    ASSERT_EQ(outline.root().first().escaped(), escape(plain)) << text;
  }
}

TEST(JsonText, ReplacesBytesThatAreNotUtf8) {
  EXPECT_EQ(escape("a\xFF\xC3"), "a\uFFFD\uFFFD");
  EXPECT_EQ(escape("\xED\xA0\x80"), "\uFFFD\uFFFD\uFFFD");
}

TEST(JsonText, TrimsWhitespaceButNotALetterAfterAnEscapedBackslash) {
  EXPECT_EQ(trim(R"( \n\ta b\r\n )"), "a b");
  EXPECT_EQ(trim(R"(\\n a\\n)"), R"(\\n a\\n)");
  EXPECT_EQ(trim(R"(a\\\n)"), R"(a\\)");
  EXPECT_EQ(trim("n"), "n");
  EXPECT_EQ(trim_back(R"(\n)"), "");
}

TEST(JsonDigest, IsEqualForEqualValues) {
  for (const auto& [a, b] : {std::pair("20", "20.0"),
                             {"20", "2E+1"},
                             {"0.05", "5e-2"},
                             {"0", "-0.0"},
                             {"100000000000000000000000", "1e23"},
                             {R"({"a":1,"b":"é"})", R"({ "b":"\u00e9", "a":1 })"}}) {
    EXPECT_EQ(digest_of(a), digest_of(b)) << a;
  }
}

TEST(JsonDigest, DiffersForDifferentValues) {
  const std::vector<std::string> values{"1",
                                        "-1",
                                        "10",
                                        "0.1",
                                        "\"1\"",
                                        "[1]",
                                        "[1,2]",
                                        "[2,1]",
                                        "[[1],2]",
                                        "{}",
                                        "[]",
                                        "\"\"",
                                        "0",
                                        "null",
                                        "true",
                                        "false",
                                        "18446744073709551616",
                                        "18446744073709551617",
                                        "1e99999999999",
                                        "2e99999999999",
                                        R"({"a":1,"b":2})",
                                        R"({"a":2,"b":1})",
                                        R"({"a":null})",
                                        R"(["ab","c"])",
                                        R"(["a","bc"])"};
  for (const std::string& a : values) {
    for (const std::string& b : values) EXPECT_EQ(digest_of(a) == digest_of(b), a == b) << a << " and " << b;
  }
}

TEST(Keys, DependOnTheSecretAndSurviveHex) {
  const Key key = Hasher("one")("text");
  EXPECT_NE(key, Hasher("two")("text"));
  EXPECT_EQ(Key::from_hex(key.hex()), key);
  EXPECT_EQ(Key::from_hex(std::string(32, 'g')), std::nullopt);
}

TEST(JsonText, PiecesOfATextSplitNoCharacter) {
  std::string text;
  for (int i = 0; i < 20; ++i) text += R"(a\né\u00e9\ud83d\uDE00東\\u😀)" + std::string(i % 7 == 0 ? " " : "");
  for (std::size_t bytes = 13; bytes < 60; ++bytes) {
    std::string joined;
    for (std::string_view rest = text; !rest.empty();) {
      const std::string_view piece = whole_start(rest, bytes);
      ASSERT_TRUE(!piece.empty() && piece.size() <= bytes);
      ASSERT_EQ(refusal(R"({"a":")" + std::string(piece) + R"("})"), "") << piece;
      joined += unescape(piece);
      rest.remove_prefix(piece.size());
    }
    EXPECT_EQ(joined, unescape(text));
  }
}

TEST(JsonWriter, CopiesAnObjectWithChanges) {
  const Outline source(R"({"a":[1],"b":2,"c":null})");
  EXPECT_EQ(Object(source.root(), {"b"}).text("t", "\"\n").copy("none", source["c"]).real("r", 0.5).str(),
            R"({"a":[1],"c":null,"t":"\"\n","r":0.5})");
}

}  // namespace
}  // namespace warmline::json
