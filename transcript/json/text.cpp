#include "transcript/json/text.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

#include "base/error.hpp"
#include "transcript/json/outline.hpp"

namespace warmline::json {
namespace {

constexpr std::string_view short_letters = "\"\\bfnrt";
constexpr std::string_view short_meanings = "\"\\\b\f\n\r\t";
constexpr char32_t replacement = 0xFFFD;
constexpr std::size_t longest_escape = 6;

// Both write one character at `out`, and return its end.
char* put_utf8(char* out, char32_t code) {
  if (code < 0x80) {
    *out = static_cast<char>(code);
    return out + 1;
  }
  const unsigned trailing = 1U + static_cast<unsigned>(code >= 0x800) + static_cast<unsigned>(code >= 0x10000);
  *out++ = static_cast<char>((0xFF80U >> trailing) | (code >> (6 * trailing)));
  for (unsigned i = trailing; i-- > 0;) *out++ = static_cast<char>(0x80U | ((code >> (6 * i)) & 0x3FU));
  return out;
}

char* put_escaped(char* out, char32_t code) {
  if (code >= 0x20 && code != '"' && code != '\\') return put_utf8(out, code);
  if (const auto at = short_meanings.find(static_cast<char>(code)); at != std::string_view::npos) {
    return std::ranges::copy(std::array{'\\', short_letters[at]}, out).out;
  }
  constexpr std::string_view digits = "0123456789abcdef";
  return std::ranges::copy(std::array{'\\', 'u', '0', '0', digits[code >> 4U], digits[code & 15U]}, out).out;
}

// The length of the well-formed multi-byte sequence that `text` starts with, or 0.
std::size_t sequence_length(std::string_view text) {
  const auto byte = [&](std::size_t i) { return i < text.size() ? static_cast<unsigned char>(text[i]) : 0U; };
  const unsigned lead = byte(0);
  if (lead < 0xC2 || lead > 0xF4) return 0;
  const std::size_t length = 2U + static_cast<unsigned>(lead >= 0xE0) + static_cast<unsigned>(lead >= 0xF0);
  for (std::size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xC0U) != 0x80) return 0;
  }
  const unsigned pair = (lead << 8U) | byte(1);
  const bool overlong = (pair >= 0xE080 && pair < 0xE0A0) || (pair >= 0xF080 && pair < 0xF090);
  const bool unassignable = (pair >= 0xEDA0 && pair <= 0xEDBF) || pair >= 0xF490;
  return overlong || unassignable ? 0 : length;
}

// The length of the character that `text` starts with, or 0 if it cannot stand in a JSON string as it is.
inline std::size_t plain_length(std::string_view text) {
  const auto byte = static_cast<unsigned char>(text.front());
  return byte < 0x80 ? static_cast<std::size_t>(byte >= 0x20 && byte != '"' && byte != '\\') : sequence_length(text);
}

// What each letter stands for after a backslash, or 0.
constexpr auto letter_meanings = [] {
  std::array<char, 256> meanings{};
  for (std::size_t i = 0; i < short_letters.size(); ++i) {
    meanings[static_cast<unsigned char>(short_letters[i])] = short_meanings[i];
  }
  meanings['/'] = '/';
  return meanings;
}();

constexpr auto hex_values = [] {
  std::array<int, 256> values{};
  values.fill(-0x10000);
  for (std::size_t i = 0; i < 10; ++i) values['0' + i] = static_cast<int>(i);
  for (std::size_t i = 0; i < 6; ++i) values['a' + i] = values['A' + i] = static_cast<int>(10 + i);
  return values;
}();

// The value of the "\uXXXX" that `text` starts with, or a negative one.
int code_unit(std::string_view text) {
  if (text.size() < 6 || text[0] != '\\' || text[1] != 'u') return -1;
  const auto digit = [&](std::size_t at) { return hex_values[static_cast<unsigned char>(text[at])]; };
  return (digit(2) * 0x1000) + (digit(3) * 0x100) + (digit(4) * 0x10) + digit(5);
}

// Consumes the "\uXXXX", or the pair of them, that `rest` starts with.
char32_t take_code_point(std::string_view& rest, std::vector<const char*>& lone_surrogates) {
  const int unit = code_unit(rest);
  if (unit < 0) throw Error(400, "invalid_json", "the body is not valid JSON: a string holds an invalid escape");
  const char* place = &rest.front();
  rest.remove_prefix(6);
  if (unit < 0xD800 || unit > 0xDFFF) return static_cast<char32_t>(unit);
  if (const int low = code_unit(rest); unit < 0xDC00 && low >= 0xDC00 && low <= 0xDFFF) {
    rest.remove_prefix(6);
    return static_cast<char32_t>(0x10000 + ((unit - 0xD800) * 0x400) + (low - 0xDC00));
  }
  lone_surrogates.push_back(place);
  return replacement;
}

// Moves the text before the next backslash from `rest` to `out`, which has room for all of `rest`.
inline char* move_plain_text(std::string_view& rest, char* out) {
  static_assert(std::endian::native == std::endian::little);
  using Block = signed char __attribute__((vector_size(16)));
  for (Block block; rest.size() >= sizeof block; rest.remove_prefix(sizeof block), out += sizeof block) {
    std::memcpy(&block, rest.data(), sizeof block);
    std::memcpy(out, &block, sizeof block);
    const auto [low, high] = std::bit_cast<std::array<std::uint64_t, 2>>(block == '\\');
    if ((low | high) == 0) continue;
    const auto plain = static_cast<std::size_t>(low != 0 ? std::countr_zero(low) : 64 + std::countr_zero(high)) / 8;
    rest.remove_prefix(plain);
    return out + plain;
  }
  for (; !rest.empty() && rest.front() != '\\'; rest.remove_prefix(1)) *out++ = rest.front();
  return out;
}

// No escape grows when it is decoded or made canonical.
template <auto Put>
std::string rewrite_escapes(std::string_view rest, std::vector<const char*>& lone_surrogates) {
  std::string text(rest.size(), '\0');
  char* out = move_plain_text(rest, text.data());
  while (!rest.empty()) {
    if (const char meaning = rest.size() > 1 ? letter_meanings[static_cast<unsigned char>(rest[1])] : '\0') {
      rest.remove_prefix(2);
      out = Put(out, static_cast<unsigned char>(meaning));
    } else {
      out = Put(out, take_code_point(rest, lone_surrogates));
    }
    out = move_plain_text(rest, out);
  }
  text.resize(static_cast<std::size_t>(out - text.data()));
  return text;
}

bool is_space_letter(char letter) { return letter == 'n' || letter == 'r' || letter == 't'; }

}  // namespace

std::string escape(std::string_view text) {
  std::string out;
  out.reserve(text.size() + (text.size() / 16));
  std::size_t copied = 0;
  for (std::size_t at = 0; at < text.size();) {
    const auto byte = static_cast<unsigned char>(text[at]);
    const std::size_t stays = plain_length(text.substr(at));
    at += stays;
    if (stays != 0) continue;
    out.append(text.substr(copied, at - copied));
    std::array<char, longest_escape> spelling{};
    out.append(spelling.data(), put_escaped(spelling.data(), byte < 0x80 ? byte : replacement));
    copied = ++at;
  }
  return out.append(text.substr(copied));
}

std::string unescape(std::string_view escaped) {
  std::vector<const char*> ignored;
  return rewrite_escapes<put_utf8>(escaped, ignored);
}

std::string quote(std::string_view text) { return quote_escaped(escape(text)); }

std::string quote_escaped(std::string_view escaped) {
  std::string out;
  out.reserve(escaped.size() + 2);
  out.append(1, '"').append(escaped).append(1, '"');
  return out;
}

// Looks for a backslash before anything but the five letters that ordinary text needs, 32 bytes at a time.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
__attribute__((target_clones("avx2", "default")))
#endif
bool surely_canonical(std::string_view spelling) {
  using Block = signed char __attribute__((vector_size(32)));
  constexpr std::size_t width = sizeof(Block);
  if (spelling.size() <= width) return spelling.find('\\') == std::string_view::npos;
  Block suspects{};
  const std::size_t last = spelling.size() - width - 1;
  for (std::size_t step = 0; step < last + width; step += width) {
    const std::size_t at = step < last ? step : last;
    Block here;
    Block next;
    std::memcpy(&here, &spelling[at], width);
    std::memcpy(&next, &spelling[at + 1], width);
    suspects |= (here == '\\') & ~((next == 'n') | (next == '"') | (next == '\\') | (next == 't') | (next == 'r'));
  }
  std::array<std::uint64_t, 4> words{};
  std::memcpy(words.data(), &suspects, width);
  return (words[0] | words[1] | words[2] | words[3]) == 0;
}

bool is_escaped(std::string_view bytes) {
  for (std::size_t at = 0, length = 0; at < bytes.size(); at += length) {
    const auto byte = static_cast<unsigned char>(bytes[at]);
    if (byte == '\\') {
      length = at + 1 < bytes.size() && short_letters.find(bytes[at + 1]) != std::string_view::npos ? 2 : 0;
    } else {
      length = plain_length(bytes.substr(at));
    }
    if (length == 0) return false;
  }
  return true;
}

std::string canonical(std::string_view spelling, std::vector<const char*>& lone_surrogates) {
  return rewrite_escapes<put_escaped>(spelling, lone_surrogates);
}

std::string_view whole_start(std::string_view escaped, std::size_t bytes) {
  if (escaped.size() <= bytes) return escaped;
  if (const std::size_t space = escaped.rfind(' ', bytes); space != std::string_view::npos && space > bytes / 2)
    return escaped.substr(0, space);
  std::size_t end = 0;
  for (std::size_t at = 0; at <= bytes;) {
    const std::string_view rest = escaped.substr(at);
    const bool is_unicode = rest.starts_with("\\u");
    const bool ends_pair = is_unicode && rest.size() > 3 && (rest[2] | 0x20) == 'd' && (rest[3] | 0x20) >= 'c';
    if (!ends_pair && (static_cast<unsigned char>(rest[0]) & 0xC0U) != 0x80U) end = at;
    at += is_unicode ? 6 : (rest[0] == '\\' ? 2 : 1);
  }
  return escaped.substr(0, end == 0 ? bytes : end);
}

std::string_view take_line(std::string_view& escaped) {
  std::size_t at = escaped.find('\\');
  while (at != std::string_view::npos && escaped.substr(at, 2) != "\\n") at = escaped.find('\\', at + 2);
  const std::string_view line = at == std::string_view::npos ? escaped : escaped.substr(0, at + 2);
  escaped.remove_prefix(line.size());
  return line;
}

std::string_view trim_front(std::string_view escaped) {
  while (true) {
    if (escaped.starts_with(' ')) {
      escaped.remove_prefix(1);
    } else if (escaped.size() > 1 && escaped[0] == '\\' && is_space_letter(escaped[1])) {
      escaped.remove_prefix(2);
    } else {
      return escaped;
    }
  }
}

std::string_view trim_back(std::string_view escaped) {
  while (!escaped.empty()) {
    if (escaped.back() == ' ') {
      escaped.remove_suffix(1);
      continue;
    }
    if (!is_space_letter(escaped.back())) break;
    // The letter is an escape only after an odd number of backslashes.
    const std::string_view before = escaped.substr(0, escaped.size() - 1);
    if ((before.size() - (before.find_last_not_of('\\') + 1)) % 2 == 0) break;
    escaped.remove_suffix(2);
  }
  return escaped;
}

bool is_escaped_object(std::string_view escaped) {
  if (!trim_back(escaped).ends_with('}')) return false;
  const std::string plain = unescape(escaped);
  return Outline::lenient(plain).root().is_object();
}

}  // namespace warmline::json
