#include "transcript/stream/model_renamer.hpp"

#include "transcript/json/text.hpp"

namespace warmline {

ModelRenamer::ModelRenamer(std::string_view name) : quoted_(json::quote(name)) {}

std::optional<std::string> ModelRenamer::whole(json::Value response) const {
  std::string text;
  const char* copied = response.raw().begin();
  const auto rename = [&](json::Value reply) {
    const json::Value name = reply["model"];
    if (!name.is_string() || name.raw() == quoted_) return;
    text.append(copied, name.raw().begin()).append(quoted_);
    copied = name.raw().end();
  };
  rename(response);
  for (const json::Value reply : response.is_array() ? response : json::Value()) rename(reply);
  return text.empty() ? std::nullopt : std::optional(std::move(text.append(copied, response.raw().end())));
}

// Quotes inside a string are escaped, so no text of the model's can look like the member.
std::optional<std::string> ModelRenamer::event(std::string_view raw, std::string_view data) {
  constexpr std::string_view member = "\"model\"";
  if (theirs_.empty() && data.find(member) != std::string_view::npos) {
    const json::Outline chunk = json::Outline::lenient(data);
    const std::string_view value = chunk["model"].raw();
    const std::size_t at = chunk["model"].is_string()
                               ? data.rfind(member, static_cast<std::size_t>(value.begin() - data.begin()) - 1)
                               : std::string_view::npos;
    if (at != std::string_view::npos) theirs_.assign(data.begin() + at, value.end());
    value_size_ = value.size();
  }
  const std::size_t at = theirs_.empty() || theirs_.ends_with(quoted_) ? std::string_view::npos : raw.find(theirs_);
  if (at == std::string_view::npos) return std::nullopt;
  return std::string(raw).replace(at + theirs_.size() - value_size_, value_size_, quoted_);
}

}  // namespace warmline
