#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/async.hpp"
#include "proxy/replicas/cluster.hpp"
#include "router/store/index.hpp"

namespace warmline::proxy {

// The stored responses that one request reads from Valkey and writes to it. StoredResponses works on them in between.
class SharedResponses {
 public:
  // By id. A text is what StoredResponses keeps, or empty if the response was deleted.
  using Fetched = std::map<std::string, std::string, std::less<>>;

  SharedResponses(router::Valkey& valkey, const config::Config& config, Metrics& metrics, std::string_view tenant)
      : valkey_(valkey), config_(config), metrics_(metrics), prefix_(key_prefix("response", tenant)) {}

  // All that a Responses request refers to, in at most one round trip. Throws Error for a body that is not JSON.
  http::Task<> fetch_for(std::string& body);
  http::Task<> fetch_one(std::string_view id);

  [[nodiscard]] const Fetched& fetched() const { return fetched_; }
  [[nodiscard]] bool has_asked() const { return asked_; }
  // Where the latest of them was served, or zero.
  [[nodiscard]] std::uint64_t place() const { return place_; }
  // Throws Error (503) if Valkey did not answer, since it may have what this replica lacks.
  void require_answer() const;

  // A response that Valkey has already, or knows as deleted, stays as it is.
  void put(std::string_view id, std::string_view previous_id, std::string_view text);
  // For one that Valkey has lost, or never got.
  void mend(std::string_view id, std::string_view previous_id, std::string_view text) {
    if (!unanswered_) put(id, previous_id, text);
  }
  // Takes a command of Deletions. Throws Error (503) if Valkey does not confirm it.
  http::Task<> announce(router::Valkey::Command deletion);
  // Waits until other replicas can see what was put, or the timeout.
  http::Task<> flush(std::uint64_t place);

 private:
  struct Change {
    std::string id;
    std::string value;  // without its place
  };

  http::Task<> fetch(std::string chain, std::vector<std::string> ids);

  router::Valkey& valkey_;
  const config::Config& config_;
  Metrics& metrics_;
  std::string prefix_;
  Fetched fetched_;
  std::vector<Change> changes_;
  std::uint64_t place_ = 0;
  bool asked_ = false;
  bool unanswered_ = false;
};

// How a stored response's text begins, which tells a purge its model.
[[nodiscard]] std::string opening_of_stored(std::string_view model);

// Deletes the selected stored responses from Valkey, and returns how many. Blocks. Throws Error (503).
std::size_t purge_shared_responses(router::Valkey& valkey, const router::Selection& selection, config::Duration ttl,
                                   const std::function<bool()>& stopping);

}  // namespace warmline::proxy
