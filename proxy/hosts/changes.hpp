// Keeps conversations warm through changes: a worker that drains, joins or is lost, a host that shuts down, an engine
// that was upgraded. They are moved where they can be, and prefilled again where not.
#pragma once

#include "proxy/hosts/mover.hpp"
#include "proxy/hosts/prefiller.hpp"

namespace warmline::proxy {

// The jobs that `Handovers` names. A model's loop decides when they run.
struct Changes {
  void hand_over(const SharedModel& model, const SharedWorker& worker) const;
  void welcome(const SharedModel& model, const SharedWorker& worker) const;
  void recover(const SharedModel& model, const SharedWorker& worker) const;
  void redo_snapshots(const SharedModel& model) const;
  // Has a worker that has returned read its active conversations from its own disk.
  void read_back(const SharedModel& model, const Worker& worker) const;

  const Settings& settings;
  Mover& mover;
  const Prefiller& prefiller;
  const Copier& copier;
  const RecentConversations& recent;
  const router::Catalog& catalog;
  const Pool& pool;
};

}  // namespace warmline::proxy
