#pragma once

#include <deque>
#include <set>
#include <string>
#include <string_view>

#include "transcript/paging/texts.hpp"
#include "transcript/paging/view.hpp"

namespace warmline::paging {

// A view laid over one request. It refers to the conversation and the hasher.
class Draft {
 public:
  struct Entry {
    Edit edit;
    Text text;
    std::string served;

    // What the edit's offsets count in.
    [[nodiscard]] std::string_view source() const { return edit.original.empty() ? text.stable() : edit.original; }
  };

  Draft(const KeyedTranscript& conversation, const Hasher& hasher) : conversation_(conversation), hasher_(hasher) {}

  // Checks every edit against the request, down to the bytes that it gives. If one fails, the draft stays empty.
  bool restore(const View& view);
  // Completes a new edit of `text`. Its offsets count in the text as it was sent.
  void add(Edit edit, const Text& text);

  [[nodiscard]] const std::deque<Entry>& entries() const { return entries_; }
  [[nodiscard]] bool covers(const Text& text) const { return places_.contains({text.link, text.ordinal}); }
  [[nodiscard]] std::string excerpts(const Edit& edit) const;
  [[nodiscard]] View view() const;
  // The request with each edit in place, and every other byte as it was. Empty if there are no edits.
  [[nodiscard]] std::string body() const;

 private:
  bool restore_edit(const Edit& edit, std::span<const Text> texts);
  [[nodiscard]] std::string render(const Entry& entry) const;

  const KeyedTranscript& conversation_;
  const Hasher& hasher_;
  std::deque<Entry> entries_;
  std::set<std::pair<std::size_t, std::size_t>> places_;
};

}  // namespace warmline::paging
