#include "workers/host/conversation_copy.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "router/store/codec.hpp"

namespace warmline::workers::host {
namespace {

constexpr std::string_view copy_format = "warmline conversation 1\n";

template <typename Codec, typename Copy>
decltype(auto) copy_fields(Codec&& codec, Copy& c) {
  auto& s = c.snapshot;
  return std::forward<Codec>(codec)(c.tenant, c.age_s, c.options, c.tools, c.messages, c.reply, c.token_count,
                                    c.generated, c.text_link, c.template_id, c.text, s.identity, s.tokens, s.position,
                                    s.checkpoints, s.bytes, s.unused, router::added_later, s.manifest);
}

}  // namespace

std::optional<ConversationCopy> ConversationCopy::decode(std::string_view bytes) {
  ConversationCopy copy;
  if (!bytes.starts_with(copy_format) || !copy_fields(router::Decoder(bytes.substr(copy_format.size())), copy))
    return std::nullopt;
  const Snapshot& state = copy.snapshot;
  const bool is_sound = state.position <= state.tokens.size() && text_prefix(state.tokens) == state.tokens.size() &&
                        std::ranges::is_sorted(state.checkpoints) && std::isfinite(copy.age_s) && copy.age_s >= 0;
  return is_sound ? std::optional(std::move(copy)) : std::nullopt;
}

std::string ConversationCopy::encode() const {
  router::Encoder out;
  return std::string(copy_format) + copy_fields(out, *this).take();
}

std::string ConversationCopy::body(std::string_view more) const {
  return fmt::format(R"({{{}{}{}{}{}"messages":[{}{}{}]}})", options, options.empty() ? "" : ",",
                     tools.empty() ? "" : R"("tools":)", tools, tools.empty() ? "" : ",", messages,
                     more.empty() ? "" : ",", more);
}

}  // namespace warmline::workers::host
