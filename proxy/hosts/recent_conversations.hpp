#pragma once

#include <mutex>

#include "base/lru.hpp"
#include "workers/conversation.hpp"

namespace warmline::proxy {

// A conversation's latest turn, as keys into the index.
struct RecentConversation {
  // A link whose text a drift rule hides, and the reply under which that text is stored. None: the latest reply.
  struct Masked {
    std::size_t link = 0;
    Key answer;
  };

  // For a request that a worker has taken. Null if its options are too long to keep.
  static std::shared_ptr<RecentConversation> of(const workers::Conversation& conversation, const std::string& model,
                                                std::uint64_t worker);

  [[nodiscard]] Key tail() const { return reply ? reply : links.back(); }
  // Where the index has the text of a link. The one after the last is the reply.
  [[nodiscard]] Key text_key(const Hasher& hasher, std::size_t link) const;

  std::string tenant;
  std::string model;
  std::string options;  // the members of its body, but for messages, tools and streaming
  Key root;
  std::vector<Key> links;
  std::vector<Masked> masked;
  std::size_t head = 0;  // leading links that are system text
  Key reply;             // none unless it was complete
  std::size_t tokens = 0;
  std::uint64_t worker = 0;
  Seconds used{};
  workers::FrontKeys front;
};

using SharedRecent = std::shared_ptr<const RecentConversation>;

// The conversations that are likeliest to go on, within a bound. Thread-safe.
class RecentConversations {
 public:
  // Takes over what `save` left in the database.
  explicit RecentConversations(router::Database& database);

  // It replaces the conversation's earlier turn.
  void note(SharedRecent turn);
  void forget(const RecentConversation& turn);
  void purge(const router::Selection& selection);
  void save() const;

  // False once its conversation has gone on, or has been forgotten.
  [[nodiscard]] bool is_latest(const RecentConversation& turn) const;
  // The latest first.
  [[nodiscard]] std::vector<SharedRecent> select(const std::function<bool(const RecentConversation&)>& wanted) const;
  // The conversation that a request has left at its first new link. Null if it is not among these.
  [[nodiscard]] SharedRecent departed_by(const workers::Conversation& conversation) const;
  // One conversation for each of the system prompts that most of these share.
  [[nodiscard]] static std::vector<SharedRecent> with_common_heads(const std::vector<SharedRecent>& turns);

 private:
  struct Entry {
    SharedRecent turn;

    void for_each_key(auto visit) const { visit(turn->tail()); }
  };

  router::Database& database_;
  mutable std::mutex mutex_;
  Lru<Key, Entry, KeyHash> turns_;
};

}  // namespace warmline::proxy
