#pragma once

#include <forward_list>
#include <string>
#include <vector>

#include "proxy/http/budget.hpp"
#include "proxy/models/fleet.hpp"
#include "proxy/replicas/deletions.hpp"
#include "proxy/replicas/shared_responses.hpp"
#include "proxy/request/socket_responses.hpp"
#include "router/store/response_index.hpp"

namespace warmline::proxy {

// Where stored responses are kept.
struct ResponseStore {
  // Only with Valkey.
  [[nodiscard]] SharedResponses shared(std::string_view tenant) const {
    return {*cluster.responses, *settings, metrics, tenant};
  }
  // Blocks until the changes so far would outlast a power cut. Throws Error (503) if they would not, or if the database
  // has counted more than `known_errors`, since it may then have dropped one.
  void sync(std::uint64_t known_errors) const;
  // Erases this replica's copies of what the others have deleted. Blocks.
  void follow_deletions() const;

  const Settings& settings;
  const Hasher& hasher;
  router::Database& database;
  router::ResponseIndex& index;
  const Cluster& cluster;
  Deletions& deletions;
  Metrics& metrics;
};

// One tenant's stored Responses. Each holds only its own items. The values
// that it returns live as long as it does. What `shared` has fetched from Valkey comes first, and what is put goes to
// both.
class StoredResponses {
 public:
  // What it reads counts against `share`.
  StoredResponses(const ResponseStore& store, std::string tenant, SharedResponses* shared,
                  http::Budget::Share* share = nullptr)
      : store_(store), tenant_(std::move(tenant)), shared_(shared), share_(share) {}

  // From here on, the responses that a WebSocket holds come first. `socket` may be null.
  void include(const SocketResponses* socket) { socket_ = socket; }
  [[nodiscard]] bool has_read_from_socket() const { return has_read_from_socket_; }

  // Throws Error (507) if the tenant may store no more.
  void require_room() const;
  // Without a `previous_id`, the response starts a chain, whichever response it names itself.
  void put(const Model& model, std::string_view id, std::string_view previous_id, std::string_view input_items,
           std::string_view response);
  // Copies what was fetched to the index, for when Valkey is away.
  void keep_fetched(const Model& model);
  // These throw Error (404).
  [[nodiscard]] std::string response(std::string_view id);
  // All that the response was given, oldest first: its own input, after the items of those that it continues.
  [[nodiscard]] std::vector<json::Value> input_items(std::string_view id);
  // Only this replica's copy, if it has one.
  void erase(std::string_view id);

  // The input and output items of a chain, oldest first. Throws Error (400) if a part of it is gone.
  [[nodiscard]] std::vector<json::Value> items_up_to(json::Value id);
  // The response at the end of the chain that was read last. Missing if there was none.
  [[nodiscard]] json::Value latest() const { return latest_; }
  [[nodiscard]] std::vector<json::Value> outputs_of(const std::vector<std::string>& ids);

 private:
  [[nodiscard]] Key key(std::string_view id) const;
  [[nodiscard]] bool has_room() const;
  json::Value load(std::string_view id);
  json::Value require(std::string_view id);
  json::Value hold(std::string text);

  const ResponseStore& store_;
  std::string tenant_;
  SharedResponses* shared_;
  http::Budget::Share* share_;
  const SocketResponses* socket_ = nullptr;
  bool has_read_from_socket_ = false;
  json::Value latest_;
  std::forward_list<json::Document> loaded_;
  std::uint64_t loaded_bytes_ = 0;
};

}  // namespace warmline::proxy
