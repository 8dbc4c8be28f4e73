#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "transcript/transcript.hpp"

// An agent resends its history, so an old item that is refused once would be refused for ever. Text is escaped.
namespace warmline {

// Opens the user message in which a translation puts the images of tool results.
inline constexpr std::string_view tool_image_label = "[Tool image ";

// What the model reads in place of an item or a part of this type.
std::string omission_note(std::string_view type);

// Call arguments as a JSON object. Blank ones are {}. Anything else that is no object is wrapped in one, because
// llama-server fails every request whose history holds arguments that it cannot parse.
std::string arguments_object(std::string_view arguments);
// Call arguments as a JSON object, from a value of any kind.
std::string arguments_object(json::Value arguments);

// For a chat that a worker has refused: its body with the arguments of its calls repaired. If those are fine, with a
// note for each part that is not text, or just for the image with the URL `culprit`. The user's own newest message is
// spared. Nothing if that changes nothing either.
std::optional<std::string> mend_history(const Transcript& transcript, std::string_view culprit = {});

}  // namespace warmline
