#pragma once

#include <vector>

#include "proxy/cluster/cluster.hpp"
#include "proxy/fleet/model.hpp"
#include "proxy/http/async.hpp"

namespace warmline::proxy {

// What replicas and fronts place conversations with.
struct Placer {
  [[nodiscard]] bool is_needed(const Model& model) const {
    return cluster.has_replicas || model.abilities().keyed_by_workers;
  }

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
  // The request must not be paged yet. The model must outlive this.
  Placement(const Placer& placer, const Model& model, const workers::Request& request, const DriftRules& drift);

  // Where Valkey has seen the conversation's latest requests, in one round trip.
  http::Task<std::vector<std::string>> ask_replicas();
  // Reads the index.
  void find_home(const std::vector<std::string>& shared);

  // Narrows the route to one worker, unless some worker has slots: the router knows those better.
  void choose(workers::Prompt& prompt) const;
  // Tells the replicas, without waiting for Valkey.
  void note(const workers::Engine& engine, router::Grant& grant);

 private:
  void take_keys(const Canonical& canonical);

  const Placer& placer_;
  const Model& model_;
  std::string prefix_;
  router::Index::Scope records_;
  std::vector<Key> keys_;  // of this request and of earlier ones, from the latest to the conversation's first
  router::Placeable placeable_;
  std::string_view basis_ = "hash";
};

}  // namespace warmline::proxy
