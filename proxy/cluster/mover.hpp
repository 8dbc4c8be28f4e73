#pragma once

#include <condition_variable>
#include <deque>
#include <set>

#include "proxy/cluster/conversation_copy.hpp"
#include "proxy/cluster/placement.hpp"

namespace warmline::proxy {

// A front's moves of conversations from one of its hosts to another. It carries the bytes itself, so no host needs
// another's address or key. Calls block, and a failure only leaves a conversation cold. Thread-safe.
class Mover {
 public:
  struct Moved {
    SharedWorker to;  // null: it did not move
    std::string from;
  };

  Mover(const Placer& placer, Pool& pool) : placer_(placer), pool_(pool) {}

  // Whether conversations can be taken from it now.
  [[nodiscard]] bool can_give(const Worker& host) const;
  // For a turn that is about to go to `to`. If that conversation is on its way elsewhere, it waits, and says where.
  Moved fetch(const Model& model, const Placement::Home& home, const SharedWorker& to, const std::string& tenant,
              const workers::Cancelled& cancelled);
  // Moves all of a host's conversations, the latest first.
  void empty(const Model& model, const SharedWorker& host, const workers::Cancelled& stopped);
  // Gives a host that has joined the system prompts that are common on another.
  void copy_common_prompts(const Model& model, const SharedWorker& host, const workers::Cancelled& stopped);
  // The host that the conversation with this latest request came from, if it has moved lately.
  [[nodiscard]] std::string origin_of(Key request) const;
  // Has a host erase what matches. False if it did not.
  [[nodiscard]] bool purge(const Worker& host, const router::Selection& selection) const;

 private:
  struct Move;
  enum class Arrival : std::uint8_t { snapshot, transcript, failed, later };

  SharedWorker rehome(const Model& model, const SharedWorker& host, const workers::FrontKeys& keys,
                      const workers::Cancelled& stopped);
  Moved run(const Move& move);
  Arrival carry(const Move& move);
  void carry_file(const Move& move, const std::string& upload, std::uint64_t bytes);
  [[nodiscard]] bool is_worth_carrying(const ConversationCopy::Snapshot& snapshot, const Worker& to) const;
  void keep_to_rate(std::size_t bytes, const workers::Cancelled& cancelled);
  [[nodiscard]] std::string ask(const Worker& host, std::string_view verb, const workers::FrontKeys& keys,
                                std::string_view query, std::string_view body, const workers::Cancelled& cancelled,
                                const workers::HttpClient* http = nullptr) const;

  struct Done {
    Key request;
    std::weak_ptr<Worker> to;
    std::string from;
  };

  const Placer& placer_;
  Pool& pool_;
  mutable std::mutex mutex_;
  std::condition_variable ended_;
  std::set<Key> under_way_;
  std::deque<Done> done_;
  std::chrono::steady_clock::time_point link_free_at_;
  std::atomic<double> seconds_per_byte_ = 0;  // of the latest moves
};

}  // namespace warmline::proxy
