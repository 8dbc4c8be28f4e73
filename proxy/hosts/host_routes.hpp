// A host's answers to the steps of a move.
#pragma once

#include <deque>
#include <set>

#include "base/clock.hpp"
#include "base/http/message.hpp"
#include "proxy/hosts/prefiller.hpp"
#include "proxy/report/activity.hpp"
#include "workers/host/protocol.hpp"
#include "workers/snapshots/transfer.hpp"

namespace warmline::proxy {

struct RemoteTier;

// Thread-safe.
class HandoverRoutes {
 public:
  struct Parts {
    const Settings& settings;
    const Hasher& hasher;
    const Fleet& fleet;
    const Copier& copier;
    RecentConversations& recent;
    const Prefiller& prefiller;
    const router::Catalog& catalog;
    workers::SnapshotManager& snapshots;
    workers::TextCache& texts;
    const Activity& activity;
    std::function<std::string(const router::Selection&)> purge;
    RemoteTier* remote = nullptr;
  };

  explicit HandoverRoutes(Parts parts) : parts_(std::move(parts)) {}

  // Blocks, and throws Error.
  [[nodiscard]] http::Response answer(std::string_view verb, const http::Head& head, std::string_view body,
                                      const config::Tenant& front);

  // A front has asked for the host's status.
  void note_front() { front_seen_ = unix_now(); }
  // For a shutdown: whether a front is taking conversations, or is about to.
  [[nodiscard]] bool is_handing_over(Seconds since) const;
  // Gives up the uploads that have stalled, or with a selection those that match it.
  void end_uploads(const router::Selection* selection = nullptr);

 private:
  struct Call;
  struct Upload {
    Key owner;
    std::shared_ptr<const workers::Arriving> arriving;
    SharedModel model;
    Prefill otherwise;  // if the snapshot does not arrive
    Seconds touched{};
    bool is_finishing = false;  // it takes no more pieces, and is still arriving
  };
  struct Offer {
    Key request;
    Key snapshot;
  };

  [[nodiscard]] std::string list(const Call& call) const;
  [[nodiscard]] SharedRecent find(const Call& call) const;
  [[nodiscard]] std::string export_copy(const Call& call);
  void save_frontier(const Model& model, const router::RouteRequest& route) const;
  [[nodiscard]] std::string read(const Call& call) const;
  [[nodiscard]] std::string import_copy(const Call& call, std::string_view body);
  [[nodiscard]] std::string recover(const Call& call) const;
  void write(const Call& call, std::string_view piece);
  [[nodiscard]] std::string finish(const Call& call);

  Parts parts_;
  std::atomic<Seconds> front_seen_{};
  std::atomic<Seconds> last_call_{};
  std::atomic<int> calls_ = 0;
  mutable std::mutex mutex_;
  Condition finished_;
  std::map<std::string, Upload> uploads_;  // by staging file
  std::deque<Offer> offers_;               // the latest first
  std::set<Key> owners_done_;              // in this shutdown
};

}  // namespace warmline::proxy
