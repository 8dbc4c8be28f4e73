// Stored Responses, in a column family and a budget of their own.
#pragma once

#include <map>
#include <mutex>

#include "router/store/index.hpp"

namespace warmline::router {

// A Response was promised to its client, so only its time to live, a deletion or a purge ends it. Thread-safe.
class ResponseIndex {
 public:
  ResponseIndex(Database& database, std::uint64_t max_bytes, Seconds ttl)
      : database_(database), max_bytes_(max_bytes), ttl_(ttl) {}

  // In a budget that is `shared`, a tenant gets no more than it leaves free, so none can lock the others out.
  [[nodiscard]] bool has_room(std::string_view tenant, bool shared) const;
  [[nodiscard]] std::uint64_t bytes() const;

  // For a new key. It reads nothing. `model` only serves purges.
  void put(std::string_view tenant, Key key, std::string_view model, std::string_view text, Seconds now);
  // Counts as a use.
  [[nodiscard]] std::optional<std::string> find(std::string_view tenant, Key key, Seconds now);
  void erase(std::string_view tenant, Key key);

  // These block on the disk. The first two count the budget's use anew, and return how many they deleted.
  std::size_t purge(const Selection& selection);
  // It also takes deleted texts off the disk, once a day.
  std::size_t expire(Seconds now);
  void visit(const Selection& selection, const Index::Visitor& visitor);

 private:
  Database& database_;
  std::uint64_t max_bytes_;
  Seconds ttl_;
  Semaphore counting_;
  mutable std::mutex mutex_;
  std::map<std::string, std::int64_t, std::less<>> bytes_;  // by tenant
};

}  // namespace warmline::router
