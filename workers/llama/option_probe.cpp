#include "workers/llama/option_probe.hpp"

#include <algorithm>

#include <fmt/format.h>

namespace warmline::workers::llama {
namespace {

constexpr std::string_view conversation =
    R"("messages":[{"role":"user","content":"a"},{"role":"assistant","content":"b","reasoning_content":"c"},)"
    R"({"role":"user","content":"d"}])";
constexpr std::string_view made_up_effort = "WarmlineEffort";

// An option, and two values that would give different prompts if it were read.
struct Trial {
  std::string_view name;
  std::array<std::string_view, 2> values;
};

// Other engines' fields, which clients send to any.
constexpr auto foreign_fields = std::to_array<Trial>({
    {"chat_template", {R"("a")", R"("b")"}},
    {"documents", {R"([{"title":"a","text":"a"}])", R"([{"title":"b","text":"b"}])"}},
    {"enable_thinking", {"true", "false"}},
    {"functions", {R"([{"name":"a","parameters":{}}])", R"([{"name":"b","parameters":{}}])"}},
    {"reasoning", {R"({"effort":"high"})", R"({"effort":"none","enabled":false})"}},
    {"think", {"true", "false"}},
    {"thinking", {R"({"type":"enabled"})", R"({"type":"disabled"})"}},
});

// The ones that clients switch from turn to turn.
constexpr auto thinking_kwargs = std::to_array<Trial>({
    {"enable_thinking", {"true", "false"}},
    {"reasoning_effort", {R"("low")", R"("high")"}},
    {"thinking", {"true", "false"}},
});

class OptionProbe {
 public:
  OptionProbe(const Client& engine, const CallOptions& options) : engine_(engine), options_(options) {}

  OptionRules run() {
    OptionRules rules;
    plain_ = render({}, {});
    if (!plain_) return rules;
    if (changes_nothing(foreign_fields, false)) {
      for (const Trial& field : foreign_fields) rules.ignored.emplace(field.name);
    }
    for (const Trial& kwarg : thinking_kwargs) {
      if (changes_nothing({&kwarg, 1}, true)) rules.ignored_kwargs.emplace(kwarg.name);
      // Many options count only while the model thinks, which a template may not do unasked.
      if (kwarg.name == "enable_thinking" && rules.ignored_kwargs.empty()) {
        tries_thinking_ = true;
        plain_ = render({}, {});
      }
    }
    read_efforts(rules);
    return rules;
  }

 private:
  using Rendering = std::optional<std::string>;  // nothing if the engine refuses

  [[nodiscard]] Rendering render(const json::Object& fields, json::Object kwargs) const {
    const auto prompt = [&] {
      const std::string members = json::Object(fields).raw("chat_template_kwargs", kwargs.str()).members();
      return engine_.render(fmt::format("{{{},{}}}", conversation, members), options_);
    };
    std::string text;
    const auto refusal = if_declined([&] {
      text = prompt();
      kwargs.flag("enable_thinking", true);
      if (tries_thinking_) text += prompt();
    });
    return refusal ? std::nullopt : std::optional(text);
  }

  [[nodiscard]] bool changes_nothing(std::span<const Trial> trials, bool as_kwargs) const {
    return std::ranges::all_of(std::array<std::size_t, 2>{0, 1}, [&](std::size_t value) {
      json::Object members;
      for (const Trial& trial : trials) members.raw(trial.name, trial.values[value]);
      return (as_kwargs ? render({}, members) : render(members, {})) == plain_;
    });
  }

  void read_efforts(OptionRules& rules) const {
    const auto with_effort = [&](std::string_view level) {
      return render(json::Object().text("reasoning_effort", level), {});
    };
    std::map<Rendering, std::string_view> first_to_give{{plain_, ""}};
    for (const std::string_view level : effort_levels) {
      if (const Rendering text = with_effort(level))
        rules.efforts.emplace(level, first_to_give.emplace(text, level).first->second);
    }
    rules.prints_any_effort = with_effort(made_up_effort).value_or("").find(made_up_effort) != std::string::npos;
  }

  const Client& engine_;
  const CallOptions& options_;
  Rendering plain_;
  bool tries_thinking_ = false;
};

}  // namespace

OptionRules probe_options(const Client& engine, const CallOptions& options) {
  return OptionProbe(engine, options).run();
}

}  // namespace warmline::workers::llama
