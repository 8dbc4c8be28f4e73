#include "workers/llama/template_probe.hpp"

#include <fmt/format.h>

namespace warmline::workers::llama {
namespace {

using splice::first_sentinel;
using splice::message;
using splice::second_sentinel;

constexpr std::string_view tools =
    R"([{"type":"function","function":{"name":"look","description":"Looks.",)"
    R"("parameters":{"type":"object","properties":{"a":{"type":"string"}},"required":["a"]}}}])";
constexpr std::string_view answer = R"({"role":"assistant","content":"a"})";
constexpr std::string_view call = R"({"role":"assistant","tool_calls":[{"id":"a1b2c3d4e","type":"function","function":)"
                                  R"({"name":"look","arguments":"{\"a\":\"a\"}"}}]})";
// Holds what templates are known to strip, split at or encode.
constexpr std::string_view awkward_text = R"(<think>\n \"é\" \\ <b> & </think>\n\n{{ x }} /think  y)";

std::string result(std::string_view escaped) {
  return json::Object().text("role", "tool").text("tool_call_id", "a1b2c3d4e").escaped("content", escaped).str();
}

class TemplateProbe {
 public:
  TemplateProbe(const Client& engine, const CallOptions& options) : engine_(engine), options_(options) {}

  TemplateProfile run() {
    if (!render(message("user", "a"), false)) head_.clear();
    TemplateProfile profile;
    const auto late = render(
        fmt::format("{},{},{}", splice::stand_in(answer), message("system", second_sentinel()), message("user", "b")),
        false);
    profile.refuses_late_system = !late || !splice::between_sentinels(*late);
    const std::string spaced = fmt::format(" {} ", first_sentinel());
    profile.trims_content = render(message("user", spaced), false).value_or("").find(spaced) == std::string::npos;

    profile.splices_answers = try_splice(answer, message("user", second_sentinel()), false, profile.after_answer);
    profile.splices_calls = try_splice(call, result(second_sentinel()), true, profile.after_calls) ||
                            (!profile.after_calls.specials.empty() && result_carries());
    profile.splices_answers = profile.splices_answers && keeps_history(profile, false);
    profile.splices_calls = profile.splices_calls && keeps_history(profile, true);
    return profile;
  }

 private:
  [[nodiscard]] std::optional<std::string> render(std::string_view messages, bool with_tools) const {
    return render_whole(head_ + std::string(messages), with_tools);
  }

  // Nothing if the template refuses the conversation.
  [[nodiscard]] std::optional<std::string> render_whole(std::string_view messages, bool with_tools) const {
    json::Object body;
    body.raw("messages", fmt::format("[{}]", messages));
    if (with_tools) body.raw("tools", tools);
    std::optional<std::string> text;
    if_declined([&] { text = engine_.render(body.str(), options_); });
    return text;
  }

  [[nodiscard]] bool keeps_history(const TemplateProfile& profile, bool with_tools) const {
    const auto whole = [&](std::string_view messages) { return render_whole(messages, with_tools); };
    return splice::keeps_sample_history(whole, splice_markers(profile), head_, with_tools);
  }

  bool try_splice(std::string_view reply, std::string_view next, bool with_tools, splice::Seam& seam) const {
    const auto rendering = render(fmt::format("{},{}", splice::stand_in(reply), next), with_tools);
    const auto gap = rendering ? splice::between_sentinels(*rendering) : std::nullopt;
    if (!gap) return false;
    seam = engine_.seam(*gap, options_);
    const auto frame = splice::Frame::of(render(message("user", first_sentinel()), with_tools).value_or(""));
    if (!frame || seam.specials.empty()) return false;
    const std::string wanted =
        fmt::format("{}a{}{}{}", frame->head, frame->tail, awkward_text, *splice::after(*rendering, first_sentinel()));
    const auto carrier = frame->carrier(wanted);
    return carrier && render(message("user", *carrier), with_tools) == wanted;
  }

  [[nodiscard]] bool result_carries() const {
    const auto render_with = [&](std::string_view question, std::string_view content) {
      return render(fmt::format("{},{},{}", message("user", question), call, result(content)), true).value_or("");
    };
    const std::string wanted = render_with(awkward_text, awkward_text);
    return splice::two_carriers(render_with(first_sentinel(), second_sentinel()), wanted) ==
           std::pair(awkward_text, awkward_text);
  }

  const Client& engine_;
  const CallOptions& options_;
  std::string head_ = message("system", "Be brief.") + ",";
};

}  // namespace

splice::Markers splice_markers(const TemplateProfile& chat) {
  const auto marker = [](std::string_view text) { return splice::Marker{std::string(text), std::string(text)}; };
  const splice::SpecialToken end = chat.after_answer.end_of_turn("").value_or(splice::SpecialToken());
  return {marker(second_sentinel()), marker(first_sentinel()), chat.after_answer.text.substr(end.offset, end.size)};
}

TemplateProfile probe_template(const Client& engine, const CallOptions& options) {
  return TemplateProbe(engine, options).run();
}

}  // namespace warmline::workers::llama
