// Which conversations a front moves between its hosts, and where to. The calls are in workers/host/handover.
#pragma once

#include <deque>
#include <mutex>
#include <set>

#include "proxy/replicas/homes.hpp"
#include "workers/host/handover.hpp"

namespace warmline::proxy {

// Calls wait, and a failure only leaves a conversation cold. Thread-safe.
class Mover {
 public:
  struct Moved {
    SharedWorker to;  // null: it did not move
    std::string from;
  };

  explicit Mover(const Homes& homes) : homes_(homes) {}

  // Whether conversations can be taken from it now.
  [[nodiscard]] static bool can_give(const Worker& host);
  // For a turn that has been granted `to`. If that conversation is on its way elsewhere, it waits, and says where.
  // `from_busy`: its home would have served the turn too, in time.
  Moved fetch(const Model& model, const HomeSearch& search, const SharedWorker& to, bool from_busy,
              const std::string& tenant, const Cancelled& cancelled);
  // Moves all of a host's conversations, the latest first.
  void empty(const Model& model, const SharedWorker& host, const Cancelled& stopped);
  // Gives a host that has joined the system prompts that are common on another.
  void copy_common_prompts(const Model& model, const SharedWorker& host, const Cancelled& stopped);
  // The host that the conversation with this latest request came from, if it has moved lately.
  [[nodiscard]] std::string origin_of(Key request) const;
  // Has a host erase what matches. False if it did not.
  [[nodiscard]] static bool purge(const Worker& host, const router::Selection& selection, const Cancelled& stopped);

 private:
  struct Move;
  struct Done {
    Key request;
    std::weak_ptr<Worker> to;
    std::string from;
  };

  SharedWorker rehome(const Model& model, const SharedWorker& host, const workers::FrontKeys& keys,
                      const Cancelled& stopped);
  Moved run(const Move& move);
  workers::host::Arrival carry(const Move& move);

  const Homes& homes_;
  workers::host::Bandwidth bandwidth_;
  mutable std::mutex mutex_;
  Condition ended_;
  std::set<Key> under_way_;
  std::deque<Done> done_;
};

}  // namespace warmline::proxy
