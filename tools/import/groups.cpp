#include "tools/import/groups.hpp"

#include <algorithm>
#include <bitset>
#include <map>
#include <set>

#include <fmt/format.h>

#include "base/ascii.hpp"
#include "config/load.hpp"

namespace warmline::cli::importing {
namespace {

using ModelSet = std::bitset<most_models>;

// Finds the pairs of models that some set of a matrix lets run together.
class Matrix {
 public:
  Matrix(const Tree& matrix, const std::vector<std::string>& ids) : sets_(matrix["sets"]), partners_(ids.size()) {
    for (std::size_t i = 0; i < ids.size(); ++i) names_[ids[i]].set(i);
    const auto models = names_;
    for (const Tree& var : matrix["vars"].children)
      names_[var.key] = models.contains(var.text) ? models.at(var.text) : ModelSet();
    for (const Tree& set : sets_.children) models_of(set, 0);
  }

  [[nodiscard]] const ModelSet& partners_of(std::size_t model) const { return partners_[model]; }

 private:
  static constexpr std::size_t deepest = 64;

  ModelSet models_of(const Tree& set, std::size_t depth) {
    if (const auto known = known_.find(set.key); known != known_.end()) return known->second;
    ModelSet models;
    // The profiles of early versions are lists of models that run together.
    for (const Tree& item : set.children) pair_up(models, names_[item.text]);
    std::string_view rest = set.text;
    if (!set.is_list()) models = any_of(rest, depth);
    if (!trim(rest).empty()) fail(rest);
    return known_[set.key] = models;
  }

  [[noreturn]] static void fail(std::string_view rest) {
    throw config::ConfigError(
        fmt::format("a set of the matrix is malformed or holds itself, at '{}'", rest.substr(0, 40)));
  }

  static bool take(std::string_view& rest, char symbol) {
    rest = trim(rest);
    if (!rest.starts_with(symbol)) return false;
    rest.remove_prefix(1);
    return true;
  }

  ModelSet any_of(std::string_view& rest, std::size_t depth) {
    if (depth > deepest) fail(rest);
    ModelSet models;
    do {
      ModelSet together;
      do pair_up(together, operand(rest, depth));
      while (take(rest, '&'));
      models |= together;
    } while (take(rest, '|'));
    return models;
  }

  ModelSet operand(std::string_view& rest, std::size_t depth) {
    if (take(rest, '(')) {
      const ModelSet models = any_of(rest, depth + 1);
      if (!take(rest, ')')) fail(rest);
      return models;
    }
    const bool is_reference = take(rest, '+');
    const std::string name(rest.substr(0, rest.find_first_of("&|()+ \t\n")));
    if (name.empty() || (is_reference && sets_[name].is_null())) fail(rest);
    rest.remove_prefix(name.size());
    return is_reference ? models_of(sets_[name], depth + 1) : names_[name];
  }

  void pair_up(ModelSet& models, const ModelSet& more) {
    for (std::size_t i = 0; i < partners_.size(); ++i) {
      if (models[i]) partners_[i] |= more;
      if (more[i]) partners_[i] |= models;
    }
    models |= more;
  }

  const Tree& sets_;
  std::map<std::string, ModelSet> names_;
  std::map<std::string, ModelSet> known_;
  std::vector<ModelSet> partners_;
};

// Partners go to different groups, so all that could run together still can.
std::vector<ModelSet> rivals_in(const Matrix& matrix, std::size_t count) {
  std::vector<ModelSet> groups(1);
  ModelSet loners;
  for (std::size_t i = 0; i < count; ++i) {
    const ModelSet& partners = matrix.partners_of(i);
    loners[i] = partners.none();
    if (loners[i]) continue;
    const auto free = std::ranges::find_if(groups, [&](const ModelSet& group) { return (group & partners).none(); });
    (free == groups.end() ? groups.emplace_back() : *free).set(i);
  }
  std::ranges::stable_sort(groups, std::greater(), [](const ModelSet& group) { return group.count(); });
  groups.front() |= loners;
  return groups;
}

std::vector<SwapGroup> from_matrix(const Tree& written, const std::vector<std::string>& ids, Notes& notes) {
  const Matrix matrix(written, ids);
  std::vector<SwapGroup> groups;
  for (const ModelSet& rivals : rivals_in(matrix, ids.size())) {
    SwapGroup& group = groups.emplace_back();
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (!rivals[i]) continue;
      group.members.push_back(ids[i]);
      group.can_be_evicted = group.can_be_evicted || (matrix.partners_of(i) | rivals).count() < ids.size();
    }
    if (groups.size() > 1) group.name = group.members.front();
  }
  if (!written["evict_costs"].children.empty())
    notes.emplace_back("evict_costs is left out: when memory is short, the model that was used longest ago leaves.");
  return groups;
}

std::vector<SwapGroup> from_groups(const Tree& written, const std::vector<std::string>& ids, Notes& notes) {
  std::vector<SwapGroup> groups{{.is_exclusive = true}};
  std::set<std::string> ungrouped(ids.begin(), ids.end());
  for (const Tree& source : written.children) {
    SwapGroup group{.name = source.key.empty() ? "unnamed" : source.key,
                    .is_persistent = source["persistent"].flag(false),
                    .is_exclusive = source["exclusive"].flag(true)};
    const std::vector<std::string> members = source["members"].texts();
    const bool swaps = source["swap"].flag(true);
    // Such a group's models take turns with each other and with the models in no group, so they are among those.
    if ((swaps || members.size() == 1) && group.is_exclusive && !group.is_persistent) continue;
    std::ranges::copy_if(members, std::back_inserter(group.members),
                         [&](const std::string& id) { return ungrouped.erase(id) > 0; });
    group.max_models = swaps ? 1 : group.members.size();
    if (group.members.empty())
      notes.push_back(fmt::format("The group {} is left out: it has no model that warmline starts.", group.name));
    if (!group.members.empty()) groups.push_back(std::move(group));
  }
  groups.front().members.assign(ungrouped.begin(), ungrouped.end());
  if (ungrouped.empty()) groups.erase(groups.begin());
  const auto exclusive = std::ranges::count_if(groups, &SwapGroup::is_exclusive);
  for (SwapGroup& group : groups)
    group.can_be_evicted = !group.is_persistent && exclusive > (group.is_exclusive ? 1 : 0);
  return groups;
}

}  // namespace

std::vector<SwapGroup> translate_groups(const Tree& file, const std::vector<std::string>& ids, Notes& notes) {
  if (ids.empty()) return {};
  const Tree& router = file["routing"]["router"];
  const bool has_router = file["groups"].children.empty() && file["matrix"].is_null();
  const Tree& rules = has_router ? router["settings"] : file;
  Tree matrix = has_router && router["use"].text != "matrix" ? Tree() : rules["matrix"];
  if (matrix.is_null() && rules["groups"].is_null() && std::ranges::any_of(file["profiles"].children, &Tree::is_list))
    matrix.set("sets", file["profiles"]);

  std::vector<SwapGroup> groups =
      matrix.children.empty() ? from_groups(rules["groups"], ids, notes) : from_matrix(matrix, ids, notes);
  if (std::ranges::any_of(groups, &SwapGroup::can_be_evicted))
    notes.emplace_back(
        "A model now leaves for one of another group only if memory is short. warmline cannot estimate what a "
        "launch.command takes, so give such a model a launch.memory.");
  return groups;
}

}  // namespace warmline::cli::importing
