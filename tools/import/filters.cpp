#include "tools/import/filters.hpp"

#include <algorithm>
#include <set>
#include <sstream>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/ascii.hpp"
#include "config/load.hpp"
#include "tools/import/checks.hpp"

namespace warmline::cli::importing {
namespace {

constexpr std::size_t most_changes = 256;
constexpr std::size_t longest_member_path = 24;

using MemberPath = std::vector<std::string>;

// A key of a filter is a path, with dots between its names.
MemberPath member_path(std::string_view key) {
  MemberPath path(1);
  for (std::size_t at = 0; at < key.size(); ++at) {
    if (key[at] == '.') {
      path.emplace_back();
    } else {
      path.back() += key[key[at] == '\\' && at + 1 < key.size() ? ++at : at];
    }
  }
  return path;
}

bool is_within(const MemberPath& path, const MemberPath& outer) {
  return path.size() >= outer.size() && std::equal(outer.begin(), outer.end(), path.begin());
}

// What happens to one member that is no object. A null removes it.
struct Change {
  MemberPath path;
  Tree value;
  bool is_forced = true;
};

void write_change(const Change& change, Tree& owner) {
  Tree* section = &owner.section(change.is_forced ? "set" : "default");
  for (std::size_t i = 0; i + 1 < change.path.size(); ++i) section = &section->section(change.path[i]);
  section->set(change.path.back(), change.value);
}

// Why warmline cannot make the change. Empty if it can.
std::string objection_to_change(const Change& change) {
  if (std::ranges::any_of(change.path, [](const std::string& name) { return is_digits(name) || name == "-1"; }))
    return "it names an item of a list";
  Tree model = Tree::map();
  model.set("name", Tree::string("m"));
  model.set("workers", Tree::list({"localhost:1"}));
  write_change(change, model);
  try {
    check_model(model);
    return {};
  } catch (const config::ConfigError& error) {
    return error.what();
  }
}

// The sum of the filters that a request passes, in their order.
class Changes {
 public:
  explicit Changes(Notes& notes) : notes_(&notes) {}

  void strip(const std::string& names) {
    std::istringstream list(names);
    for (std::string name; std::getline(list, name, ',');) apply(trim(name), {}, true);
  }

  // A key that ends in '?' only fills in what is missing.
  void set(const Tree& params) {
    for (const Tree& param : params.children) {
      if (!param.key.ends_with('?')) apply(param.key, param, true);
    }
    for (const Tree& param : params.children) {
      if (param.key.ends_with('?')) apply(std::string_view(param.key).substr(0, param.key.size() - 1), param, false);
    }
  }

  [[nodiscard]] const std::vector<Change>& all() const { return changes_; }
  [[nodiscard]] const Change* find(const MemberPath& path) const {
    const auto found = std::ranges::find(changes_, path, &Change::path);
    return found == changes_.end() ? nullptr : &*found;
  }
  // Whether nothing of the client's is left there.
  [[nodiscard]] bool overwrites(const MemberPath& path) const {
    return std::ranges::any_of(overwritten_, [&](const MemberPath& outer) { return is_within(path, outer); });
  }

 private:
  void apply(std::string_view key, const Tree& value, bool is_forced) {
    const MemberPath path = member_path(key);
    if (key.empty() || key == "model") return;  // llama-swap protects it too
    if (overwritten_.size() > most_changes || path.size() > longest_member_path)
      throw config::ConfigError("its filters are too large");
    if (const std::string objection = objection_to_change({path, value, is_forced}); !objection.empty()) {
      notes_->push_back(fmt::format("The filter on {} is left out: {}.", key, objection));
      return;
    }
    const auto defines = [&](const Change& c) { return !c.value.is_null() && is_within(c.path, path); };
    if (!is_forced && std::ranges::any_of(changes_, defines)) return;
    is_forced = is_forced || overwrites(path);
    std::erase_if(changes_, [&](const Change& c) { return is_within(c.path, path) || is_within(path, c.path); });
    if (is_forced) overwritten_.push_back(path);
    add_leaves(path, value, is_forced);
  }

  void add_leaves(const MemberPath& path, const Tree& value, bool is_forced) {
    if (changes_.size() > most_changes) throw config::ConfigError("its filters are too large");
    if (!value.is_map() || value.children.empty()) return changes_.push_back({path, value, is_forced});
    for (const Tree& member : value.children) {
      MemberPath inner = path;
      inner.push_back(member.key);
      add_leaves(inner, member, is_forced);
    }
  }

  std::vector<Change> changes_;
  std::vector<MemberPath> overwritten_;
  Notes* notes_;
};

// warmline does not merge these objects, so a preset that changes a part of one must hold all of it.
void complete_unmerged_objects(const Changes& wanted, Tree& preset) {
  static const std::set<std::string_view> unmerged{"response_format", "json_schema", "structured_outputs",
                                                   "tool_choice", "thinking"};
  Tree all = Tree::map();
  for (const Change& change : wanted.all()) write_change(change, all);
  for (Tree& section : preset.children) {
    for (Tree& member : section.children) {
      const Tree& whole = all[section.key][member.key];
      if (unmerged.contains(member.key) && whole.is_map()) member = whole;
    }
  }
}

// A preset's changes come on top of the model's. `stuck` gets those of the model's that it cannot undo.
Tree preset_between(const Changes& model, const Changes& wanted, std::vector<std::string>& stuck) {
  Tree preset = Tree::map();
  for (const Change& change : model.all()) {
    const auto covers = [&](const Change& c) {
      return (c.is_forced || !change.is_forced) && (is_within(change.path, c.path) || is_within(c.path, change.path));
    };
    if (std::ranges::any_of(wanted.all(), covers)) continue;
    if (wanted.overwrites(change.path)) {
      write_change({.path = change.path}, preset);
    } else {
      stuck.push_back(fmt::to_string(fmt::join(change.path, ".")));
    }
  }
  for (const Change& change : wanted.all()) {
    const Change* inherited = model.find(change.path);
    if (inherited == nullptr || inherited->is_forced != change.is_forced || !inherited->value.equals(change.value))
      write_change(change, preset);
  }
  complete_unmerged_objects(wanted, preset);
  return preset;
}

}  // namespace

void translate_filters(const Tree& filters, const std::string& id, const std::vector<OtherName>& others, Tree& model,
                       Notes& notes) {
  Changes common(notes);
  common.strip(filters[filters["stripParams"].text.empty() ? "strip_params" : "stripParams"].text);
  common.set(filters["setParams"]);
  const auto changes_for = [&](const std::string& name) {
    Changes changes = common;
    changes.set(filters["setParamsByID"][name]);
    return changes;
  };

  const Changes own = changes_for(id);
  Tree aliases = Tree::list();
  Tree presets = Tree::map();
  for (const OtherName& other : others) {
    std::vector<std::string> stuck;
    Tree preset = preset_between(own, changes_for(other.acts_as), stuck);
    if (preset.children.empty()) aliases.children.push_back(Tree::string(other.name));
    presets.set_unless_empty(other.name, std::move(preset));
    if (!stuck.empty())
      notes.push_back(
          fmt::format("Requests for {} now get the model's own {} too.", other.name, fmt::join(stuck, ", ")));
  }
  model.set_unless_empty("aliases", std::move(aliases));
  for (const Change& change : own.all()) write_change(change, model);
  model.set_unless_empty("presets", std::move(presets));
}

}  // namespace warmline::cli::importing
