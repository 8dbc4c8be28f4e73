// Where each conversation was served last, as far as replicas or a front's hosts are concerned. The router takes that
// as an input.
#pragma once

#include "base/async.hpp"
#include "proxy/models/model.hpp"
#include "proxy/replicas/cluster.hpp"

namespace warmline::proxy {

struct Homes {
  // Otherwise the records of a history tell the router enough.
  [[nodiscard]] bool are_needed(const Model& model) const {
    return cluster.has_replicas || model.abilities().preparation < workers::Preparation::keyed;
  }
  // Notes where the conversation with this request is, here and for the replicas. It does not wait for Valkey.
  void note(const Model& model, const std::string& tenant, Key request, const workers::Engine& engine) const;

  const Settings& settings;
  const Cluster& cluster;
  router::Index& index;
  Metrics& metrics;
};

// Finds one request's home as every replica would: by Valkey, or else by this replica's index.
class HomeSearch {
 public:
  // It reads the whole request, which must not be paged yet. The model must outlive this.
  HomeSearch(const Homes& homes, const Model& model, const workers::Request& request, const DriftRules& drift);

  // Where Valkey has seen the conversation's latest requests, in one round trip.
  http::Task<std::vector<std::string>> ask_replicas();
  // Reads the index.
  void find(const std::vector<std::string>& shared);

  [[nodiscard]] const router::Home& home() const { return home_; }
  // What a host is to know this request by.
  [[nodiscard]] workers::FrontKeys front_keys() const;
  // What its home knows the conversation by.
  [[nodiscard]] workers::FrontKeys keys_at_home() const;
  // Null if the conversation is new, or its home is unknown or gone.
  [[nodiscard]] SharedWorker home_worker() const;

  // Its conversation has moved to this engine since it was found.
  void note_move(const workers::Engine& engine) { home_.place = engine.place(); }
  // The request goes to this engine.
  void note(const workers::Engine& engine) const;
  // The request only stands in for the conversation's next one, and this engine has prefilled it.
  void note_prefill(const workers::Engine& engine) const;

 private:
  void take_keys(const Canonical& canonical);

  const Homes& homes_;
  const Model& model_;
  std::string tenant_;
  std::vector<Key> keys_;  // of this request and of earlier ones, from the latest on
  Key opening_;            // of the conversation's first request
  Key stem_;               // of this request without its last message; none if that leaves only system text
  router::Home home_;
  Key latest_;  // the key that its home was found under
  std::string_view basis_ = "hash";
};

}  // namespace warmline::proxy
