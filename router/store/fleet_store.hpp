#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "router/slots/catalog.hpp"
#include "router/slots/frontier.hpp"
#include "router/store/database.hpp"

namespace warmline::router {

// Keeps what the router knows of slots and snapshots across a restart of the proxy. Thread-safe.
class FleetStore {
 public:
  FleetStore(Database& database, const Hasher& hasher) : database_(database), hasher_(hasher) {}

  // `instance` names one engine process, and `previous` is what is stored for the slot. Only the tokens that differ
  // from it are written. It reads nothing, so it never waits for the disk.
  void put_frontier(std::uint64_t worker, std::size_t slot, Key instance, const Frontier& frontier,
                    const SharedTokens& previous);
  // Empty if it is incomplete or belongs to another process.
  [[nodiscard]] Frontier frontier(std::uint64_t worker, std::size_t slot, Key instance) const;
  // These two block on the disk.
  void erase_frontier(std::uint64_t worker, std::size_t slot);
  void erase_frontiers();

  void put_snapshot(const Snapshot& snapshot);
  void erase_snapshot(Key key);
  [[nodiscard]] std::vector<Snapshot> snapshots() const;

  // The results of the probes that need a slot, in the engine's own form.
  void put_probe(std::uint64_t worker, std::string_view results);
  [[nodiscard]] std::string probe(std::uint64_t worker) const;

  // A short text about an engine or its files. Empty if there is none.
  void put_note(Key name, std::string_view text);
  [[nodiscard]] std::string note(Key name) const;

 private:
  Database& database_;
  const Hasher& hasher_;
};

// The hash of a token sequence.
Key hash_tokens(const Hasher& hasher, TokenSpan tokens);

}  // namespace warmline::router
