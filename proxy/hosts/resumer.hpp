// Brings conversations back from the remote tier, for a turn or at a front's word.
#pragma once

#include "proxy/hosts/remote_parts.hpp"
#include "workers/host/handover.hpp"

namespace warmline::proxy {

struct StoredConversation {
  workers::remote::Entry entry;  // without its copy
  ConversationCopy copy;
  Key scope;
};

// Calls wait for a bounded time, unless they say otherwise. A failure only leaves a conversation cold. Thread-safe.
class Resumer {
 public:
  using Stored = StoredConversation;
  using SharedStored = std::shared_ptr<const Stored>;

  Resumer(const RemoteParts& parts, workers::remote::Tier& tier) : parts_(parts), tier_(tier) {}

  // These two do not block, and are false for a warm turn. The first tells whether the request before this one was
  // served elsewhere. The second tells whether the conversation has no state here, or one is on its way.
  [[nodiscard]] bool lacks_transcript(const Model& model, const workers::Conversation& conversation) const;
  [[nodiscard]] bool lacks_state(const Model& model, const workers::Submission& submission, bool has_looked) const;

  // Null unless the tier has the conversation. It is then in the index, so the request has to be keyed again.
  [[nodiscard]] SharedStored fetch_transcript(const SharedModel& model, const workers::Conversation& conversation,
                                              const Cancelled& client_is_gone);
  // For a described prompt. `stored` is what `fetch_transcript` gave, if it `has_looked`. True if a snapshot came.
  bool fetch_state(const Model& model, const workers::Submission& submission, SharedStored stored, bool has_looked,
                   const Cancelled& client_is_gone);

  // Without a snapshot, the conversation is prefilled in idle time.
  [[nodiscard]] workers::host::Arrival recover(const SharedModel& model, const workers::FrontKeys& keys);

 private:
  using Search = std::function<std::optional<workers::remote::Tier::Found>(const Cancelled&)>;

  [[nodiscard]] SharedStored look_up(const Model& model, const Search& search, const Cancelled& cancelled);
  [[nodiscard]] SharedStored look_up(const Model& model, const workers::Conversation& conversation,
                                     const Cancelled& cancelled);
  // Other fetches of it join, while the result lives. Null if another is fetching it already.
  [[nodiscard]] std::shared_ptr<void> claim(const SharedStored& stored);
  [[nodiscard]] SharedStored on_its_way(const Model& model, const router::RouteRequest& route) const;
  void join(const Stored& stored, Seconds patience, const Cancelled& cancelled);
  // Returns the outcome, as the metrics label it.
  std::string_view fetch_if_quicker(const Model& model, const Stored& stored, const router::RouteRequest& route,
                                    bool has_turn, const Cancelled& cancelled);

  const RemoteParts& parts_;
  workers::remote::Tier& tier_;
  mutable std::mutex mutex_;
  Condition ended_;
  std::map<std::string, SharedStored> under_way_;  // by the names of their entries
};

}  // namespace warmline::proxy
