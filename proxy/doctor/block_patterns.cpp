#include "proxy/doctor/block_patterns.hpp"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <tuple>
#include <unordered_map>

#include <fmt/format.h>
#include <re2/re2.h>

#include "base/ascii.hpp"

namespace warmline::proxy {
namespace {

using Patterns = std::vector<std::string>;
using TextLines = std::vector<std::string_view>;

constexpr std::size_t shortest_label = 4;  // bytes; less would match too many lines
constexpr std::size_t most_labelled_lines = 4;
constexpr std::size_t most_tags_tried = 256;
constexpr std::size_t longest_small_block = 4096;
constexpr std::size_t label_reach = 200;  // bytes before a difference

bool captures(std::string_view text, const RE2& pattern, std::string* part) {
  return RE2::PartialMatch(re2::StringPiece(text.data(), text.size()), pattern, part);
}

// Unlike RE2::QuoteMeta, it leaves spaces and plain punctuation readable.
std::string as_pattern(std::string_view text) {
  std::string pattern;
  for (const char c : text) {
    if (static_cast<unsigned char>(c) < ' ' || c == '\x7f') {
      pattern += fmt::format("\\x{:02x}", static_cast<int>(c));
    } else {
      pattern.append(std::string_view(R"(\.+*?()|[]{}^$)").find(c) == std::string_view::npos ? "" : "\\").push_back(c);
    }
  }
  return pattern;
}

TextLines lines_in(std::string_view text) {
  TextLines lines;
  for (std::size_t from = 0; from <= text.size(); from += lines.back().size() + 1)
    lines.push_back(text.substr(from, text.find('\n', from) - from));
  return lines;
}

std::size_t shared_bytes(std::string_view a, std::string_view b) {
  auto size = static_cast<std::size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
  while (size > 0 && size < a.size() && (static_cast<unsigned char>(a[size]) & 0xc0U) == 0x80U) --size;
  return size;
}

// The innermost tagged block that holds the first visible character from `at` on.
struct TaggedBlock {
  static std::optional<TaggedBlock> around(std::string_view text, std::size_t at) {
    static const RE2 opening(R"(\A(<[A-Za-z][\w-]{0,47}(?: [^<>\n]{0,200})?>))");
    at = std::min(text.find_first_not_of(" \t\r\n", at), text.size());
    std::size_t start = text.rfind('<', at);
    for (std::size_t tried = 0; start != std::string_view::npos && tried < most_tags_tried; ++tried) {
      if (TaggedBlock block; captures(text.substr(start), opening, &block.opening)) {
        block.tag = block.opening.substr(1, block.opening.find_first_of(" >") - 1);
        const std::size_t closing = text.find("</" + block.tag + ">", start);
        block.size = closing - start;
        if (closing != std::string_view::npos && closing >= at) return block;
      }
      start = start == 0 ? std::string_view::npos : text.rfind('<', start - 1);
    }
    return std::nullopt;
  }

  // Attributes tell it from other blocks with its tag, unless they hold a number, which may change too.
  void add_to(Patterns& patterns) const {
    if (opening.size() > tag.size() + 2 && opening.find_first_of("0123456789") == std::string::npos)
      patterns.push_back(fmt::format("(?s){}.*?</{}>", as_pattern(opening), tag));
    patterns.push_back(fmt::format("(?s)<{0}[ >].*?</{0}>", tag));
  }

  std::string opening;
  std::string tag;
  std::size_t size = 0;
};

// The first lines in which two texts differ, up to the nearest line that both have again.
class Hunk {
 public:
  Hunk(std::string_view earlier, std::string_view later)
      : a_(lines_in(earlier)), b_(lines_in(later)), a_end_(a_.size()), b_end_(b_.size()) {
    first_ = static_cast<std::size_t>(std::ranges::mismatch(a_, b_).in1 - a_.begin());
    std::unordered_map<std::string_view, std::size_t> places;
    for (std::size_t j = first_; j < b_.size(); ++j) places.try_emplace(b_[j], j);
    for (std::size_t i = first_; i < a_.size(); ++i) {
      const auto found = trim(a_[i]).empty() ? places.end() : places.find(a_[i]);
      if (found != places.end() && i + found->second < a_end_ + b_end_)
        std::tie(a_end_, b_end_) = std::tie(i, found->second);
    }
  }

  // Lines that all start with one word, such as "git: ".
  void add_prefixed_run(Patterns& patterns) const {
    static const RE2 prefixed(R"(\A([^\s\d]{2,24}[:\]>|] ))");
    for (const TextLines* lines : {&a_, &b_}) {
      std::string prefix;
      if (first_ >= lines->size() || !captures((*lines)[first_], prefixed, &prefix)) continue;
      const auto has_prefix = [&](std::size_t i) { return i < lines->size() && (*lines)[i].starts_with(prefix); };
      if (has_prefix(first_ - 1) || has_prefix(first_ + 1)) patterns.push_back("(?m)^" + as_pattern(prefix) + ".*");
    }
  }

  // The value that changes starts with the first word that has a digit, or else with the one that differs. Its label is
  // the last few words before that. Mere words before mere words may be chance, so those patterns are `unsure`.
  void add_labelled_value(Patterns& patterns, Patterns& unsure) const {
    static const RE2 labelled(
        R"(((?:[^\s\d]+[ \t]+){0,3}[^\s\d]*[:=>][ \t]*|(?:[^\s\d]+[ \t]+){1,4})(?:\S*\d\S*[ \t]*)*\S*$)");
    if (a_end_ != b_end_ || a_end_ == first_ || a_end_ - first_ > most_labelled_lines + 1) return;
    std::string_view shared = a_[first_].substr(0, shared_bytes(a_[first_], b_[first_]));
    shared.remove_prefix(shared.size() - std::min(shared.size(), label_reach));
    std::string label;
    if (!captures(shared, labelled, &label) || trim(label).size() < shortest_label) return;
    // As little as will do: the numbers after it, one word, or the rest of the line.
    const std::string numbers = as_pattern(label) + R"(\d+(?:[-:/., T]\d+)*)";
    if (RE2::PartialMatch(std::string(b_[first_]), RE2(numbers + R"((?:\W|$))", RE2::Quiet)))
      patterns.push_back(numbers + R"(\b)");
    const bool is_sure = std::string_view(":=>").find(trim(label).back()) != std::string_view::npos;
    for (const char* value : {R"(\S+)", ".*"}) (is_sure ? patterns : unsure).push_back(as_pattern(label) + value);
  }

  // A heading, with the paragraph or the fenced block that it opens.
  void add_headed_run(Patterns& patterns) const {
    for (std::size_t i = first_, blanks = 0; i-- > 0;) {
      const std::string_view line = trim(a_[i]);
      if (line.empty() && ++blanks > 1) return;
      if (line.empty()) continue;
      if (line.starts_with("```") && i > 0) {
        if (const auto start = anchor(i - 1)) patterns.push_back("(?ms)^" + *start + ".*?^```.*?^```");
        return;
      }
      const bool is_heading = line.ends_with(':') || line.starts_with('#');
      if (const auto start = is_heading ? anchor(i) : std::nullopt)
        patterns.push_back(fmt::format(R"((?m)^{}.*{}(?:\n.+)*)", *start, blanks > 0 ? R"(\n)" : ""));
      if (is_heading || blanks > 0) return;
    }
  }

  // All that lies between the unchanged lines before and after it.
  void add_enclosed_run(Patterns& patterns) const {
    std::optional<std::string> start;
    std::optional<std::string> end;
    for (std::size_t i = first_, tried = 0; !start && i-- > 0 && tried < most_labelled_lines; ++tried)
      start = anchor(i);
    for (std::size_t i = a_end_; !end && i < std::min(a_.size(), a_end_ + most_labelled_lines); ++i) end = anchor(i);
    if (start && end) patterns.push_back(fmt::format("(?ms)^{}.*?^{}", *start, *end));
    if (start && a_end_ == a_.size()) patterns.push_back(fmt::format("(?ms)^{}.*", *start));
    if (end && first_ == 0) patterns.push_back(fmt::format(R"((?ms)\A.*?^{})", *end));
  }

 private:
  // A pattern for the start of a line, if that has no number and stands nowhere else.
  [[nodiscard]] std::optional<std::string> anchor(std::size_t line) const {
    static const RE2 opening(R"(\A([^\d\r]{1,48}))");
    std::string start;
    if (!captures(a_[line], opening, &start) || trim(start).size() < shortest_label) return std::nullopt;
    const auto has_start = [&](std::string_view other) { return other.starts_with(start); };
    return std::ranges::count_if(a_, has_start) == 1 ? std::optional(as_pattern(start)) : std::nullopt;
  }

  TextLines a_;
  TextLines b_;
  std::size_t first_ = 0;
  std::size_t a_end_;
  std::size_t b_end_;
};

}  // namespace

std::vector<std::string> volatile_patterns(std::string_view earlier, std::string_view later) {
  const Hunk hunk(earlier, later);
  Patterns patterns;
  Patterns unsure;
  Patterns wide;  // a tag may enclose most of a prompt
  hunk.add_prefixed_run(patterns);
  hunk.add_labelled_value(patterns, unsure);
  for (const std::string_view text : {earlier, later}) {
    if (const auto block = TaggedBlock::around(text, shared_bytes(earlier, later)))
      block->add_to(block->size <= std::max(longest_small_block, text.size() / 2) ? patterns : wide);
  }
  hunk.add_headed_run(patterns);
  patterns.insert(patterns.end(), unsure.begin(), unsure.end());
  hunk.add_enclosed_run(patterns);
  patterns.insert(patterns.end(), wide.begin(), wide.end());
  return patterns;
}

std::vector<std::string> reminder_patterns(std::string_view earlier, std::string_view later) {
  const std::size_t at = shared_bytes(earlier, later);
  Patterns patterns;
  for (const std::string_view text : {earlier, later}) {
    if (const auto block = TaggedBlock::around(text, at)) block->add_to(patterns);
  }
  static const RE2 first_words(R"(\A\s*([^\n\d]{16,48}))");
  const bool is_own_paragraph = earlier.substr(at).starts_with('\n') || earlier.substr(0, at).ends_with('\n');
  if (std::string start;
      trim(later.substr(at)).empty() && is_own_paragraph && captures(earlier.substr(at), first_words, &start))
    patterns.push_back("(?s)" + as_pattern(start) + ".*");
  return patterns;
}

std::size_t differing_lines(std::string_view earlier, std::string_view later) {
  std::unordered_map<std::string_view, std::ptrdiff_t> surplus;
  for (const std::string_view line : lines_in(earlier)) ++surplus[line];
  for (const std::string_view line : lines_in(later)) --surplus[line];
  std::size_t count = 0;
  for (const auto& [line, times] : surplus) count += static_cast<std::size_t>(std::abs(times));
  return std::max<std::size_t>(count, earlier == later ? 0 : 1);
}

}  // namespace warmline::proxy
