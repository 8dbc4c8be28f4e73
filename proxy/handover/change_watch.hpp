#pragma once

#include "proxy/cluster/mover.hpp"
#include "proxy/handover/prefiller.hpp"

namespace warmline::proxy {

// Notices planned changes: a worker that drains or joins, a host that shuts down, an engine that was upgraded. It has
// conversations moved where they can be, and prefilled again where not.
class ChangeWatch {
 public:
  ChangeWatch(const Fleet& fleet, Mover& mover, IdlePrefiller& prefiller, const Copier& copier,
              const RecentConversations& recent, const router::Scheduler& scheduler, Pool& pool)
      : fleet_(fleet),
        mover_(mover),
        prefiller_(prefiller),
        copier_(copier),
        recent_(recent),
        scheduler_(scheduler),
        pool_(pool) {}

  // To be called every few tens of milliseconds, one call at a time.
  void tick();

 private:
  struct Seen {
    std::weak_ptr<const workers::Engine> engine;
    std::atomic<bool> is_moving = false;
    bool has_begun = false;  // its handover
  };

  void see_to_leaving(const SharedModel& model, const SharedWorker& worker, const std::shared_ptr<Seen>& seen);
  void see_to_joining(const SharedModel& model, const SharedWorker& worker);
  void prefill_elsewhere(const SharedModel& model, const Worker& worker);
  void redo_void_snapshots(const SharedModel& model);
  [[nodiscard]] const config::Config& config() const { return *copier_.parser.settings; }

  const Fleet& fleet_;
  Mover& mover_;
  IdlePrefiller& prefiller_;
  const Copier& copier_;
  const RecentConversations& recent_;
  const router::Scheduler& scheduler_;
  Pool& pool_;
  std::map<SharedWorker, std::shared_ptr<Seen>> workers_;
  std::map<std::string, std::set<Key>> identities_;  // by model, as last looked through
};

}  // namespace warmline::proxy
