// Which conversations a front moves between its hosts, and where to. The calls are in workers/host/handover.
#pragma once

#include <deque>
#include <mutex>
#include <set>

#include "proxy/hosts/residents.hpp"
#include "proxy/models/runtime.hpp"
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

  Mover(const Homes& homes, Pool& pool) : homes_(homes), pool_(pool) {}

  // Whether conversations can be taken from it now.
  [[nodiscard]] static bool can_give(const Worker& host);
  // For a turn that has been granted `to`. If that conversation is on its way elsewhere, it waits, and says where.
  // `from_busy`: its home would have served the turn too, in time.
  Moved fetch(const Model& model, const HomeSearch& search, const SharedWorker& to, bool from_busy,
              const std::string& tenant, const Cancelled& cancelled);
  // Moves all of a host's conversations, the latest first.
  void empty(const Model& model, const SharedWorker& host, const Cancelled& stopped);
  // Has other hosts fetch the active conversations of one that was lost. False if the worker is no such host.
  bool recover(const Model& model, const SharedWorker& host, const Cancelled& stopped);
  // A turn has begun, or has ended. The pause after a turn is the time to leave a crowded host. Neither waits.
  void note_request(const HomeSearch& search);
  void note_reply(const SharedModel& model, const SharedWorker& host, const HomeSearch& search,
                  const std::string& tenant, std::size_t tokens);
  // Whether the conversation with this latest request is leaving a crowded host.
  [[nodiscard]] bool is_leaving(Key request) const;
  // Waits until it is not. Returns the host that it went to, or null.
  [[nodiscard]] SharedWorker await_arrival(Key request, const Cancelled& cancelled);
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
  void settle_in(const Model& model, const Resident& resident, const Worker& host);
  void balance(const Model& model, const SharedWorker& from, const SharedWorker& to, const Resident& resident);
  void count_move(const Model& model, std::string_view reason, workers::host::Arrival arrival) const;
  Moved run(const Move& move);
  workers::host::Arrival carry(const Move& move);

  const Homes& homes_;
  Pool& pool_;
  Residents residents_;
  workers::host::Bandwidth bandwidth_;
  mutable std::mutex mutex_;
  Condition ended_;
  std::set<Key> under_way_;
  std::deque<Done> done_;
  Key leaving_;  // the request of the one conversation that is leaving a crowded host
  Seconds next_balance_{};
};

}  // namespace warmline::proxy
