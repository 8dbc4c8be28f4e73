#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "transcript/json/writer.hpp"

// All text here is escaped.
namespace warmline::translation {

struct Function {
  std::string name;
  std::string description;
  json::Value parameters;  // missing: it takes none
  bool strict = false;
};

// JSON in one spelling, however the client spaced or escaped it, for use inside a message's text.
std::string as_text(json::Value value);

// The form in which `tool_choice` names a function.
std::string named_function(std::string_view name);

// The `tool_choice` that allows only these functions. `mode` is "auto" or "required".
std::string allowing(const json::Array& functions, std::string_view mode);

// The tools of a request. Those that are shown open the prompt. Those that are loaded are defined where the history
// brings them in, which leaves the prompt before that place as it was.
class Toolbox {
 public:
  // The first definition of a name counts.
  void show(const Function& function);
  // Gives the text that defines the function to the model. The last definition of a name counts.
  std::string load(const Function& function);
  // Gives the text that tells the model. The tool stays in the prompt, but cannot be called until it is loaded again.
  std::string remove(std::string_view name);
  void leave_out(std::string_view type) { left_out_.emplace(type); }

  [[nodiscard]] bool offers(std::string_view name) const {
    return (names_.contains(name) || loaded_.contains(name)) && !removed_.contains(name);
  }
  // The functions that are left, as `tool_choice` names them. Nothing if none was removed.
  [[nodiscard]] std::optional<json::Array> remaining() const;
  [[nodiscard]] bool empty() const { return names_.empty() && loaded_.empty(); }
  [[nodiscard]] const json::Array& shown() const { return shown_; }
  [[nodiscard]] std::string loaded() const;  // a JSON array, or empty
  [[nodiscard]] std::vector<std::string> left_out() const { return {left_out_.begin(), left_out_.end()}; }

 private:
  json::Array shown_;
  std::set<std::string, std::less<>> names_;
  std::map<std::string, std::string, std::less<>> loaded_;
  std::set<std::string, std::less<>> removed_;
  std::set<std::string> left_out_;
  std::size_t loaded_bytes_ = 0;
};

}  // namespace warmline::translation
