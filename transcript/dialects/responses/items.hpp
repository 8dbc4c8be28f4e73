#pragma once

#include <string_view>
#include <unordered_set>

#include "transcript/dialects/field.hpp"
#include "transcript/dialects/history.hpp"
#include "transcript/dialects/responses/tools.hpp"

namespace warmline::translation {

// A reasoning item starts a reply, unless its `encrypted_content` is this. Clients return that member untouched.
inline constexpr std::string_view continued_reasoning = "continued";

// An item's type, which messages and references may leave out.
std::string_view item_type(const Field& item);

// Reads the items of a Responses conversation, oldest first, into its history and tools.
class ItemReader {
 public:
  ItemReader(const Field& request, History& history, ResponsesToolbox& tools);

  void read(const Field& item, Age age);
  // A client that lost a stream resends with the finished items of its reply last. In this dialect that asks for a
  // new reply, so a user message is put after them, both then and when more has followed.
  void end_reply();
  // From here on, a result is refused unless an item before it is its call.
  void require_calls_for_results() { requires_calls_ = true; }

  // The request's own settings, unless a configuration_update item has replaced them.
  [[nodiscard]] const Field& effort() const { return effort_; }
  [[nodiscard]] const Field& format() const { return format_; }

 private:
  void read_message(const Field& item, bool after_text, Age age);
  void read_reasoning(const Field& item, bool after_note);
  void read_call(const Field& item, std::string_view arguments);
  void read_result(const Field& item);
  void read_update(const Field& item);
  void read_other(const Field& item);

  History& history_;
  ResponsesToolbox& tools_;
  Field effort_;
  Field format_;
  std::unordered_set<std::string_view> call_ids_;
  bool requires_calls_ = false;
  bool after_text_ = false;    // the last item was an assistant message
  bool after_note_ = false;    // or it stands for a hosted call, so its reply goes on
  bool is_compacted_ = false;  // so what opens the input may have come later
};

}  // namespace warmline::translation
