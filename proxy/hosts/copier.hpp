#pragma once

#include "proxy/hosts/recent_conversations.hpp"
#include "proxy/request/parsing.hpp"
#include "workers/host/conversation_copy.hpp"

namespace warmline::proxy {

using workers::host::ConversationCopy;

// Turns what the index has of a conversation into a copy, and back. Its calls block, and throw Error.
struct Copier {
  // Without a snapshot. `head_only` leaves out all but its tools and system text. Nothing if the index has lost a part.
  [[nodiscard]] std::optional<ConversationCopy> copy(const RecentConversation& turn, const Model& model,
                                                     bool head_only) const;
  // As the request that it was.
  [[nodiscard]] std::shared_ptr<workers::Conversation> read(const ConversationCopy& copy,
                                                            const SharedModel& model) const;
  // Enters it into the index, as if `worker` had served it. Null if its options are too long to keep.
  [[nodiscard]] std::shared_ptr<RecentConversation> enter(const ConversationCopy& copy, const SharedModel& model,
                                                          const Worker* worker) const;
  // What its next turn is expected to start with. Where an engine gives tokens, they end before the next message.
  [[nodiscard]] workers::Submission next_prompt(const ConversationCopy& copy, const SharedModel& model, bool head_only,
                                                const Cancelled& cancelled) const;

  const RequestParser& parser;
  const Hasher& hasher;
  router::Index& index;
};

}  // namespace warmline::proxy
