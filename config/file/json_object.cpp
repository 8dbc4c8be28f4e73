#include "config/file/json_object.hpp"

#include <map>

#include <re2/re2.h>

#include "base/ascii.hpp"
#include "transcript/json/text.hpp"

namespace warmline::config {
namespace {

// Aliases can make a short file stand for an endless value.
constexpr std::size_t deepest_json = 32;
constexpr std::size_t longest_json = 256 * kib;

std::string json_scalar(const Value& value) {
  static const RE2 number(R"((?:\+|(-))?0*(\d*)(?:\.(\d*))?([eE][-+]?\d+)?)");
  const std::string text = value.text();
  if (value.is_quoted()) return json::quote(text);
  if (std::string word = lowercase(text); word == "true" || word == "false") return word;
  std::string sign;
  std::string whole;
  std::string fraction;
  std::string exponent;
  const bool is_number = RE2::FullMatch(text, number, &sign, &whole, &fraction, &exponent) &&
                         text.find_first_of("0123456789") < text.size() - exponent.size();
  if (!is_number) return json::quote(text);
  return sign + (whole.empty() ? "0" : whole) + (fraction.empty() ? "" : "." + fraction) + exponent;
}

void write_json(const Value& value, std::size_t depth, std::string& out);

void write_members(const Value& section, std::size_t depth, std::string& out) {
  const std::vector<Value> members = section.members({});
  std::map<std::string, const Value*> last;
  for (const Value& member : members) last[member.key()] = &member;
  out += '{';
  for (const Value& member : members) {
    if (last[member.key()] != &member) continue;  // it was merged in, and is overridden
    out.append(out.ends_with('{') ? "" : ",").append(json::quote(member.key())).append(":");
    write_json(member, depth + 1, out);
  }
  out += '}';
}

void write_json(const Value& value, std::size_t depth, std::string& out) {
  if (depth > deepest_json || out.size() > longest_json)
    value.fail("is nested over 32 deep, or is over 256KiB as JSON");
  if (value.is_null()) {
    out += "null";
  } else if (value.is_scalar()) {
    out += json_scalar(value);
  } else if (value.is_list()) {
    out += '[';
    for (const Value& item : value.items()) write_json(item, depth + 1, out.append(out.ends_with('[') ? "" : ","));
    out += ']';
  } else {
    write_members(value, depth, out);
  }
}

}  // namespace

std::string json_object(const Value& section) {
  std::string out;
  write_members(section, 0, out);
  return out;
}

std::string json_numbers(const Value& section) {
  for (const Value& member : section.members({})) {
    if (!member.is_scalar() || json_scalar(member).find_first_of("-0123456789") != 0) member.fail("expected a number");
  }
  return json_object(section);
}

}  // namespace warmline::config
