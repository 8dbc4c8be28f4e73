#pragma once

#include <memory>
#include <string>

#include "config/config.hpp"
#include "router/store/database.hpp"
#include "router/store/valkey.hpp"
#include "transcript/keys/key.hpp"
#include "workers/engine.hpp"

namespace warmline::proxy {

// What a process has in common with its replicas, and how they know it. Thread-safe.
struct Cluster {
  // `own` is the hasher under this process's own secret. With Valkey and no secret, this waits for Valkey's answer.
  Cluster(const config::Cluster& settings, const Hasher& own, router::Database& database);

  // Puts the drawn secret back if Valkey has lost it, for replicas that start later.
  void offer_secret() const;

  [[nodiscard]] workers::Replicas for_engines() const { return {hasher, salter, owner, id, placements.get()}; }

  // Null without Valkey. There are two, so that no placement waits behind a long response.
  const std::unique_ptr<router::Valkey> placements;
  const std::unique_ptr<router::Valkey> responses;
  const std::string drawn_secret;  // shared through Valkey in place of cluster.secret; empty if none is needed
  const bool has_replicas;
  const Hasher hasher;        // gives every replica the same keys. They never choose what a worker reads
  const Hasher salter;        // always under a secret
  const Key owner;            // what its hosts know it and its replicas by
  const std::string id;       // stays for as long as the data folder does
  const std::string process;  // new at each start
};

// The start of a tenant's keys of one kind in Valkey.
std::string key_prefix(std::string_view kind, std::string_view tenant);

}  // namespace warmline::proxy
