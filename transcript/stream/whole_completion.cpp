#include "transcript/stream/whole_completion.hpp"

#include <algorithm>

#include "transcript/json/document.hpp"
#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"

namespace warmline {

WholeCompletion::WholeCompletion(json::Value form) {
  const auto blank = [](Members& members, json::Value object) {
    for (const json::Value member : object) members.emplace(member.name(), "null");
  };
  const json::Value choice = form["choices"].first();
  blank(response_, form);
  blank(choice_, choice);
  blank(message_, choice["message"]);
  if (choice["message"]["tool_calls"].is_array()) message_["tool_calls"] = "[]";
}

void WholeCompletion::absorb(json::Value chunk) {
  const auto take = [&](Members& members, json::Value object) {
    for (const json::Value member : object.is_object() ? object : json::Value()) {
      if (member.name() == "choices" || member.name() == "delta" || member.name() == "prompt_progress") continue;
      const auto [entry, is_new] = members.try_emplace(std::string(member.name()));
      if (is_new) size_bytes_ += sizeof *entry + member.name().size();
      if (!is_new && !member) continue;
      size_bytes_ = size_bytes_ + member.raw().size() - std::min(size_bytes_, entry->second.size());
      entry->second = member.raw();
    }
  };
  take(response_, chunk);
  take(choice_, chunk["choices"].first());
}

std::string WholeCompletion::str(const Reply& reply) const {
  const auto with = [](Members members, const Members& own) {
    for (const auto& [name, value] : own) members.insert_or_assign(name, value);
    json::Object object;
    for (const auto& [name, value] : members) object.raw(name, value);
    return object.str();
  };
  const json::Document said(reply.message());
  Members message;
  for (const json::Value member : said.root()) message.emplace(member.name(), member.raw());
  const std::string choice = with(choice_, {{"index", "0"},
                                            {"message", with(message_, message)},
                                            {"finish_reason", json::quote_escaped(reply.finish_reason)}});
  return with(response_, {{"object", R"("chat.completion")"}, {"choices", "[" + choice + "]"}});
}

}  // namespace warmline
