#include "transcript/mending.hpp"

#include <fmt/format.h>

#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"

namespace warmline {
namespace {

// A list with each element that `mend` gives a replacement for replaced, or nothing if there is none.
template <typename Mend>
std::optional<std::string> with_mended(json::Value list, Mend mend) {
  json::Array out;
  bool changed = false;
  for (const json::Value element : list) {
    const std::optional<std::string> mended = mend(element);
    out.raw(mended ? std::string_view(*mended) : element.raw());
    changed = changed || mended;
  }
  return changed ? std::optional(out.str()) : std::nullopt;
}

// The object with the list in its `member` mended, or nothing if that changes no element.
template <typename Mend>
std::optional<std::string> with_mended(json::Value object, std::string_view member, Mend mend) {
  const std::optional<std::string> list = object[member].is_array() ? with_mended(object[member], mend) : std::nullopt;
  return list ? std::optional(json::Object(object, {member}).raw(member, *list).str()) : std::nullopt;
}

std::optional<std::string> mend_call(json::Value call) {
  const json::Value function = call["function"];
  const json::Value given = function["arguments"];
  if (!function.is_object()) return std::nullopt;
  const std::string arguments = arguments_object(given);
  if (given.is_string() && arguments == given.escaped()) return std::nullopt;
  const std::string mended = json::Object(function, {"arguments"}).escaped("arguments", arguments).str();
  return json::Object(call, {"function"}).raw("function", mended).str();
}

// The message to which only instructions or the start of a reply follow, if the user wrote it.
json::Value newest_user_message(const std::vector<Message>& messages) {
  auto message = messages.rbegin();
  if (message->role == Role::assistant) ++message;
  while (message != messages.rend() && message->role == Role::system) ++message;
  if (message == messages.rend() || message->role != Role::user) return {};
  return part_text(message->content.first()).escaped().starts_with(tool_image_label) ? json::Value() : message->value;
}

}  // namespace

std::string omission_note(std::string_view type) {
  constexpr std::size_t quoted_bytes = 64;
  return fmt::format("[Left out, since this model cannot read it: {}]", json::whole_start(type, quoted_bytes));
}

std::string arguments_object(std::string_view arguments) {
  if (json::trim_front(arguments).empty()) return "{}";
  if (json::is_escaped_object(arguments)) return std::string(arguments);
  return json::escape(json::Object().escaped("malformed_arguments", arguments).str());
}

std::string arguments_object(json::Value arguments) {
  if (arguments.is_string() || !arguments) return arguments_object(arguments.escaped());
  return arguments_object(json::escape(arguments.raw()));
}

std::optional<std::string> mend_history(const Transcript& transcript, std::string_view culprit) {
  const auto mend_calls = [](json::Value message) { return with_mended(message, "tool_calls", mend_call); };
  if (auto body = with_mended(transcript.request(), "messages", mend_calls)) return body;
  const auto mend_part = [&](json::Value part) -> std::optional<std::string> {
    if (part_text(part) || (!culprit.empty() && part["image_url"]["url"].escaped() != culprit)) return std::nullopt;
    return json::Object().text("type", "text").escaped("text", omission_note(part["type"].escaped())).str();
  };
  const char* newest = newest_user_message(transcript.messages()).raw().data();
  return with_mended(transcript.request(), "messages", [&](json::Value message) {
    return message.raw().data() == newest ? std::nullopt : with_mended(message, "content", mend_part);
  });
}

}  // namespace warmline
