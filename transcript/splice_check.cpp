#include "transcript/splice_check.hpp"

#include <vector>

#include <fmt/format.h>

#include "transcript/json/document.hpp"
#include "transcript/json/writer.hpp"
#include "transcript/splice.hpp"
#include "transcript/transcript.hpp"

namespace warmline::splice {
namespace {

std::string ending_in(const Message& input, std::string_view marker) {
  json::Object marked(input.value, {"content"});
  if (!input.content.is_array()) return marked.escaped("content", std::string(input.content.escaped()) += marker).str();
  json::Array parts;
  for (const json::Value part : input.content) parts.raw(part.raw());
  return marked.raw("content", parts.add(json::Object().text("type", "text").text("text", marker)).str()).str();
}

// Every message ends in a marker. Replies become stand-ins, since live continuation serves them in its own way.
std::string with_markers(std::string_view messages, const Markers& markers) {
  const auto list = json::Document::of_elements(messages);
  json::Array marked;
  for (const json::Value value : list.root()) {
    const Message message = read_message(value);
    marked.raw(message.role == Role::assistant ? stand_in_reply(value.raw(), markers.reply.text)
                                               : ending_in(message, markers.input.text));
  }
  return marked.elements();
}

// For each input, the text from the marker before it to its own, and on to the end of its turn where that shows.
std::vector<std::string_view> inputs_in(std::string_view rendering, const Markers& markers) {
  constexpr std::size_t none = std::string_view::npos;
  std::vector<std::string_view> inputs;
  for (std::size_t end = 0; (end = rendering.find(markers.input.rendered)) != none;) {
    const std::string_view text = rendering.substr(0, end);
    const std::size_t reply = text.rfind(markers.reply.rendered);
    inputs.push_back(reply == none ? text : text.substr(reply));
    rendering.remove_prefix(end + markers.input.rendered.size());
    const std::string_view gap = rendering.substr(0, rendering.find(markers.input.rendered));
    const std::size_t closed = gap.substr(0, gap.find(markers.reply.rendered)).find(markers.end_of_turn);
    inputs.push_back(gap.substr(0, closed == none ? 0 : closed));
  }
  return inputs;
}

// Mistral's templates take only ids of nine characters.
std::string sample_call(int number) {
  return fmt::format(R"({{"id":"call{:05}","type":"function","function":{{"name":"look","arguments":"{{}}"}}}})",
                     number);
}

std::string sample_result(int number) {
  return fmt::format(R"({{"role":"tool","tool_call_id":"call{:05}","content":"Seen."}})", number);
}

}  // namespace

bool keeps_history(const Render& render, const Markers& markers, const Cut& cut, std::string_view rest) {
  const std::string before = with_markers(cut.before, markers);
  if (before.empty()) return true;
  const std::optional<std::string> earlier = render(before);
  const std::optional<std::string> later =
      render(fmt::format("{},{},{}", before, stand_in_reply(cut.reply, markers.reply.text), cut.after));
  if (!earlier || !later) return true;
  return later->ends_with(markers.reply.rendered + std::string(rest)) &&
         inputs_in(*earlier, markers) == inputs_in(*later, markers);
}

bool keeps_sample_history(const Render& render, const Markers& markers, std::string_view head, bool with_calls) {
  constexpr int replies = 4;
  Cut cut{.before = std::string(head) + message("user", "Begin.")};
  for (int number = 0; number < replies; ++number) {
    if (with_calls && number != 2) {
      cut.reply = fmt::format(R"({{"role":"assistant","tool_calls":[{}]}})", sample_call(number));
      cut.after = sample_result(number);
    } else {
      cut.reply = message("assistant", "Done.");
      cut.after = message("user", "Once more.");
    }
    const std::string stub =
        render(fmt::format("{}{},{}", head, stand_in(cut.reply, "Go on.", markers.reply.text), cut.after)).value_or("");
    const std::optional<std::string_view> rest = after(stub, markers.reply.rendered);
    if (rest && !keeps_history(render, markers, cut, *rest)) return false;
    cut.before += fmt::format(",{},{}", cut.reply, cut.after);
  }
  return true;
}

}  // namespace warmline::splice
