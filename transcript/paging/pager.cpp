#include "transcript/paging/pager.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "transcript/paging/cutter.hpp"
#include "transcript/paging/draft.hpp"
#include "transcript/paging/question.hpp"
#include "transcript/paging/recall.hpp"

namespace warmline::paging {
namespace {

class Pager {
 public:
  Pager(const KeyedTranscript& conversation, std::span<const Key> keys, const Hasher& hasher, const Settings& settings,
        const Surroundings& world)
      : conversation_(conversation),
        links_(conversation.canonical.links),
        keys_(keys),
        settings_(settings),
        world_(world),
        turn_(conversation.newest_turn()),
        draft_(conversation, hasher) {}

  Decision run(const View& stored) {
    if (!stored.empty() && !was_served_whole(stored)) decision_.broken = !draft_.restore(stored);
    decision_.ends_views = decision_.broken;
    if (!has_view() && !may_page(conversation_, settings_)) return std::move(decision_);
    if (!turn_.readable) return hand_back(PagingOutcome::unreadable_turn);
    // The last reply itself may be unknown: one that was cut short is not recorded.
    if (!has_view() && world_.known_links({}) + 1 < turn_.first) return hand_back(PagingOutcome::cold_history);
    try {
      extend();
    } catch (const ScorerError& error) {
      decision_.failure = error.what();
      if (!settings_.fail_closed) return hand_back(PagingOutcome::scorer_failed);
      throw Error(503, "scorer_failed", "the reranker that paging needs has failed: " + decision_.failure);
    }
    for (const Draft::Entry& entry : draft_.entries()) decision_.whole += entry.edit.tokens;
    if (has_view() && decision_.outcome == PagingOutcome::none) decision_.outcome = PagingOutcome::continued;
    decision_.body = draft_.body();
    return std::move(decision_);
  }

 private:
  [[nodiscard]] bool has_view() const { return !draft_.entries().empty(); }

  // A reply to the whole text shows that this conversation has left the view, which may live on for a fork.
  [[nodiscard]] bool was_served_whole(const View& view) const {
    const std::size_t known = std::min(world_.known_links({}), links_.size());
    for (std::size_t i = view.front().link; i < known; ++i) {
      if (links_[i].role == Role::assistant) return true;
    }
    return false;
  }

  Decision hand_back(PagingOutcome why) {
    decision_.outcome = why;
    decision_.ends_views = true;
    return std::move(decision_);
  }

  // The first link of the turn that the view has not decided on yet. A retry has none.
  [[nodiscard]] std::size_t first_undecided() const {
    std::size_t first = turn_.end;
    while (first > turn_.first && !(has_view() && keys_[first - 1] == draft_.entries().back().edit.turn)) --first;
    return first;
  }

  // A tool result, or a paste that comes without words, answers to the latest question before it.
  [[nodiscard]] std::string question_for_cutting() const {
    const std::vector<Text> texts = conversation_.texts(turn_.first, turn_.end);
    const auto is_result = [](const Text& text) { return text.role == Role::tool; };
    const auto asks = [&](const Text& text) { return !is_result(text) && find_question(text.stable()).sure; };
    std::string question = question_in(texts);
    if (std::ranges::none_of(texts, is_result) && std::ranges::any_of(texts, asks)) return question;
    std::size_t end = turn_.first;
    while (end > 0 && links_[end - 1].role != Role::user) --end;
    std::size_t first = end;
    while (first > 0 && links_[first - 1].role == Role::user) --first;
    const std::string earlier = question_in(conversation_.texts(first, end));
    return question.append(question.empty() || earlier.empty() ? "" : "\\n").append(earlier);
  }

  void extend() {
    std::vector<Text> texts = conversation_.texts(first_undecided(), turn_.end);
    const auto is_question = [](const Text& text) { return text.role == Role::user; };
    const bool was_long = is_long(texts, settings_);
    if (!was_long && std::ranges::none_of(texts, is_question)) return;
    const std::size_t known = world_.known_links(draft_.body());
    std::erase_if(texts, [&](const Text& text) { return text.link < known; });

    Cuts cuts = cut(texts, was_long ? question_for_cutting() : "", draft_, settings_, world_);
    decision_.outcome = was_long && !is_long(texts, settings_) ? PagingOutcome::cached : cuts.outcome;
    const auto asker = std::ranges::find_if(texts, is_question);
    if (asker != texts.end()) add_excerpts(cuts.edits[static_cast<std::size_t>(asker - texts.begin())], texts);

    const std::size_t before = draft_.entries().size();
    for (std::size_t i = 0; i < texts.size(); ++i) {
      Edit& edit = cuts.edits[i];
      if (edit.kept.empty() && edit.excerpts.empty()) continue;
      edit.turn = keys_[turn_.end - 1];
      decision_.added += edit.tokens;
      draft_.add(std::move(edit), texts[i]);
    }
    if (draft_.entries().size() > before) decision_.grown = draft_.view();
  }

  void add_excerpts(Edit& edit, std::span<const Text> texts) {
    if (!has_view()) return;
    edit.excerpts = recall(conversation_, draft_, question_in(texts), settings_, world_);
    if (edit.excerpts.empty()) return;
    edit.tokens.recalled = world_.count_tokens(draft_.excerpts(edit));
    if (decision_.outcome != PagingOutcome::paged) decision_.outcome = PagingOutcome::recalled;
  }

  const KeyedTranscript& conversation_;
  const std::vector<Link>& links_;
  std::span<const Key> keys_;
  const Settings& settings_;
  const Surroundings& world_;
  NewestTurn turn_;
  Draft draft_;
  Decision decision_;
};

}  // namespace

Decision page(const KeyedTranscript& conversation, std::span<const Key> keys, const View& stored, const Hasher& hasher,
              const Settings& settings, const Surroundings& world) {
  return Pager(conversation, keys, hasher, settings, world).run(stored);
}

bool may_page(const KeyedTranscript& conversation, const Settings& settings) {
  if (conversation.transcript.request().raw().size() < settings.min_tokens) return false;
  const NewestTurn turn = conversation.newest_turn();
  return is_long(conversation.texts(turn.first, turn.end), settings);
}

std::size_t estimate_tokens(std::string_view text) {
  // In twelfths of a token: letters merge into long tokens, and digits and punctuation hardly merge.
  std::size_t twelfths = 0;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool letter = (byte | 0x20U) >= 'a' && (byte | 0x20U) <= 'z';
    twelfths += byte == ' ' ? 1 : letter || byte >= 0x80 ? 3 : 8;
  }
  return twelfths / 12;
}

}  // namespace warmline::paging
