#include "tools/doctor/drift_advice.hpp"

#include <fmt/format.h>
#include <re2/re2.h>

#include "base/ascii.hpp"
#include "transcript/json/text.hpp"
#include "transcript/keys/drift_rules.hpp"

namespace warmline::cli {
namespace {

constexpr std::size_t shortest_label = 4;  // bytes; less would match too many lines
constexpr std::size_t quoted_of_ending = 48;

// Unlike RE2::QuoteMeta, it leaves spaces and plain punctuation readable.
std::string literal(std::string_view text) {
  std::string quoted(text);
  RE2::GlobalReplace(&quoted, R"([\\.+*?()|\[\]{}^$])", R"(\\\0)");
  RE2::GlobalReplace(&quoted, "\n", R"(\\n)");
  return quoted;
}

std::string first_line(const std::string& text) { return text.substr(0, text.find('\n')); }

bool hides(std::string_view pattern, const std::string& earlier, const std::string& later) {
  const DriftRules rules({std::string(pattern)}, {}, false);
  const auto masked = [&](const std::string& line) { return rules.mask(Role::system, json::escape(line)); };
  return earlier != later && masked(earlier) && masked(earlier) == masked(later);
}

std::optional<DriftAdvice> for_system_line(json::Value excerpt) {
  const std::string before = excerpt["before"].text();
  const std::size_t line_start = before.rfind('\n') + 1;
  const std::string shared = before.substr(line_start);
  const std::string earlier = shared + first_line(excerpt["earlier"].text());
  const std::string later = shared + first_line(excerpt["later"].text());
  if (hides(date_line_pattern, earlier, later)) return DriftAdvice{"date_lines"};

  // The value that changes starts with the first word that has a digit, or else with the one that differs. Its label
  // is the last few words before that.
  static const RE2 labelled(
      R"(((?:[^\s\d]+[ \t]+){0,3}[^\s\d]*[:=>][ \t]*|(?:[^\s\d]+[ \t]+){1,4})(?:\S*\d\S*[ \t]*)*\S*$)");
  std::string label;
  if (!RE2::PartialMatch(shared, labelled, &label) || trim(label).size() < shortest_label) return std::nullopt;
  // As little as will do: the numbers after it, one word, or the rest of the line.
  for (const char* value : {R"(\d+(?:[-:/., T]\d+)*\b)", R"(\S+)", ".*"}) {
    const bool is_number = value[1] == 'd';
    if (is_number && !RE2::PartialMatch(later, literal(label) + R"(\d+(?:[-:/., T]\d+)*(?:\W|$))")) continue;
    if (const std::string pattern = literal(label) + value; hides(pattern, earlier, later))
      return DriftAdvice{"volatile_system", pattern};
  }
  return std::nullopt;
}

// A block that was in a message, and has left it.
std::optional<DriftAdvice> for_moved_block(json::Value excerpt) {
  const std::string before = excerpt["before"].text();
  const std::string earlier = excerpt["earlier"].text();
  const std::string later = excerpt["later"].text();
  const std::string opened = before.ends_with('<') ? "<" : "";
  static const RE2 opening(R"(\A\s*<([A-Za-z][\w-]*)[^<>]*>)");
  if (std::string tag; RE2::PartialMatch(opened + earlier, opening, &tag)) {
    if ((opened + later).find("<" + tag) != std::string::npos) return std::nullopt;
    return DriftAdvice{"moving_reminders", fmt::format("(?s)<{0}[ >].*?</{0}>", tag)};
  }
  const bool is_own_paragraph = earlier.starts_with('\n') || before.ends_with('\n');
  static const RE2 first_words(fmt::format(R"(\A\s*([^\n\d]{{{},{}}}))", 4 * shortest_label, quoted_of_ending));
  if (std::string start; trim(later).empty() && is_own_paragraph && RE2::PartialMatch(earlier, first_words, &start))
    return DriftAdvice{"moving_reminders", "(?s)" + literal(start) + ".*"};
  return std::nullopt;
}

}  // namespace

std::string DriftAdvice::effect() const {
  if (key == "date_lines") return "The model goes on reading the date and time at which the conversation began.";
  if (key == "volatile_system")
    return "The model goes on reading what the pattern matched when the conversation began, and sees no later value.";
  if (key == "moving_reminders" && pattern.ends_with(".*"))
    return "The model goes on reading that text and the rest of its message, even after the client has changed them.";
  if (key == "moving_reminders")
    return "The model goes on reading such a block where it first stood, even after the client has removed it.";
  return "The model reads its own tool calls as it wrote them, even where the client or a user has corrected them.";
}

std::optional<DriftAdvice> advise_on_drift(std::string_view reason, json::Value excerpt) {
  if (!excerpt) return std::nullopt;
  if (reason == "reply_edited")
    return excerpt["in_call"].is_true() ? std::optional(DriftAdvice{"tidied_calls"}) : std::nullopt;
  if (reason == "message_edited") return for_moved_block(excerpt);
  return reason == "system_changed" ? for_system_line(excerpt) : std::nullopt;
}

}  // namespace warmline::cli
