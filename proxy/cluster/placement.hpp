#pragma once

#include <vector>

#include "base/async.hpp"
#include "proxy/cluster/cluster.hpp"
#include "proxy/models/model.hpp"

namespace warmline::proxy {

// What replicas and fronts place conversations with.
struct Placer {
  [[nodiscard]] bool is_needed(const Model& model) const {
    return cluster.has_replicas || model.abilities().keyed_by_workers;
  }
  // Where a conversation goes that has to leave a worker, if not to any of these. Null if there is no other.
  [[nodiscard]] SharedWorker new_home(const Model& model, Key opening, const std::vector<std::size_t>& avoid) const;
  // Notes where the conversation with this request is, here and for the replicas. It does not wait for Valkey.
  void settle_at(const Model& model, const std::string& tenant, Key request, const workers::Engine& engine) const;

  const Settings& settings;
  const Cluster& cluster;
  router::Index& index;
  const router::Scheduler& scheduler;
  Metrics& metrics;
};

// Chooses one request's worker as every replica would: where its conversation was served last, by Valkey or else by
// this replica's index, or else by rendezvous hashing.
class Placement {
 public:
  // Where the conversation was last served, and what it is known by there.
  struct Home {
    SharedWorker worker;  // null: unknown, or gone
    workers::FrontKeys keys;
    bool has_refused = false;  // this turn
  };

  // The request must not be paged yet. The model must outlive this.
  Placement(const Placer& placer, const Model& model, const workers::Request& request, const DriftRules& drift);

  // Where Valkey has seen the conversation's latest requests, in one round trip.
  http::Task<std::vector<std::string>> ask_replicas();
  // Reads the index.
  void find_home(const std::vector<std::string>& shared);

  // Narrows the route to one worker, unless some worker has slots: the router knows those better.
  void choose(workers::Prompt& prompt) const;
  [[nodiscard]] Home home(const router::RouteRequest& route) const;
  // Tells the replicas, without waiting for Valkey.
  void note(const workers::Engine& engine, router::Grant& grant);

 private:
  void take_keys(const Canonical& canonical);

  const Placer& placer_;
  const Model& model_;
  std::string tenant_;
  router::Index::Scope records_;
  std::vector<Key> keys_;  // of this request and of earlier ones, from the latest to the conversation's first
  router::Placeable placeable_;
  Key latest_;  // the key that its home was found under
  std::string_view basis_ = "hash";
};

}  // namespace warmline::proxy
