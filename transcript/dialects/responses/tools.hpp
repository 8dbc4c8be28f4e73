#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "transcript/dialects/field.hpp"
#include "transcript/dialects/history.hpp"
#include "transcript/dialects/responses/request.hpp"
#include "transcript/dialects/toolbox.hpp"

namespace warmline::translation {

inline constexpr std::string_view search_tool_name = "tool_search";
// A custom tool takes free text, so it becomes a function with this one parameter.
inline constexpr std::string_view custom_parameter = "input";

// What a worker calls a tool. It depends on no tool list, since a history may be replayed without one.
std::string flat_name(std::string_view group, std::string_view name);

// Turns the tools of a Responses request into functions, and remembers what each stands for.
class ResponsesToolbox {
 public:
  // Tools for the top of the prompt. Deferred ones wait for the client's search, if it offers one.
  void show(const Field& tools, bool came_later = false);
  // Tools that arrive in the middle of the history. Gives the text that defines them.
  Content load(const Field& tools);
  // The `tools` of a configuration_update item. Gives the text that tells the model.
  Content update(const Field& change);

  // The chat form of `tool_choice`, or empty.
  [[nodiscard]] std::string choice(const Field& choice) const;
  [[nodiscard]] const Toolbox& toolbox() const { return toolbox_; }
  [[nodiscard]] const ResponsesTools& origins() const { return origins_; }

 private:
  struct Entry {
    Function function;
    bool deferred = false;
  };

  std::vector<Entry> flatten(const Field& tools);
  void flatten_one(const Field& tool, std::vector<Entry>& entries);
  std::vector<std::string> referred_names(const Field& reference);
  std::vector<std::string> known_names();
  [[nodiscard]] std::string choice_among_remaining(std::string_view mode, const Field& choice) const;
  Entry entry(const Field& tool, std::string_view group);
  [[nodiscard]] std::string chosen(const Field& tool) const;

  Toolbox toolbox_;
  ResponsesTools origins_;
  std::map<std::string, Function, std::less<>> functions_;  // by flat name, as each was last defined
  std::size_t listed_names_ = 0;
};

}  // namespace warmline::translation
