#include <algorithm>
#include <optional>

#include "base/typed_text.hpp"
#include "config/command_line.hpp"
#include "config/load.hpp"
#include "tests/fuzz/targets.hpp"
#include "tools/import/llama_swap.hpp"
#include "tools/import/tree.hpp"
#include "tools/import/words.hpp"

namespace warmline::fuzz {
namespace {

void write_as_yaml(const std::string& text) {
  using cli::importing::Tree;
  Tree root = Tree::map();
  root.set("block", Tree::string(text));
  root.section("outer").set("list", Tree::list({text, "x"}));
  const Tree read = cli::importing::read_tree(cli::importing::write_tree(root), "new");
  const std::vector<Tree>& items = read["outer"]["list"].children;
  promise(read["block"].text == text && items.size() == 2 && items.front().text == text, "a text is written as it is");
}

}  // namespace

// A llama-swap config. Any text is also tried as a value, and as a command.
void import_file(std::string_view input) {
  if (is_utf8_text(input)) write_as_yaml(std::string(input));
  const cli::importing::Words words = cli::importing::split_command(input);
  promise(config::split_words(cli::importing::wrapped_command(words), "/home") == words, "a command keeps its words");
  std::optional<cli::Imported> imported;
  try {
    imported = cli::import_llama_swap(input, "file");
  } catch (const config::ConfigError&) {
    return;
  }
  const auto is_control = [](unsigned char c) { return c < ' ' && c != '\n'; };
  promise(std::ranges::none_of(imported->yaml, is_control), "the config cannot drive a terminal");
  promise(cli::importing::read_tree(imported->yaml, "new")["models"].children.size() == imported->models,
          "no text becomes a model");
}

}  // namespace warmline::fuzz
