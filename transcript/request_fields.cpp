#include "transcript/request_fields.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "transcript/dialects/responses/warm_up.hpp"
#include "transcript/json/document.hpp"

namespace warmline {
namespace {

using MemberPath = std::vector<std::string_view>;

// What several members stand for, in one engine or another.
enum class Meaning : std::uint8_t { own, output_limit, choices, thinking_budget, thinking_switch, effort, format };

struct Synonym {
  Meaning meaning;
  MemberPath path;
};

// A count is sent under its first name. If a request has it under several, the last counts, as in the engines.
const std::vector<Synonym>& synonyms() {
  static const std::vector<Synonym> all{
      {Meaning::output_limit, {"max_tokens"}},
      {Meaning::output_limit, {"max_output_tokens"}},
      {Meaning::output_limit, {"max_completion_tokens"}},
      {Meaning::output_limit, {"n_predict"}},
      {Meaning::choices, {"n"}},
      {Meaning::choices, {"n_cmpl"}},
      {Meaning::thinking_budget, {"thinking_budget_tokens"}},
      {Meaning::thinking_budget, {"reasoning", "max_tokens"}},
      {Meaning::thinking_budget, {"thinking_token_budget"}},
      {Meaning::thinking_budget, {"reasoning_budget_tokens"}},
      {Meaning::thinking_switch, {"chat_template_kwargs", "enable_thinking"}},
      {Meaning::thinking_switch, {"chat_template_kwargs", "thinking"}},
      {Meaning::thinking_switch, {"enable_thinking"}},
      {Meaning::thinking_switch, {"reasoning", "enabled"}},
      {Meaning::thinking_switch, {"think"}},
      {Meaning::thinking_switch, {"thinking"}},
      {Meaning::effort, {"reasoning_effort"}},
      {Meaning::effort, {"chat_template_kwargs", "reasoning_effort"}},
      {Meaning::effort, {"reasoning", "effort"}},
      {Meaning::format, {"response_format"}},
      {Meaning::format, {"json_schema"}},
      {Meaning::format, {"grammar"}},
      {Meaning::format, {"structured_outputs"}},
      {Meaning::format, {"regex"}},
      {Meaning::format, {"ebnf"}},
  };
  return all;
}

Meaning meaning_of(const MemberPath& path) {
  const auto found = std::ranges::find(synonyms(), path, &Synonym::path);
  return found == synonyms().end() ? Meaning::own : found->meaning;
}

bool is_count(Meaning meaning) { return meaning != Meaning::own && meaning <= Meaning::thinking_budget; }

const MemberPath& usual_name(Meaning meaning) {
  return std::ranges::find(synonyms(), meaning, &Synonym::meaning)->path;
}

// Whether a value turns thinking on or off. Nothing if it does neither.
std::optional<bool> asks_to_think(Meaning meaning, json::Value value) {
  if (!value) return std::nullopt;
  if (meaning == Meaning::thinking_switch) return value.raw() != "false" && value["type"].escaped() != "disabled";
  if (meaning == Meaning::effort) return value.escaped() != "none";
  return meaning == Meaning::thinking_budget && value.count() == 0U ? std::optional(false) : std::nullopt;
}

// One member of `set`, `default` or `cap`.
struct FieldRule {
  MemberPath path;
  Meaning meaning;
  json::Value value;

  [[nodiscard]] bool shares_meaning(const Synonym& other) const { return other.meaning == meaning; }
  [[nodiscard]] bool is_contradicted(const Synonym& other, json::Value given) const {
    const std::optional<bool> wish = asks_to_think(meaning, value);
    return wish && meaning != Meaning::thinking_budget && asks_to_think(other.meaning, given) == !*wish;
  }
};

// Half of a schema or of a choice of tool means nothing, so those objects do not merge.
void collect_rules(json::Value object, const MemberPath& parent, std::vector<FieldRule>& rules) {
  for (const json::Value member : object) {
    MemberPath path = parent;
    path.push_back(member.name());
    const Meaning meaning = meaning_of(path);
    if (member.is_object() && meaning == Meaning::own && member.name() != "tool_choice") {
      collect_rules(member, path, rules);
    } else {
      rules.push_back({is_count(meaning) ? usual_name(meaning) : path, meaning, member});
    }
  }
}

class RuleList {
 public:
  explicit RuleList(std::string_view text) {
    if (!text.empty()) collect_rules(document_.emplace(std::string(text)).root(), {}, rules);
  }

  std::vector<FieldRule> rules;

 private:
  std::optional<json::Document> document_;
};

bool rules_on_budget(std::span<const RuleList> lists) {
  return std::ranges::any_of(lists, [](const RuleList& list) {
    return std::ranges::count(list.rules, Meaning::thinking_budget, &FieldRule::meaning) > 0;
  });
}

// A value that is being edited. Only the objects on the way to an edit are taken apart.
class EditedValue {
 public:
  using Names = std::span<const std::string_view>;

  EditedValue(std::string_view name, json::Value value) : name_(name), value_(value) {}

  [[nodiscard]] json::Value at(Names path) const {
    if (!is_apart_ || path.empty()) {
      json::Value found = value_;
      for (const std::string_view name : path) found = found[name];
      return found;
    }
    const auto found = std::ranges::find(members_, path.front(), &EditedValue::name_);
    return found == members_.end() ? json::Value() : found->at(path.subspan(1));
  }

  // A missing or null value removes the member.
  void put(Names path, json::Value value) {
    if (!is_apart_) {
      static const json::Document empty_object("{}");
      if (!value_.is_object()) value_ = empty_object.root();
      is_apart_ = true;
      for (const json::Value member : value_) members_.emplace_back(member.name(), member);
    }
    auto found = std::ranges::find(members_, path.front(), &EditedValue::name_);
    if (found == members_.end()) found = members_.emplace(found, path.front(), json::Value());
    if (path.size() > 1) return found->put(path.subspan(1), value);
    *found = {path.front(), value};
    if (!value) members_.erase(found);
  }

  void write(std::string& out) const {
    if (!is_apart_) return static_cast<void>(out += value_.raw());
    out += '{';
    for (const EditedValue& member : members_)
      member.write(out.append(&member == members_.data() ? "\"" : ",\"").append(member.name_).append("\":"));
    out += '}';
  }

 private:
  std::string_view name_;
  json::Value value_;
  bool is_apart_ = false;
  std::vector<EditedValue> members_;
};

class FieldEditor {
 public:
  explicit FieldEditor(json::Value body) : body_({}, body), size_(body.raw().size()) {}

  [[nodiscard]] json::Value at(const MemberPath& path) const { return body_.at(path); }

  void put(const MemberPath& path, json::Value value) {
    if (at(path).raw() == (value ? value.raw() : "")) return;
    body_.put(path, value);
    has_changed_ = true;
  }

  // Each of these decides for all its rules before it writes, so that no rule of a list undoes another.
  void fill_in(std::vector<FieldRule> rules) {
    std::erase_if(rules, [&](const FieldRule& rule) { return has_own_wish(rule); });
    for (const FieldRule& rule : rules) put(rule.path, rule.value);
  }

  void set(const std::vector<FieldRule>& rules) {
    for (const FieldRule& rule : rules) remove_rivals(rule);
    for (const FieldRule& rule : rules) put(rule.path, rule.value);
  }

  void cap(const FieldRule& rule) {
    json::Value given = at(rule.path);
    for (const Synonym& other : synonyms()) {
      if (is_count(rule.meaning) && rule.shares_meaning(other) && at(other.path).kind() > json::Kind::boolean)
        given = at(other.path);
    }
    // These ask for extra results, so a request without them is within any cap.
    constexpr std::array<std::string_view, 5> extras{"n", "best_of", "logprobs", "top_logprobs", "n_probs"};
    if (given.kind() <= json::Kind::boolean && std::ranges::count(extras, rule.path.front()) > 0) return;
    const std::optional<double> number = given.number();
    const bool means_no_limit = (is_count(rule.meaning) && number < 0) || (rule.path.front() == "top_k" && number <= 0);
    const bool is_within = number && !means_no_limit && number <= rule.value.number();
    set({{rule.path, rule.meaning, is_within ? given : rule.value}});
  }

  [[nodiscard]] std::optional<std::string> finish() const {
    if (!has_changed_) return std::nullopt;
    constexpr std::size_t usual_growth = 512;
    std::string text;
    text.reserve(size_ + usual_growth + json::padding);
    body_.write(text);
    return text;
  }

 private:
  // An engine may read only one of the switches, so a default is added to another that agrees with it.
  [[nodiscard]] bool has_own_wish(const FieldRule& rule) const {
    return at(rule.path) || std::ranges::any_of(synonyms(), [&](const Synonym& other) {
             const bool replaces = rule.shares_meaning(other) && rule.meaning != Meaning::thinking_switch;
             return at(other.path) && (replaces || rule.is_contradicted(other, at(other.path)));
           });
  }

  void remove_rivals(const FieldRule& rule) {
    for (const Synonym& other : synonyms()) {
      const json::Value given = at(other.path);
      const bool agrees = asks_to_think(rule.meaning, rule.value).has_value() && given.raw() == rule.value.raw();
      if (other.path != rule.path && ((rule.shares_meaning(other) && !agrees) || rule.is_contradicted(other, given)))
        put(other.path, {});
    }
  }

  EditedValue body_;
  std::size_t size_;
  bool has_changed_ = false;
};

}  // namespace

std::optional<std::string> with_fields(json::Value body, FieldRules model, FieldRules preset,
                                       std::optional<std::size_t>* thinking_budget) {
  const MemberPath& budget_name = usual_name(Meaning::thinking_budget);
  const std::optional<std::size_t> budget = thinking_budget != nullptr ? *thinking_budget : std::nullopt;
  const json::Document numbers(R"({"one":1,"budget":)" + (budget ? std::to_string(*budget) : "null") + "}");
  const std::array<RuleList, 2> defaults{RuleList(preset.defaults), RuleList(model.defaults)};
  const std::array<RuleList, 2> sets{RuleList(model.set), RuleList(preset.set)};
  const std::array<RuleList, 2> caps{RuleList(model.caps), RuleList(preset.caps)};

  FieldEditor editor(body);
  if (budget) editor.put(budget_name, numbers["budget"]);
  for (const RuleList& list : defaults) editor.fill_in(list.rules);
  editor.set(sets[0].rules);
  for (const FieldRule& rule : caps[0].rules) {
    if (std::ranges::count(caps[1].rules, rule.path, &FieldRule::path) == 0) editor.cap(rule);
  }
  editor.set(sets[1].rules);
  for (const FieldRule& rule : caps[1].rules) editor.cap(rule);
  if (body[warm_up_field].is_true())
    editor.set({{usual_name(Meaning::output_limit), Meaning::output_limit, numbers["one"]}});

  if (thinking_budget != nullptr) {
    const json::Value now = editor.at(budget_name);
    thinking_budget->reset();
    const bool is_as_sent = now.raw() == body[budget_name.front()].raw();
    // Only a budget beside the body reaches an engine that has another name for it.
    if (now.count() && (!is_as_sent || rules_on_budget(sets) || rules_on_budget(caps)))
      *thinking_budget = std::min<std::size_t>(*now.count(), INT32_MAX);  // as engines read it
    if (now.count() && !is_as_sent) editor.put(budget_name, {});
  }
  return editor.finish();
}

bool takes_whole_number(std::string_view member) { return is_count(meaning_of({member})); }

}  // namespace warmline
