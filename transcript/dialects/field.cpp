#include "transcript/dialects/field.hpp"

#include "base/error.hpp"
#include "transcript/json/text.hpp"
#include "transcript/mending.hpp"

namespace warmline::translation {
namespace {

void descend(std::string& path, std::string_view member) { path.append(path.empty() ? "" : ".").append(member); }

}  // namespace

Field Field::operator[](std::string_view member) const {
  if (!value_) return *this;
  Field child = *this;
  child.value_ = object()[member];
  child.anchor_ = value_;
  child.member_ = member;
  return child;
}

std::string_view Field::string() const {
  if (!value_.is_string()) refuse(value_ ? "must be a string" : "is required");
  return value_.escaped();
}

bool Field::flag_or(bool absent) const {
  if (!value_) return absent;
  if (value_.kind() != json::Kind::boolean) refuse("must be true or false");
  return value_.is_true();
}

json::Value Field::object() const {
  if (!value_.is_object()) refuse(value_ ? "must be an object" : "is required");
  return value_;
}

std::vector<Field> Field::elements() const {
  if (value_ && !value_.is_array()) refuse("must be an array");
  std::vector<Field> list;
  for (const json::Value element : value_) {
    Field& child = list.emplace_back(*this);
    child.value_ = child.anchor_ = element;
    child.member_ = {};
  }
  return list;
}

void Field::refuse(const std::string& complaint) const { throw bad_field(path(), complaint); }

void Field::unsupported() const {
  constexpr std::size_t quoted_bytes = 64;
  refuse("is '" + json::unescape(string()).substr(0, quoted_bytes) + "', which cannot be translated for a worker");
}

// Values lie in their text in order, so the first child that ends after the anchor starts is the one that holds it.
std::string Field::path() const {
  std::string path(root_path_);
  const char* const target = anchor_.raw().data();
  for (json::Value at = root_; at.raw().data() != target;) {
    std::size_t index = 0;
    auto child = at.begin();
    for (; (*child).raw().data() + (*child).raw().size() <= target; ++child) ++index;
    if (at.is_array()) {
      path += "[" + std::to_string(index) + "]";
    } else {
      descend(path, (*child).name());
    }
    at = *child;
  }
  if (!member_.empty()) descend(path, member_);
  return path;
}

std::string unreadable(const Field& item, const Field& cause, Age age) {
  if (age == Age::newest) cause.unsupported();
  return omission_note(item.type());
}

Field request_field(json::Value body) {
  if (!body.is_object()) throw Error(400, "invalid_request", "the body must be a JSON object");
  return Field(body);
}

}  // namespace warmline::translation
