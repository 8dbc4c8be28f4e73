// What uploads to the remote tier and fetches from it have in common.
#pragma once

#include "proxy/hosts/copied_snapshot.hpp"
#include "proxy/hosts/prefiller.hpp"
#include "workers/remote/tier.hpp"

namespace warmline::proxy {

struct RemoteParts {
  // It reads the whole transcript.
  [[nodiscard]] workers::remote::Trail trail_of(const workers::Request& request, const Model& model) const;

  const config::Snapshots& config;
  const Cluster& cluster;
  const Fleet& fleet;
  const Copier& copier;
  RecentConversations& recent;
  const Prefiller& prefiller;
  router::Catalog& catalog;
  workers::SnapshotManager& snapshots;
  workers::TextCache& texts;
  router::Database& database;
  Metrics& metrics;
  Pool& pool;
};

// An engine that keeps its own cache may be warm for a conversation that this host has never seen.
inline bool uses_remote_tier(const Model& model) {
  return model.abilities().preparation == workers::Preparation::tokenized;
}

// One of its engines cannot tell yet whose snapshots it can restore.
[[nodiscard]] bool is_hashing_weights(const Model& model);

// A copy as old as it is by now. Nothing if this release cannot read it.
[[nodiscard]] std::optional<ConversationCopy> copy_in(const workers::remote::Entry& entry);

}  // namespace warmline::proxy
