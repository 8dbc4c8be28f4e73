#include "transcript/json/writer.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include <fmt/format.h>

#include "transcript/json/text.hpp"

namespace warmline::json {
namespace {

constexpr std::size_t first_capacity = 120;

std::string enclosed(char opening, std::string_view inside, char closing) {
  std::string out;
  out.reserve(inside.size() + 2);
  out.append(1, opening).append(inside).append(1, closing);
  return out;
}

void append_compact(std::string& out, Value value, MemberOrder order) {
  if (!value.is_object() && !value.is_array()) {
    out += value.is_string() ? quote_escaped(value.escaped()) : std::string(value.raw());
    return;
  }
  std::vector<Value> children;
  for (const Value child : value) children.push_back(child);
  if (value.is_object() && order == MemberOrder::by_name) std::ranges::sort(children, {}, &Value::name);
  out += value.raw().front();
  for (const Value& child : children) {
    if (&child != children.data()) out += ',';
    if (value.is_object()) out.append(quote_escaped(child.name())).append(1, ':');
    append_compact(out, child, order);
  }
  out += value.raw().back();
}

}  // namespace

Object::Object(Value source, std::initializer_list<std::string_view> except) {
  if (!source.is_object()) return;
  for (const Value member : source) {
    if (std::ranges::find(except, member.name()) == except.end()) raw(member.name(), member.raw());
  }
}

// The string grows once for each member, since this writes every log line and every translated event.
Object& Object::add(std::string_view name, std::string_view quote, std::string_view value) {
  const std::string_view opening = members_.empty() ? "\"" : ",\"";
  const std::size_t before = members_.size();
  const std::size_t size = before + opening.size() + name.size() + 2 + (2 * quote.size()) + value.size();
  if (size > members_.capacity()) members_.reserve(std::max({size, 2 * before, first_capacity}));
  members_.resize(size);
  char* out = &members_[before];
  const auto put = [&](std::string_view piece) { out = std::copy(piece.begin(), piece.end(), out); };
  put(opening);
  put(name);
  put("\":");
  put(quote);
  put(value);
  put(quote);
  return *this;
}

Object& Object::raw(std::string_view name, std::string_view json) { return add(name, "", json); }

Object& Object::text(std::string_view name, std::string_view plain) { return escaped(name, escape(plain)); }

Object& Object::escaped(std::string_view name, std::string_view escaped_text) { return add(name, "\"", escaped_text); }

Object& Object::real(std::string_view name, double value) {
  return raw(name, std::isfinite(value) ? fmt::format("{}", value) : "null");
}

std::string Object::str() const { return enclosed('{', members_, '}'); }
std::string Array::str() const { return enclosed('[', elements_, ']'); }

Array& Array::raw(std::string_view json) {
  if (!elements_.empty()) elements_ += ',';
  elements_.append(json);
  return *this;
}

std::string compact(Value value, MemberOrder order) {
  std::string out;
  append_compact(out, value, order);
  return out;
}

}  // namespace warmline::json
