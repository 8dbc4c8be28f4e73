#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>

#include "tools/import/tree.hpp"

// llama-swap's macros. Expanded text is spelled as warmline's config wants it: an environment variable as ${NAME}, the
// engine's port as ${PORT}, and any other "${" as "$${".
namespace warmline::cli::importing {

inline constexpr std::string_view port_macro = "${PORT}";

class Macros {
 public:
  // `budget` bounds the work of all the expansions that share it. It must outlive this, as must the definitions.
  Macros(const Tree& definitions, std::size_t& budget);
  // The macros of one model, which override these.
  [[nodiscard]] Macros for_model(const Tree& model) const;

  // These throw config::ConfigError for a macro that holds itself, and once the budget is spent.
  [[nodiscard]] std::string expand(std::string_view text);
  // A scalar that is one macro and no more takes that macro's type. Keys stay as they are.
  [[nodiscard]] Tree expand(const Tree& value);

  // The names that expansions have met so far.
  [[nodiscard]] const std::set<std::string>& used() const { return used_; }
  [[nodiscard]] const std::set<std::string>& undefined() const { return undefined_; }

 private:
  void append(std::string_view text, std::size_t depth, std::string& out);
  void append_reference(const std::string& name, std::size_t depth, std::string& out);
  [[nodiscard]] const Tree* find(std::string_view name) const;
  void spend(std::size_t cost);

  std::map<std::string, const Tree*, std::less<>> definitions_;
  std::string model_id_;
  std::size_t* budget_;
  std::set<std::string> used_;
  std::set<std::string> undefined_;
};

// Spells a text that is meant as it stands.
[[nodiscard]] std::string as_literal(std::string text);

[[nodiscard]] std::string replaced(std::string text, std::string_view from, std::string_view to);

}  // namespace warmline::cli::importing
