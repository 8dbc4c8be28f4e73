#pragma once

#include <concepts>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>

#include "transcript/json/outline.hpp"
#include "transcript/json/text.hpp"

namespace warmline::json {

// Builds a JSON object. Member names are written as they are given, so they must be escaped already.
class Object {
 public:
  Object() = default;
  // Starts from the members of `source`, except the named ones.
  Object(Value source, std::initializer_list<std::string_view> except);

  Object& raw(std::string_view name, std::string_view json);
  Object& text(std::string_view name, std::string_view plain);
  Object& escaped(std::string_view name, std::string_view escaped_text);
  Object& flag(std::string_view name, bool value) { return raw(name, value ? "true" : "false"); }
  Object& real(std::string_view name, double value);
  Object& number(std::string_view name, std::integral auto value) { return raw(name, std::to_string(value)); }
  // Writes nothing if `value` is missing or null.
  Object& copy(std::string_view name, Value value) { return value ? raw(name, value.raw()) : *this; }

  [[nodiscard]] std::string str() const;
  [[nodiscard]] const std::string& members() const { return members_; }

 private:
  Object& add(std::string_view name, std::string_view quote, std::string_view value);
  std::string members_;
};

class Array {
 public:
  Array& raw(std::string_view json);
  Array& add(const Object& object) { return raw(object.str()); }

  [[nodiscard]] bool empty() const { return elements_.empty(); }
  [[nodiscard]] std::string str() const;
  [[nodiscard]] const std::string& elements() const { return elements_; }

 private:
  std::string elements_;
};

// An array with one string for each item.
template <typename Items, typename Text = std::identity>
[[nodiscard]] std::string array_of_texts(const Items& items, Text text_of = {}) {
  Array all;
  for (const auto& item : items) all.raw(quote(std::invoke(text_of, item)));
  return all.str();
}

enum class MemberOrder : bool { as_given, by_name };

// The value without spacing, and with its strings in their canonical spelling.
std::string compact(Value value, MemberOrder order = MemberOrder::as_given);

}  // namespace warmline::json
