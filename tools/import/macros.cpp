#include "tools/import/macros.hpp"

#include <fmt/format.h>

#include "base/ascii.hpp"
#include "config/load.hpp"

namespace warmline::cli::importing {
namespace {

constexpr std::size_t deepest_macro = 32;
constexpr std::size_t longest_macro_name = 128;
constexpr std::string_view variable_prefix = "env.";

// The name in the reference that `text` starts with, or nothing.
std::string_view referenced_name(std::string_view text) {
  const std::size_t end = text.substr(0, longest_macro_name).find('}');
  if (!text.starts_with("${") || end == std::string_view::npos) return {};
  const std::string_view name = text.substr(2, end - 2);
  const bool is_variable = name.starts_with(variable_prefix) && is_word(name.substr(variable_prefix.size()), "_");
  return is_variable || is_word(name, "_-") ? name : std::string_view();
}

}  // namespace

Macros::Macros(const Tree& definitions, std::size_t& budget) : budget_(&budget) {
  for (const Tree& macro : definitions.children) definitions_[macro.key] = &macro;
}

Macros Macros::for_model(const Tree& model) const {
  Macros own(model["macros"], *budget_);
  own.definitions_.insert(definitions_.begin(), definitions_.end());
  own.spend(own.definitions_.size());
  own.model_id_ = as_literal(model.key);
  return own;
}

const Tree* Macros::find(std::string_view name) const {
  const auto found = definitions_.find(name);
  return found == definitions_.end() ? nullptr : found->second;
}

void Macros::spend(std::size_t cost) {
  if (cost > *budget_) throw config::ConfigError("the macros expand to too much text");
  *budget_ -= cost;
}

void Macros::append_reference(const std::string& name, std::size_t depth, std::string& out) {
  if (depth > deepest_macro) throw config::ConfigError(fmt::format("the macro '{}' holds itself", name));
  if (const Tree* macro = find(name)) {
    used_.insert(name);
    append(macro->text, depth + 1, out);
  } else if (name == "MODEL_ID") {
    spend(model_id_.size());
    out += model_id_;
  } else if (name.starts_with(variable_prefix)) {
    out += "${" + name.substr(variable_prefix.size()) + "}";
  } else {
    if (name != "PORT" && name != "PID") undefined_.insert(name);
    out += (is_word(name, "_") ? "${" : "$${") + name + "}";
  }
}

void Macros::append(std::string_view text, std::size_t depth, std::string& out) {
  spend(text.size() + 1);
  for (std::size_t at = text.find("${"); at != std::string_view::npos; at = text.find("${")) {
    out += text.substr(0, at);
    const std::string name(referenced_name(text.substr(at)));
    text.remove_prefix(at + (name.empty() ? 2 : name.size() + 3));
    if (name.empty()) out += "$${";
    if (!name.empty()) append_reference(name, depth, out);
  }
  out += text;
}

std::string Macros::expand(std::string_view text) {
  std::string out;
  append(text, 0, out);
  return out;
}

Tree Macros::expand(const Tree& value) {
  Tree out{.kind = value.kind, .text = expand(value.text), .key = value.key};
  // The expansion above has shown that this chain ends.
  for (const Tree* link = &value; link != nullptr;) {
    out.kind = link->kind;
    const std::string_view name = referenced_name(link->text);
    link = !name.empty() && name.size() + 3 == link->text.size() ? find(name) : nullptr;
  }
  for (const Tree& child : value.children) out.children.push_back(expand(child));
  return out;
}

std::string as_literal(std::string text) { return replaced(std::move(text), "${", "$${"); }

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

}  // namespace warmline::cli::importing
