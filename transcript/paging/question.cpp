#include "transcript/paging/question.hpp"

#include <algorithm>

#include "transcript/json/document.hpp"
#include "transcript/json/text.hpp"

namespace warmline::paging {
namespace {

constexpr std::size_t edge_bytes = 2048;  // how far from either end the user's own words are looked for
constexpr std::size_t most_inner_questions = 3;

struct Line {
  Span span;
  std::string_view words;  // trimmed

  [[nodiscard]] bool is_fence() const { return words.starts_with("```") || words.starts_with("~~~"); }
  [[nodiscard]] bool is_break() const { return words.empty() || is_fence(); }
  // A line of code has its question mark between spaces, or no space at all.
  [[nodiscard]] bool asks() const {
    const std::size_t mark = words.rfind('?');
    const bool ends_sentence = mark != std::string_view::npos && mark > 0 && words[mark - 1] != ' ' &&
                               (mark + 1 == words.size() || words[mark + 1] == ' ');
    return (ends_sentence && words.find(' ') < mark) || words.ends_with("？");
  }
};

using Lines = std::vector<Line>;

Lines lines_of(std::string_view text) {
  Lines lines;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view line = json::take_line(rest);
    lines.push_back({span_in(text, line), json::trim(line)});
  }
  return lines;
}

// What stands outside code fences, if that is little.
std::vector<Span> outside_fences(const Lines& lines) {
  std::vector<Span> spans;
  std::size_t bytes = 0;
  bool inside = false;
  for (const Line& line : lines) {
    if (line.is_fence()) inside = !inside;
    if (inside || line.is_break()) continue;
    append_span(spans, line.span);
    bytes += line.span.size();
    if (bytes > short_text_bytes) return {};
  }
  return spans;
}

struct Edge {
  Span span;
  bool set_off = false;  // by a blank line or a fence
  bool sure = false;
};

// The first paragraph, or else the first line, and on to the end of the last paragraph near it that asks or introduces
// something. Reverse iterators give the same for the end of the text.
template <typename Iterator>
Edge find_edge(Iterator first, const Iterator& last, bool at_start) {
  first = std::find_if(first, last, [](const Line& line) { return !line.words.empty(); });
  if (first == last || first->span.size() > short_text_bytes) return {};
  Edge edge{first->span};
  Span seen = first->span;
  bool open = true;
  for (Iterator line = first; line != last && (line == first || seen.size() <= edge_bytes); ++line) {
    if (line->is_break()) {
      if (open) edge = {seen, true, edge.sure};
      if (line->is_fence()) break;
      open = false;
    }
    seen = {std::min(seen.begin, line->span.begin), std::max(seen.end, line->span.end)};
    const bool introduces = at_start && !edge.sure && line->words.ends_with(':');
    if (seen.size() <= short_text_bytes && (line->asks() || introduces)) {
      edge = {seen, edge.set_off, true};
      open = line->asks();
    }
  }
  return edge;
}

// Questions that stand alone between two pastes. Many of them are the headings of a FAQ.
std::vector<Span> inner_questions(const Lines& lines) {
  std::vector<Span> spans;
  for (std::size_t i = 1; i + 1 < lines.size(); ++i) {
    const bool alone = lines[i - 1].is_break() && lines[i + 1].is_break();
    if (alone && lines[i].span.size() < edge_bytes && lines[i].asks()) spans.push_back(lines[i].span);
  }
  if (spans.size() > most_inner_questions) spans.clear();
  return spans;
}

void add_values(json::Value value, std::string& words) {
  for (const json::Value child : value) add_values(child, words);
  const std::string_view text = value.kind() == json::Kind::number ? value.raw() : value.escaped();
  if (!text.empty() && words.size() + text.size() <= short_text_bytes) words.append(text).append(" ");
}

}  // namespace

Question find_question(std::string_view text) {
  if (text.size() <= short_text_bytes) return {{{0, text.size()}}, {{0, text.size()}}, true};
  const Lines lines = lines_of(text);
  if (const std::vector<Span> spans = outside_fences(lines); !spans.empty()) return {spans, spans, true};

  const Edge head = find_edge(lines.begin(), lines.end(), true);
  const Edge tail = find_edge(lines.rbegin(), lines.rend(), false);
  Question question{.asked = inner_questions(lines)};
  question.whole = question.asked;
  question.sure = head.sure || tail.sure || !question.asked.empty();
  for (const Edge& edge : {head, tail}) {
    question.whole.push_back(edge.span);

    if (edge.sure || edge.set_off || (!question.sure && !head.set_off && !tail.set_off))
      question.asked.push_back(edge.span);
  }
  return question;
}

std::string argument_words(json::Value call) {
  const json::Value arguments = call["function"]["arguments"];
  const json::Document parsed(arguments.text());
  std::string words;
  add_values(parsed.root() ? parsed.root() : arguments, words);
  return words;
}

}  // namespace warmline::paging
