#include "config/file/value.hpp"

#include <algorithm>
#include <set>
#include <sstream>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <re2/re2.h>
#include <yaml-cpp/eventhandler.h>

#include "base/ascii.hpp"
#include "base/files.hpp"
#include "base/typed_text.hpp"
#include "config/command_line.hpp"

namespace warmline::config {
namespace {

constexpr std::string_view file_prefix = "file:";

int line_of(const YAML::Mark& mark) { return std::max(mark.line, 0) + 1; }

std::string unknown_key(std::string_view key, const std::vector<std::string_view>& known) {
  // In "api_key:secret" the value is part of the key, and must not be shown.
  const auto name = key.substr(0, std::min<std::size_t>(key.find_first_of(":= "), 64));
  if (std::ranges::find(known, name) != known.end()) return fmt::format("write a colon and a space after '{}'", name);
  const auto typed = lowercase(name);
  const auto nearest = std::ranges::min(known, {}, [&](std::string_view k) { return edit_distance(typed, k); });
  const bool is_close = edit_distance(typed, nearest) <= (typed.size() + 1) / 3;
  const std::string hint = is_close ? fmt::format("; did you mean '{}'?", nearest) : "";
  return fmt::format("unknown key '{}'{} (valid here: {})", name, hint, fmt::join(known, ", "));
}

// The map's own entries after those that it merges in. The bound ends a map that merges itself.
std::vector<YAML::Node> merged_maps(const YAML::Node& map, const Value& owner) {
  constexpr std::size_t most_merges = 32;
  std::vector<YAML::Node> maps{map};
  for (std::size_t i = 0; i < maps.size(); ++i) {
    const YAML::Node merged = std::as_const(maps[i])["<<"];
    if (!merged) continue;
    for (const YAML::Node& each : merged.IsSequence() ? merged.as<std::vector<YAML::Node>>() : std::vector{merged}) {
      if (!each.IsMap() || maps.size() > most_merges)
        owner.fail("'<<' takes an alias of another section, or a list of them");
      maps.push_back(each);
    }
  }
  return {maps.rbegin(), maps.rend()};
}

// Notes where content starts. YAML::Load ignores all that follows the first document, and LoadAll can loop for ever.
struct ContentFinder final : YAML::EventHandler {
  std::optional<YAML::Mark> start;

  void note(const YAML::Mark& mark) { start = start.value_or(mark); }
  void OnDocumentStart(const YAML::Mark&) override {}
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark&, YAML::anchor_t) override {}
  void OnAlias(const YAML::Mark&, YAML::anchor_t) override {}
  void OnScalar(const YAML::Mark& mark, const std::string&, YAML::anchor_t, const std::string&) override { note(mark); }
  void OnSequenceStart(const YAML::Mark&, const std::string&, YAML::anchor_t, YAML::EmitterStyle::value) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(const YAML::Mark&, const std::string&, YAML::anchor_t, YAML::EmitterStyle::value) override {}
  void OnMapEnd() override {}
};

void refuse_later_documents(const std::string& yaml, const Source& source) {
  constexpr int most_documents = 8;
  std::istringstream stream(yaml);
  YAML::Parser parser(stream);
  for (int i = 0; i < most_documents; ++i) {
    ContentFinder finder;
    if (!parser.HandleNextDocument(finder)) return;
    if (i > 0 && finder.start) {
      source.fail(line_of(*finder.start), "a second YAML document starts here; check the indentation and any '---'");
    }
  }
}

// yaml-cpp does not take a lone CR for a line end. UTF-16, known by its NULs, is left unchanged.
std::string with_line_feeds(std::string_view yaml) {
  std::string text(yaml);
  if (text.find('\0') != std::string_view::npos) return text;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] != '\n') text[i] = '\n';
  }
  return text;
}

// Text pasted from a web page brings these, and the parser would blame something else.
void refuse_no_break_spaces(const std::string& yaml, const Source& source) {
  std::istringstream lines(yaml);
  std::string text;
  for (int line = 1; std::getline(lines, text); ++line) {
    const auto at = text.find("\xC2\xA0");
    if (at == std::string_view::npos) continue;
    auto before = trim(std::string_view(text).substr(0, at));
    if (before.ends_with(':')) before.remove_suffix(1);
    if (before.empty() || is_word(before, "_- ")) source.fail(line, "replace the no-break space with a plain space");
  }
}

std::string_view syntax_hint(std::string_view yaml, int line) {
  for (; line > 1 && yaml.find('\n') != std::string_view::npos; --line) yaml.remove_prefix(yaml.find('\n') + 1);
  const auto text = yaml.substr(0, yaml.find('\n'));
  if (text.starts_with("```")) return "; remove the Markdown fence";
  if (text.find('\t') != std::string_view::npos) return "; indent with spaces, not tabs";
  if (text.find(" ${") != std::string_view::npos || text.find("[${") != std::string_view::npos)
    return "; inside {} or [], put \"${NAME}\" in quotes";
  if (text.find('\\') != std::string_view::npos) return "; put text with backslashes in single quotes";
  return "";
}

}  // namespace

void Source::fail(int line, std::string_view cause) const {
  throw ConfigError(fmt::format("{}:{}: {}", name, line, cause));
}

std::string Source::error_at(const std::string& path, std::string_view cause) const {
  auto place = path;
  while (!place.empty() && !lines.contains(place)) {
    const auto cut = place.find_last_of(".[");
    place.resize(cut == std::string_view::npos ? 0 : cut);
  }
  return fmt::format("{}:{}: {}{}", name, place.empty() ? 1 : lines.at(place), path.empty() ? "" : path + ": ", cause);
}

void Source::keep(std::string error) {
  constexpr std::size_t most_errors = 50;
  if (errors.size() < most_errors) errors.push_back(std::move(error));
}

void Source::note(const Finding& finding) {
  const std::string& path = finding.path;
  const auto has_error_below = [&](const std::string& start) {
    const auto next = refused.lower_bound(start);
    return next != refused.end() && next->starts_with(start);
  };
  if (refused.contains(path) || has_error_below(path + ".") || has_error_below(path + "[")) return;
  for (std::size_t end = 0; end != std::string::npos; end = path.find_first_of(".[", end + 1)) {
    if (refused.contains(path.substr(0, end))) return;
  }
  keep(error_at(path, finding.cause));
  refused.insert(path);
}

void Value::fail(std::string_view cause) const { throw ConfigError(source_->error_at(path_, cause)); }

void Value::attempt(const std::function<void()>& read) const {
  try {
    read();
  } catch (const ConfigError& error) {
    source_->keep(error.what());
    source_->refused.insert(path_);
  }
}

Value Value::child(const YAML::Node& node, std::string path, int line) const {
  Value value(node, *source_);
  source_->lines[path] = line;
  value.path_ = std::move(path);
  return value;
}

// No error shows the text, which is usually a key.
std::string Value::file_text(std::string_view written) const {
  constexpr std::size_t max_bytes = 64 * kib;
  const std::filesystem::path file = resolved(written);
  const auto refuse = [&](std::string_view cause) { fail(fmt::format("cannot read {}: {}", file.string(), cause)); };
  if (file.empty()) fail("expected a path after ${file:");
  std::string text;
  try {
    // A pipe has nothing left at a reload, and would hold that up.
    if (std::filesystem::is_other(file) || std::filesystem::is_directory(file)) refuse("it is not a plain file");
    text = trim(with_plain_lines(read_file_or_throw(file, max_bytes)));
  } catch (const std::system_error& error) {
    refuse(error.code() == std::errc::file_too_large ? "it is larger than 64 KiB" : error.code().message());
  }
  if (!is_utf8_text(text)) refuse(not_utf8_text);
  // An empty token would ask for none.
  if (text.empty()) refuse("it is empty, as if half written");
  return text;
}

std::string Value::variable(std::string_view reference) const {
  const auto split = reference.find(":-");
  const std::string name(reference.substr(0, split));
  const bool is_file = name.starts_with(file_prefix);
  if ((!is_file && !is_word(name, "_")) || reference.find("${") != std::string_view::npos) {
    fail("expected ${NAME}, ${NAME:-default} or ${file:PATH}; write $${ for a literal ${");
  }
  if (is_file) return file_text(reference.substr(file_prefix.size()));
  const auto value = source_->env(name);
  if (split != std::string_view::npos && (!value || value->empty())) return std::string(reference.substr(split + 2));
  if (!value) fail(fmt::format("the environment variable {} is not set", name));
  return *value;
}

std::string Value::expanded(bool has_port) const {
  if (!node_.IsScalar()) fail(is_null() ? "has no value" : "expected one value, not a list or a section");
  std::string result;
  for (std::string_view rest = node_.Scalar(); !rest.empty();) {
    if (rest.starts_with("$${")) {
      result += "${";
      rest.remove_prefix(3);
    } else if (rest.starts_with("${")) {
      const auto end = rest.find('}');
      if (end == std::string_view::npos) fail("'${' has no closing '}'");
      const std::string_view reference = rest.substr(2, end - 2);
      result += has_port && reference == "PORT" ? std::string(port_placeholder) : variable(reference);
      rest.remove_prefix(end + 1);
    } else {
      result += rest.front();
      rest.remove_prefix(1);
    }
  }
  if (result.find('\0') != std::string_view::npos) fail("holds a NUL character");
  return result;
}

// The bounds end a list that holds itself through an alias.
void Value::add_words(std::size_t depth, std::vector<std::string>& words) const {
  constexpr std::size_t deepest = 4;
  constexpr std::size_t most_items = 4096;
  static const RE2 flag_and_more(R"(^--?[a-zA-Z][\w-]*\s)");
  if (is_list()) {
    if (depth > deepest || node_.size() > most_items) fail("has over 4096 words, or lists over 4 deep");
    if (depth > 0 && node_.size() == 0) fail("is an empty list");
    for (const Value& item : items()) item.add_words(depth + 1, words);
  } else if (const std::string text = expanded(true); depth > 0 && !RE2::PartialMatch(text, flag_and_more)) {
    words.push_back(text);
  } else {
    const auto split = [&](std::string_view line) { return split_words(line, source_->env("HOME").value_or("")); };
    std::ranges::move(parse(text, split), std::back_inserter(words));
  }
  if (words.size() > most_items) fail("has over 4096 words");
}

std::vector<std::string> Value::words() const {
  std::vector<std::string> result;
  add_words(0, result);
  return result;
}

std::filesystem::path Value::path() const { return resolved(text()); }

std::filesystem::path Value::resolved(std::string_view text) const {
  std::string written(trim(text));
  if (written.empty()) return {};
  if (written == "~" || written.starts_with("~/")) {
    written.replace(0, 1, variable("HOME"));
  } else if (written.starts_with('~')) {
    fail("'~user' is not supported; write the whole path");
  }
  // Not lexically_normal: dropping ".." is wrong after a symbolic link.
  std::filesystem::path result;
  for (const auto& part : source_->folder / written) {
    if (part != "." && !part.empty()) result /= part;
  }
  return result;
}

std::vector<Value> Value::items() const {
  if (!node_.IsSequence()) fail("expected a list: [a, b], or lines that start with '- '");
  std::vector<Value> result;
  for (const auto& item : node_) {
    result.push_back(child(item, fmt::format("{}[{}]", path_, result.size()), line_of(item.Mark())));
  }
  return result;
}

std::vector<Value> Value::members(const std::vector<std::string_view>& known) const {
  if (is_null()) return {};
  if (!node_.IsMap() && known.empty()) fail("expected 'key: value' pairs");
  if (!node_.IsMap()) fail(fmt::format("expected 'key: value' pairs (valid here: {})", fmt::join(known, ", ")));
  const auto label = path_.empty() ? "" : path_ + ": ";
  std::vector<Value> result;
  for (const auto& map : merged_maps(node_, *this)) {
    std::set<std::string> seen;
    for (const auto& entry : map) {
      const auto key = entry.first.Scalar();
      const int line = line_of(entry.first.Mark());
      Value member = child(entry.second, path_.empty() ? key : fmt::format("{}.{}", path_, key), line);
      member.key_ = key;
      member.attempt([&] {
        if (!seen.insert(key).second) source_->fail(line, fmt::format("{}duplicate key '{}'", label, key));
        if (key == "<<" || (path_.empty() && key.starts_with("x-"))) return;
        if (!known.empty() && std::ranges::count(known, key) == 0) source_->fail(line, label + unknown_key(key, known));
        result.push_back(member);
      });
    }
  }
  return result;
}

Value parse_document(std::string_view yaml, Source& source) {
  const auto text = with_line_feeds(yaml);
  refuse_no_break_spaces(text, source);
  try {
    refuse_later_documents(text, source);
    return {YAML::Load(text), source};
  } catch (const YAML::Exception& error) {
    const int line = line_of(error.mark);
    source.fail(line, fmt::format("invalid YAML: {}{}", error.msg, syntax_hint(text, line)));
  }
}

}  // namespace warmline::config
