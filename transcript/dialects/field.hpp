#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "transcript/json/outline.hpp"

namespace warmline::translation {

// A value of a request that can name itself in a refusal. Its path is worked out only then.
//
// The accessors throw Error (400) for a value of another kind. Null counts as absent.
class Field {
 public:
  explicit Field(json::Value root, std::string_view root_path = {})
      : value_(root), anchor_(root), root_(root), root_path_(root_path) {}

  Field operator[](std::string_view member) const;
  const json::Value* operator->() const { return &value_; }
  json::Value operator*() const { return value_; }
  explicit operator bool() const { return static_cast<bool>(value_); }

  [[nodiscard]] std::string_view string() const;  // escaped
  [[nodiscard]] std::string_view string_or(std::string_view absent = {}) const { return value_ ? string() : absent; }
  [[nodiscard]] std::string_view type() const { return (*this)["type"].string(); }
  [[nodiscard]] bool flag_or(bool absent) const;
  [[nodiscard]] json::Value object() const;
  [[nodiscard]] std::vector<Field> elements() const;  // none if absent

  [[noreturn]] void refuse(const std::string& complaint) const;
  // For a string that is none of the values with a translation.
  [[noreturn]] void unsupported() const;

 private:
  [[nodiscard]] std::string path() const;

  json::Value value_;
  json::Value anchor_;       // this value, or the one that it is a member of
  std::string_view member_;  // its name in `anchor_`, in the second case
  json::Value root_;
  std::string_view root_path_;
};

// What a user has just attached is refused if no worker can read it. Anything else would come again on every turn.
enum class Age : std::uint8_t { old, newest };

// The note that stands for an old item or part. For the newest it throws Error (400), which names `cause`.
std::string unreadable(const Field& item, const Field& cause, Age age);

// Throws Error (400) unless `body` is an object.
Field request_field(json::Value body);

}  // namespace warmline::translation
