// Keeps the remote tier up to date with a host's recent conversations, in the background.
#pragma once

#include "proxy/hosts/remote_parts.hpp"

namespace warmline::proxy {

// Only a conversation's latest state is sent, so the backlog is no longer than the list of recent conversations.
// Thread-safe.
class Uploader {
 public:
  Uploader(const RemoteParts& parts, workers::remote::Tier& tier);

  // Starts the uploads that are due. Call it a few times a second, one call at a time.
  void step();
  // For a shutdown, after the last step and the last saves: sends what is left, until `is_late`.
  void flush(const Cancelled& is_late);
  [[nodiscard]] std::size_t backlog() const;

 private:
  // What an upload has left in the tier.
  struct Sent {
    Key tail;
    std::optional<workers::remote::Tier::Filed> filed;  // nothing: the tier has not been asked yet
    Key snapshot;
    // While a slot has more of it than a snapshot does: its next prompt, and how much of that the snapshot has.
    std::shared_ptr<const router::RouteRequest> unsaved;
    std::size_t saved = 0;
  };
  // One conversation, through its turns.
  struct Progress {
    SharedRecent turn;
    Sent sent;
    bool has_new_snapshot = false;
    bool lacks_much = false;  // of what its slot has
    bool is_under_way = false;
    Seconds next_try{};  // a steady time
    Seconds next_transcript{};

    [[nodiscard]] bool is_behind() const { return sent.tail != turn->tail() || has_new_snapshot; }
  };
  using SharedProgress = std::shared_ptr<Progress>;

  void follow_turns();
  void look_for_snapshots();
  [[nodiscard]] SharedProgress take_next(bool is_last_call);
  void upload_while_due(bool is_last_call, const Cancelled& cancelled);
  // Nothing if it has to wait for an engine.
  [[nodiscard]] std::optional<Sent> upload(const RecentConversation& turn, Sent sent, const Cancelled& cancelled);
  [[nodiscard]] bool has_better(workers::remote::Tier::Upload& upload, const ConversationCopy& copy,
                                const Cancelled& cancelled);
  void note_failure(const std::runtime_error& error);

  const RemoteParts& parts_;
  workers::remote::Tier& tier_;
  std::atomic<std::size_t> jobs_ = 0;
  mutable std::mutex mutex_;
  std::map<Key, SharedProgress> conversations_;  // by the tails of their latest turns
  Seconds backoff_{};
  Seconds paused_until_{};  // a steady time
};

}  // namespace warmline::proxy
