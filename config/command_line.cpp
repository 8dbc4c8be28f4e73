#include "config/command_line.hpp"

#include <algorithm>
#include <initializer_list>
#include <optional>

#include <fmt/format.h>

#include "base/ascii.hpp"
#include "config/load.hpp"
#include "config/units.hpp"

namespace warmline::config {
namespace {

bool is_blank(char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; }

// `rest` starts with the opening quote.
void take_quoted(std::string_view& rest, std::string& word) {
  const char quote = rest.front();
  for (std::size_t at = 1; at < rest.size(); ++at) {
    if (rest[at] == quote) return rest.remove_prefix(at + 1);
    const bool escapes = quote == '"' && rest[at] == '\\' && rest.find_first_of("\"\\$`", at + 1) == at + 1;
    word += rest[escapes ? ++at : at];
  }
  throw ConfigError(fmt::format("a {} is not closed", quote));
}

std::string take_word(std::string_view& rest) {
  std::string word;
  while (!rest.empty() && !is_blank(rest.front())) {
    const char c = rest.front();
    if (c == '"' || c == '\'') {
      take_quoted(rest, word);
      continue;
    }
    if (std::string_view("|&;<>`").find(c) != std::string_view::npos)
      throw ConfigError(fmt::format("no shell reads it, so {} has no meaning; quote it, or run a script", c));
    rest.remove_prefix(1);
    if (c != '\\') {
      word += c;
    } else if (!rest.empty() && rest.front() != '\n' && rest.front() != '\r') {
      word += rest.front();
      rest.remove_prefix(1);
    }
  }
  return word;
}

void adopt_variables(std::vector<std::string>& words, std::vector<std::string>& env) {
  const auto first_other = std::ranges::find_if_not(words, [](std::string_view word) {
    return word.find('=') != std::string_view::npos && is_word(word.substr(0, word.find('=')), "_");
  });
  env.insert(env.begin(), words.begin(), first_other);
  words.erase(words.begin(), first_other);
}

using FlagNames = std::initializer_list<std::string_view>;

// The engine reads an underscore in a flag as a dash.
bool is_flag(std::string word, FlagNames names) {
  std::ranges::replace(word, '_', '-');
  return std::ranges::count(names, word) > 0;
}

// Removes the flag wherever it stands, and returns its last value.
std::optional<std::string> take_flag(std::vector<std::string>& args, FlagNames names) {
  std::optional<std::string> value;
  for (auto at = args.begin(); args.end() - at > 1;) {
    if (!is_flag(*at, names)) {
      ++at;
      continue;
    }
    value = at[1];
    at = args.erase(at, at + 2);
  }
  return value;
}

void adopt_files(Launch& launch) {
  std::vector<std::string>& args = launch.args;
  const auto file = take_flag(args, {"-m", "--model"});
  const auto hub_file = take_flag(args, {"-hff", "--hf-file"});
  auto repository = take_flag(args, {"-hf", "-hfr", "--hf-repo"});
  if (repository && hub_file) repository = repository->substr(0, repository->find(':')) + ":" + *hub_file;
  if (launch.model.empty() && file) launch.model = std::filesystem::absolute(*file);
  if (launch.model.empty() && repository) launch.model = "hf:" + *repository;
  const auto draft = take_flag(args, {"-hfd", "-hfrd", "--hf-repo-draft", "--spec-draft-hf"});
  if (launch.draft.empty() && draft) launch.draft = "hf:" + *draft;
}

// The engine's slots share one context, unless it is told their number. Each of warmline's has a context of its own,
// so one slot stands for those that share.
void adopt_sizes(Launch& launch) {
  std::vector<std::string>& args = launch.args;
  const bool is_unified =
      std::erase_if(args, [](const std::string& w) { return is_flag(w, {"-kvu", "--kv-unified"}); }) > 0;
  const std::string slots = take_flag(args, {"-np", "--parallel"}).value_or("-1");
  const auto context = take_flag(args, {"-c", "--ctx-size"});
  const std::size_t shares = is_unified || slots == "-1" ? 1 : parse_count(slots);
  if (context || slots != "-1") launch.slots = shares;
  if (context && shares > 0) launch.context = (parse_tokens(*context) + shares - 1) / shares;
}

}  // namespace

std::vector<std::string> split_words(std::string_view line, std::string_view home) {
  std::vector<std::string> words;
  for (std::string_view rest = line; !rest.empty();) {
    // Where YAML has folded the lines, a blank follows the backslash that ended one.
    if (is_blank(rest.front()) || (rest.front() == '\\' && (rest.size() == 1 || is_blank(rest[1])))) {
      rest.remove_prefix(1);
    } else if (rest.front() == '#') {
      rest.remove_prefix(std::min(rest.find('\n'), rest.size()));
    } else {
      const bool is_in_home = rest.starts_with("~/") && !home.empty();
      words.push_back(take_word(rest));
      if (is_in_home) words.back().replace(0, 1, home);
    }
  }
  return words;
}

void adopt_command_line(Launch& launch) {
  namespace fs = std::filesystem;
  std::vector<std::string>& args = launch.args;
  adopt_variables(launch.command, launch.env);
  adopt_variables(args, launch.env);
  if (args.empty() || !fs::path(args.front()).filename().string().starts_with("llama-server")) return;
  if (launch.binary.empty() && args.front().find('/') != std::string_view::npos)
    launch.binary = fs::absolute(args.front());
  args.erase(args.begin());
  take_flag(args, {"--host", "--port"});
  adopt_files(launch);
  adopt_sizes(launch);
}

}  // namespace warmline::config
