#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/time.hpp"
#include "proxy/replicas/cluster.hpp"

namespace warmline::proxy {

// In Valkey, the value of a deleted response.
inline constexpr const char* tombstone = "deleted";

// The stored responses that were deleted on any replica. Replicas keep copies of responses and refill a Valkey that has
// lost them, so Valkey alone cannot be trusted to remember a deletion. Each replica follows a list of deletions there,
// keeps them in its own store, and lists them again when Valkey has lost any data.
class Deletions {
 public:
  using Erase = std::function<void(std::string_view tenant, std::string_view id)>;

  // How often `follow` is to be called, and how long a deletion is given to reach every replica.
  static constexpr std::chrono::milliseconds interval{100};
  static constexpr std::chrono::milliseconds time_to_spread{500};

  Deletions(const Cluster& cluster, router::Database& database, config::Duration ttl)
      : cluster_(cluster), database_(database), ttl_(ttl) {}

  // The command that deletes a response in Valkey, and lists it for the replicas.
  [[nodiscard]] router::Valkey::Command announcement(std::string_view tenant, std::string_view id) const;
  void note(std::string_view tenant, std::string_view id, Seconds now);
  [[nodiscard]] bool has(std::string_view tenant, std::string_view id) const;

  // Calls `erase` for each deletion that is new here. Blocks; from one thread at a time.
  void follow(const Erase& erase, Seconds now);
  // Forgets the deletions that have outlived every copy. Blocks.
  void expire(Seconds now);

 private:
  [[nodiscard]] router::Valkey::Command announcement_of_none() const;
  [[nodiscard]] bool announce_all();

  const Cluster& cluster_;
  router::Database& database_;
  const config::Duration ttl_;
  std::optional<long long> heartbeat_;  // this replica's count in the list, while nothing is known to be lost
  std::string read_up_to_ = "0";        // a score
};

}  // namespace warmline::proxy
