#include "transcript/paging/recall.hpp"

#include <algorithm>

#include "transcript/paging/line_set.hpp"
#include "transcript/paging/selection.hpp"

namespace warmline::paging {
namespace {

// The passages of every text that was cut, scored as one so that their scores compare.
struct Corpus {
  std::vector<std::string_view> passages;
  std::vector<Excerpt> places;
  Flags held;
  std::size_t bytes = 0;
  std::size_t tokens = 0;

  void add(std::size_t source, const Draft::Entry& entry) {
    for (const std::string_view passage : split_passages(entry.source())) {
      passages.push_back(passage);
      places.push_back({source, span_in(entry.source(), passage)});
    }
    held.resize(passages.size());
    bytes += entry.source().size();
    tokens += entry.edit.tokens.sent;
    for (const Span span : entry.edit.kept) hold({source, span});
  }

  void hold(const Excerpt& excerpt) {
    const auto start = [](const Excerpt& place) { return std::pair(place.source, place.span.begin); };
    auto at = std::ranges::lower_bound(places, start(excerpt), {}, start);
    for (; at != places.end() && at->source == excerpt.source && at->span.end <= excerpt.span.end; ++at) {
      held[static_cast<std::size_t>(at - places.begin())] = true;
    }
  }
};

// Lines that were read again, or quoted by the user, are in the prompt already.
void hold_repeated(Corpus& corpus, const KeyedTranscript& conversation, const Draft& draft) {
  LineSet repeated;
  for (const Text& text : conversation.texts(draft.entries().front().edit.link, conversation.canonical.links.size())) {
    if (!draft.covers(text)) repeated.add(text.sent());
  }
  for (std::size_t i = 0; i < corpus.passages.size(); ++i) {
    if (corpus.held[i]) continue;
    const auto [lines, shared] = repeated.overlap(corpus.passages[i]);
    // A short line may be the very answer, so one long line that recurs does not vouch for its passage.
    corpus.held[i] = shared == lines && 2 * shared >= count_lines(corpus.passages[i]);
  }
}

}  // namespace

std::vector<Excerpt> recall(const KeyedTranscript& conversation, const Draft& draft, std::string_view question,
                            const Settings& settings, const Surroundings& world) {
  std::vector<Excerpt> excerpts;
  if (draft.entries().empty() || question.empty() || settings.recall_tokens == 0) return excerpts;
  Corpus corpus;
  for (std::size_t i = 0; i < draft.entries().size(); ++i) {
    const Draft::Entry& entry = draft.entries()[i];
    if (!entry.edit.kept.empty()) corpus.add(i, entry);
    for (const Excerpt& excerpt : entry.edit.excerpts) corpus.hold(excerpt);
  }
  hold_repeated(corpus, conversation, draft);
  if (std::ranges::count(corpus.held, false) == 0) return excerpts;

  const std::size_t budget =
      std::min(settings.recall_tokens, corpus.tokens) * corpus.bytes / std::max<std::size_t>(corpus.tokens, 1);
  const Flags chosen =
      select_recalled(corpus.passages, score(world, question, corpus.passages), corpus.held, settings.gate, budget);
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    if (!chosen[i]) continue;
    const Excerpt& place = corpus.places[i];
    if (i > 0 && chosen[i - 1] && excerpts.back().source == place.source) {
      excerpts.back().span.end = place.span.end;
    } else {
      excerpts.push_back(place);
    }
  }
  return excerpts;
}

}  // namespace warmline::paging
