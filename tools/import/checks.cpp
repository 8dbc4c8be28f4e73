#include "tools/import/checks.hpp"

#include <map>

#include "config/load.hpp"
#include "tools/import/macros.hpp"

namespace warmline::cli::importing {

void check_config(const std::string& yaml) {
  std::map<std::string, std::size_t> numbers;  // a number passes for any kind of value, and keys must differ
  const auto made_up = [&](const std::string& name) {
    return std::optional(std::to_string(numbers.try_emplace(name, numbers.size() + 1).first->second));
  };
  try {
    std::ignore = config::parse(yaml, "/", made_up);
  } catch (const config::ConfigError& error) {
    const std::string_view line = error.what();
    const std::string cause(line.substr(0, line.find('\n')).substr(line.find(' ') + 1));
    throw config::ConfigError(replaced(cause, "models[0].", ""));
  }
}

void check_model(const Tree& model) {
  Tree alone = Tree::map();
  alone.set("models", {.kind = Tree::Kind::list, .children = {model}});
  check_config(write_tree(alone));
}

}  // namespace warmline::cli::importing
