#include "transcript/paging/cutter.hpp"

#include <algorithm>
#include <cmath>

#include "transcript/paging/line_set.hpp"
#include "transcript/paging/question.hpp"
#include "transcript/paging/selection.hpp"

namespace warmline::paging {
namespace {

constexpr std::size_t most_query_bytes = 2 * short_text_bytes;
constexpr std::size_t least_passages = 8;
constexpr std::size_t paste_ratio = 8;  // a user's text this much shorter than another is their own words
constexpr double reread_share = 0.25;   // of a result's lines, that were left out before
constexpr double least_saving = 0.5;    // of the saving that was aimed at

std::size_t scaled(std::size_t count, double factor) {
  return static_cast<std::size_t>(static_cast<double>(count) * factor);
}

double ratio(std::size_t a, std::size_t b) {
  return static_cast<double>(a) / static_cast<double>(std::max<std::size_t>(b, 1));
}

std::size_t longest_user_text(std::span<const Text> texts) {
  std::size_t longest = 0;
  for (const Text& text : texts) longest = std::max(longest, text.role == Role::user ? text.stable().size() : 0);
  return longest;
}

std::vector<std::size_t> cuttable(std::span<const Text> texts, const Settings& settings) {
  const std::size_t longest = longest_user_text(texts);
  std::vector<std::size_t> indexes;
  for (std::size_t i = 0; i < texts.size(); ++i) {
    const std::size_t size = texts[i].stable().size();
    if (size <= short_text_bytes) continue;
    const bool listed = std::ranges::count(settings.tools, texts[i].call["function"]["name"].text()) > 0;
    if (texts[i].role == Role::user ? size * paste_ratio >= longest : listed || settings.tools.empty()) {
      indexes.push_back(i);
    }
  }
  return indexes;
}

struct Candidate {
  std::size_t index = 0;
  std::string_view text;
  std::size_t tokens = 0;
  std::size_t cached_bytes = 0;
  std::vector<std::string_view> passages;
  Flags pinned;
  std::size_t droppable_bytes = 0;
  std::vector<Score> scores;

  [[nodiscard]] std::size_t tokens_of(std::size_t bytes) const { return scaled(bytes, ratio(tokens, text.size())); }

  void pin(Span span) {
    const auto first = std::ranges::upper_bound(passages, span.begin, {},
                                                [&](std::string_view passage) { return span_in(text, passage).end; });
    for (auto i = static_cast<std::size_t>(first - passages.begin()); i < passages.size(); ++i) {
      if (span_in(text, passages[i]).begin >= span.end) break;
      if (pinned[i]) continue;
      pinned[i] = true;
      droppable_bytes -= passages[i].size();
    }
  }
};

// Each step drops the candidates that a rule protects. The first to leave too little gives the outcome.
class Cutter {
 public:
  Cutter(std::span<const Text> texts, const Draft& draft, const Settings& settings, const Surroundings& world)
      : texts_(texts), draft_(draft), settings_(settings), world_(world) {}

  Cuts run(std::string_view question) {
    Cuts cuts{.edits = std::vector<Edit>(texts_.size())};
    if (!is_long(texts_, settings_)) return cuts;
    measure();
    if (!enough()) return cuts;
    cuts.outcome = narrow(question);
    if (cuts.outcome != PagingOutcome::paged) return cuts;
    const double share = kept_share();
    cuts.outcome = PagingOutcome::no_lines;
    for (const Candidate& candidate : candidates_) {
      cuts.edits[candidate.index] = shorten(candidate, share);
      if (!cuts.edits[candidate.index].kept.empty()) cuts.outcome = PagingOutcome::paged;
    }
    return cuts;
  }

 private:
  PagingOutcome narrow(std::string_view question) {
    pin_ends();
    if (!enough()) return PagingOutcome::no_lines;
    drop_rereads();
    if (!enough()) return PagingOutcome::reread;
    pin_cached();
    if (!enough()) return PagingOutcome::cached;
    drop_unscored(question);
    return enough() ? PagingOutcome::paged : PagingOutcome::no_signal;
  }

  [[nodiscard]] bool enough() const {
    std::size_t droppable = 0;
    for (const Candidate& candidate : candidates_) droppable += candidate.tokens_of(candidate.droppable_bytes);
    return droppable >= settings_.min_tokens;
  }

  void measure() {
    for (const std::size_t index : cuttable(texts_, settings_)) {
      const std::string_view text = texts_[index].sent();
      candidates_.push_back(
          {.index = index, .text = text, .tokens = world_.count_tokens(text), .droppable_bytes = text.size()});
    }
  }

  void pin_ends() {
    for (Candidate& candidate : candidates_) {
      candidate.passages = split_passages(candidate.text);
      candidate.pinned.resize(candidate.passages.size());
      for (const Span span : end_lines(candidate.text)) candidate.pin(span);
      if (texts_[candidate.index].role != Role::user) continue;
      for (const Span span : find_question(candidate.text).whole) candidate.pin(span);
    }
    std::erase_if(candidates_, [](const Candidate& candidate) { return candidate.passages.size() < least_passages; });
  }

  void drop_rereads() {
    LineSet left_out;
    std::unordered_set<std::string_view> sources;
    for (const Draft::Entry& entry : draft_.entries()) {
      const std::vector<Span>& kept = entry.edit.kept;
      for (std::size_t i = 1; i < kept.size(); ++i)
        left_out.add(Span{kept[i - 1].end, kept[i].begin}.of(entry.source()));
      if (!kept.empty()) sources.insert(entry.source());
    }
    std::erase_if(candidates_, [&](const Candidate& candidate) {
      if (texts_[candidate.index].role != Role::tool || sources.empty()) return false;
      const auto [lines, shared] = left_out.overlap(candidate.text);
      return sources.contains(candidate.text) || ratio(shared, lines) >= reread_share ||
             ratio(shared, left_out.size()) >= 1 - reread_share;
    });
  }

  // What a worker holds is a prefix of the prompt, so the uncached tokens are counted back from the end.
  void pin_cached() {
    std::optional<std::size_t> left = world_.uncached_tokens ? world_.uncached_tokens(draft_.body()) : std::nullopt;
    if (!left) return;
    auto candidate = candidates_.rbegin();
    for (std::size_t i = texts_.size(); i-- > 0 && candidate != candidates_.rend();) {
      const bool is_candidate = candidate->index == i;
      const std::size_t tokens = candidate->tokens_of(texts_[i].sent().size());
      const std::size_t uncached = std::min(*left, tokens);
      *left -= uncached;
      if (!is_candidate) continue;
      candidate->cached_bytes = scaled(candidate->text.size(), ratio(tokens - uncached, tokens));
      candidate->pin({0, candidate->cached_bytes});
      ++candidate;
    }
  }

  void drop_unscored(std::string_view question) {
    for (Candidate& candidate : candidates_) {
      const std::string query = argument_words(texts_[candidate.index].call).append(question);
      if (!query.empty()) candidate.scores = score(world_, query, candidate.passages);
    }
    std::erase_if(candidates_, [](const Candidate& candidate) {
      return measure_missing(candidate.scores, candidate.pinned).floor == 0;
    });
  }

  [[nodiscard]] double kept_share() const {
    std::size_t tokens = 0;
    for (const Candidate& candidate : candidates_) {
      tokens += candidate.tokens_of(candidate.text.size() - candidate.cached_bytes);
    }
    const double share = settings_.keep * std::min(1.0, std::sqrt(ratio(settings_.taper_tokens, tokens)));
    // The other half of a slot is left for the history and the reply.
    return settings_.context == 0 ? share : std::min(share, ratio(settings_.context / 2, tokens));
  }

  [[nodiscard]] Edit shorten(const Candidate& candidate, double share) const {
    const std::size_t uncached = candidate.text.size() - candidate.cached_bytes;
    const std::size_t budget = candidate.cached_bytes + scaled(uncached, share);
    const Flags kept = select_kept(candidate.passages, candidate.scores, candidate.pinned, budget);
    Edit edit;
    std::size_t saved = 0;
    for (std::size_t i = 0; i < kept.size(); ++i) {
      if (kept[i]) append_span(edit.kept, span_in(candidate.text, candidate.passages[i]));
      saved += kept[i] ? 0 : candidate.passages[i].size();
    }
    if (saved <= scaled(candidate.text.size() - budget, least_saving)) return {};
    edit.tokens = {.sent = candidate.tokens, .served = world_.count_tokens(shortened(candidate.text, edit.kept))};
    return edit;
  }

  std::span<const Text> texts_;
  const Draft& draft_;
  const Settings& settings_;
  const Surroundings& world_;
  std::vector<Candidate> candidates_;
};

}  // namespace

std::string question_in(std::span<const Text> texts) {
  std::string sure;
  std::string guessed;
  for (const Text& text : texts) {
    if (text.role != Role::user) continue;
    const Question question = find_question(text.stable());
    std::string& words = question.sure ? sure : guessed;
    for (const Span span : question.asked) {
      // The newest words matter most, so the older ones make room.
      if (words.size() + span.size() > most_query_bytes) words.clear();
      if (span.size() != 0) words.append(words.empty() ? "" : "\\n").append(span.of(text.stable()));
    }
  }
  return sure.empty() ? guessed : sure;
}

bool is_long(std::span<const Text> texts, const Settings& settings) {
  std::size_t bytes = 0;
  for (const std::size_t index : cuttable(texts, settings)) bytes += texts[index].sent().size();
  return bytes >= settings.min_tokens;
}

Cuts cut(std::span<const Text> texts, std::string_view question, const Draft& draft, const Settings& settings,
         const Surroundings& world) {
  return Cutter(texts, draft, settings, world).run(question);
}

}  // namespace warmline::paging
