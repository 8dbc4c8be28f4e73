#include "transcript/json/outline.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include <simdjson.h>

#include "base/error.hpp"
#include "transcript/json/excerpt.hpp"
#include "transcript/json/text.hpp"

namespace warmline::json {
namespace {

namespace ondemand = simdjson::ondemand;
static_assert(padding >= simdjson::SIMDJSON_PADDING);

// A parser keeps about six bytes per byte of its largest text, so only small ones stay with their thread.
constexpr std::size_t kept_parser_bytes = std::size_t{2} << 20U;

// What the parser sees in place of the known elements. No text that follows can make it another value.
constexpr std::string_view placeholder = "{}";
constexpr std::size_t known_depth = 3;  // in an array of the root

[[noreturn]] void refuse(const std::string& cause) {
  throw Error(400, "invalid_json", "the body is not valid JSON: " + cause);
}

void check(simdjson::error_code error) {
  if (error != simdjson::SUCCESS) refuse(simdjson::error_message(error));
}

bool is_space(char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; }

std::string_view without_trailing_space(std::string_view text) {
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

bool is_number(std::string_view text) {
  const auto skip = [&](std::string_view any) {
    const bool found = !text.empty() && any.find(text.front()) != std::string_view::npos;
    if (found) text.remove_prefix(1);
    return found;
  };
  const auto digits = [&] {
    const std::size_t before = text.size();
    while (!text.empty() && text.front() >= '0' && text.front() <= '9') text.remove_prefix(1);
    return text.size() != before;
  };
  skip("-");
  if (!skip("0") && !digits()) return false;
  if (skip(".") && !digits()) return false;
  if (skip("eE")) {
    skip("+-");
    if (!digits()) return false;
  }
  return text.empty();
}

Kind atom_kind(std::string_view token) {
  if (is_number(token)) return Kind::number;
  if (token == "true" || token == "false") return Kind::boolean;
  if (token != "null") refuse("it holds something that is no JSON value");
  return Kind::null;
}

// Most objects have few keys, which differ in their length or their first letter.
bool may_repeat_a_key(Value object) {
  std::uint64_t seen = 0;
  for (const Value member : object) {
    const std::string_view name = member.name();
    const std::size_t letter = name.empty() ? 0 : static_cast<unsigned char>(name.front());
    const std::uint64_t bit = std::uint64_t{1} << ((letter + (name.size() * 7)) % 64);
    if ((seen & bit) != 0) return true;
    seen |= bit;
  }
  return false;
}

}  // namespace

// Walks the text once with simdjson's On-Demand parser, which checks only what it visits.
class Outline::Builder {
 public:
  // `padded` holds the bytes of `text`, with room after them, and with the placeholder at `gap` if something is known.
  Builder(Outline& outline, std::string_view text, std::string_view padded, std::size_t gap, std::size_t max_depth)
      : outline_(outline), text_(text), padded_(padded), gap_(gap), max_depth_(max_depth) {}

  void run(ondemand::parser& parser) {
    check(parser.iterate(padded_.data(), padded_.size(), padded_.size() + padding).get(document_));
    ondemand::value root;
    check(document_.get_value().get(root));
    visit(root, {}, 1);
    if (position() != text_.size()) refuse("more text follows its end");
    if (outline_.known_.elements != 0 && !spliced_) refuse("what is known of it is no list of values");
  }

 private:
  std::size_t position() {
    const char* at = nullptr;
    return document_.current_location().get(at) == simdjson::SUCCESS ? offset(at) : text_.size();
  }

  [[nodiscard]] std::size_t offset(const char* in_padded) const {
    const auto at = static_cast<std::size_t>(in_padded - padded_.data());
    return at <= gap_ ? at : at + text_.size() - padded_.size();
  }

  void need_room(std::size_t values) const {
    if (outline_.nodes_.size() + values <= max_values) return;
    throw Error(400, "invalid_request", "the body holds more than " + std::to_string(max_values) + " JSON values");
  }

  void splice_known() {
    const Known& known = outline_.known_;
    need_room(known.excerpt->nodes_of(known.elements));
    known.excerpt->unpack(known.start, known.elements, outline_.nodes_, outline_.lone_surrogates_);
    spliced_ = true;
  }

  std::string_view canonical_form(std::string_view spelling) {
    constexpr std::size_t short_string_bytes = 16;
    const bool plain = spelling.size() < short_string_bytes && std::ranges::find(spelling, '\\') == spelling.end();
    if (plain || surely_canonical(spelling)) return spelling;
    return outline_.respelled_.emplace_front(canonical(spelling, outline_.lone_surrogates_));
  }

  void visit(ondemand::value& value, std::string_view name, std::size_t depth) {
    const std::string_view token = value.raw_json_token();
    const std::size_t start = offset(&token.front());
    if (start == gap_ && depth == known_depth) return splice_known();
    const std::string_view raw = without_trailing_space(text_.substr(start, token.size()));
    const std::size_t index = outline_.nodes_.size();
    need_room(1);
    Node& node = outline_.nodes_.emplace_back();
    node.raw = raw;
    node.name = name;
    if (token.front() == '"') {
      check(value.get_raw_json_string().error());
      node.kind = Kind::string;
      node.escaped = canonical_form(raw.substr(1, raw.size() - 2));
    } else if (token.front() == '{' || token.front() == '[') {
      if (depth > max_depth_) refuse("it is nested deeper than " + std::to_string(max_depth_) + " levels");
      node.kind = token.front() == '{' ? Kind::object : Kind::array;
      node.kind == Kind::object ? visit_members(value, depth) : visit_elements(value, depth);
      Node& parent = outline_.nodes_[index];  // its children may have moved it
      parent.raw = without_trailing_space(text_.substr(start, position() - start));
      parent.extent = static_cast<std::uint32_t>(outline_.nodes_.size() - index);
      if (parent.kind == Kind::object && may_repeat_a_key(Value(&parent))) refuse_duplicates(Value(&parent));
    } else {
      node.kind = atom_kind(raw);
    }
  }

  void visit_elements(ondemand::value& value, std::size_t depth) {
    ondemand::array array;
    check(value.get_array().get(array));
    for (auto result : array) {
      check(result.error());
      visit(result.value_unsafe(), {}, depth + 1);
    }
  }

  void visit_members(ondemand::value& value, std::size_t depth) {
    ondemand::object object;
    check(value.get_object().get(object));
    for (auto result : object) {
      check(result.error());
      ondemand::field& field = result.value_unsafe();
      // Only space and a colon lie between the key's closing quote and the value.
      const std::size_t start = offset(field.key().raw());
      const std::size_t end = text_.rfind('"', offset(&field.value().raw_json_token().front()) - 1);
      visit(field.value(), canonical_form(text_.substr(start, end - start)), depth + 1);
    }
  }

  // Parsers disagree on which of two equal keys counts, so the proxy and a worker could read different requests.
  void refuse_duplicates(Value object) {
    names_.clear();
    for (const Value member : object) names_.push_back(member.name());
    std::ranges::sort(names_, [](std::string_view a, std::string_view b) {
      return a.size() != b.size() ? a.size() < b.size() : a < b;
    });
    if (const auto twice = std::ranges::adjacent_find(names_); twice != names_.end()) {
      refuse("the key '" + unescape(*twice).substr(0, 64) + "' appears twice in one object");
    }
  }

  Outline& outline_;
  std::string_view text_;
  std::string_view padded_;
  std::size_t gap_;
  bool spliced_ = false;
  std::size_t max_depth_;
  ondemand::document document_;
  std::vector<std::string_view> names_;
};

Outline::Outline(std::string_view text, std::size_t max_depth, std::size_t spare_capacity) {
  parse(text, max_depth, spare_capacity);
}

void Outline::parse(std::string_view text, std::size_t max_depth, std::size_t spare_capacity) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  text = without_trailing_space(text);
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  if (text.empty()) refuse("it is empty");
  if (text.front() != '{' && text.front() != '[') refuse("it is not an object");
  if (text.back() != (text.front() == '{' ? '}' : ']')) refuse("it is cut off, or more text follows its end");

  const bool skips = known_.elements != 0;
  const std::size_t gap = skips ? static_cast<std::size_t>(known_.start - text.data()) : text.size();
  const std::size_t skipped = skips ? known_.excerpt->bytes_of(known_.elements) : 0;
  if (gap + skipped > text.size()) refuse("it is cut off");
  const std::size_t size = skips ? text.size() - skipped + placeholder.size() : text.size();

  thread_local ondemand::parser kept_parser;
  thread_local std::string kept_copy;
  ondemand::parser own_parser;
  std::string own_copy;
  const bool small = size <= kept_parser_bytes;
  ondemand::parser& parser = small ? kept_parser : own_parser;
  if (parser.capacity() < size || parser.max_depth() < max_depth + 2) {
    check(parser.allocate(std::max(size, parser.capacity()), std::max(max_depth + 2, parser.max_depth())));
  }
  std::string_view padded = text;
  if (skips || spare_capacity < padding) {
    std::string& copy = (small ? kept_copy : own_copy).assign(text.substr(0, gap));
    if (skips) copy.append(placeholder).append(text.substr(gap + skipped));
    padded = std::string_view(copy.append(padding, ' ')).substr(0, size);
  }
  nodes_.reserve(16 + std::min<std::size_t>(size / 16, 48) + (size / 256) +
                 (skips ? known_.excerpt->nodes_of(known_.elements) : 0));
  Builder(*this, text, padded, gap, max_depth).run(parser);
}

Outline Outline::lenient(std::string_view text) {
  try {
    return Outline(text);
  } catch (const Error&) {
    return {};
  }
}

Outline Outline::repairing(std::string& text, std::size_t max_depth, const Known& known) {
  Outline outline;
  outline.known_ = known;
  try {
    outline.parse(text, max_depth, text.capacity() - text.size());
  } catch (const Error&) {
    if (known.elements == 0) throw;
    return repairing(text, max_depth);  // the fault may lie in what was taken as known
  }
  for (const char* place : outline.lone_surrogates_) {
    std::ranges::copy(std::string_view("\\ufffd"), text.begin() + (place - text.data()));
  }
  return outline;
}

const Node Value::missing{};

std::string Value::text() const { return unescape(escaped()); }

std::optional<double> Value::number() const {
  if (kind() != Kind::number) return std::nullopt;
  return std::strtod(std::string(raw()).c_str(), nullptr);
}

std::optional<std::size_t> Value::count() const {
  if (kind() != Kind::number) return std::nullopt;
  constexpr std::size_t exact_digits = 15;
  std::size_t whole = 0;
  if (raw().size() <= exact_digits && std::from_chars(raw().begin(), raw().end(), whole).ptr == raw().end())
    return whole;
  const double value = number().value_or(-1);
  if (value < 0 || value > 0x1p53 || value != std::floor(value)) return std::nullopt;
  return static_cast<std::size_t>(value);
}

std::size_t Value::size() const {
  std::size_t children = 0;
  for (auto at = begin(); at != end(); ++at) ++children;
  return children;
}

}  // namespace warmline::json
