#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "tools/verify/private_config.hpp"
#include "transcript/json/document.hpp"
#include "workers/calls/http_client.hpp"
#include "workers/launch/child_process.hpp"

namespace warmline::verify {

// The server answered with an error. what() may name the user's hosts and files, and `summary` does not.
struct Refused : std::runtime_error {
  Refused(int its_status, const std::string& body, std::string_view path);
  int status;
  std::string summary;
};

struct Worker {
  std::string name;
  std::string engine;
  std::size_t slots = 0;  // none if it manages its own cache
  std::size_t context = 0;
  bool has_snapshots = false;
  bool is_launched = false;
};

// Sums of what the server has timed and counted.
struct Transfers {
  double seconds = 0;
  double bytes = 0;
};

// A warmline with one model, in a process of its own. Any call throws std::runtime_error if that has ended, or after
// Ctrl-C.
class PrivateServer {
 public:
  PrivateServer(workers::Command command, Privacy privacy);
  // Erases what it has stored, in attached engines' slots too, and stops it.
  ~PrivateServer();
  PrivateServer(const PrivateServer&) = delete;
  PrivateServer& operator=(const PrivateServer&) = delete;

  // Both return once all workers are up. A restart keeps what is stored, and starts launched engines anew.
  std::vector<Worker> start();
  void restart();

  // Calls to the API. They throw Refused unless the status is 200.
  [[nodiscard]] std::string get(std::string_view path);
  [[nodiscard]] std::string post(std::string_view path, std::string_view body);
  [[nodiscard]] std::string admin_get(std::string_view path);
  // The request log's entry for the last `post`.
  [[nodiscard]] std::string last_entry();

  // Each of these returns once no slot is busy, and all that was saved is written.
  void await_rest();
  void drain(const Worker& worker);
  void resume(const Worker& worker);
  // Empties the slots and the store. An engine that manages its own cache keeps it.
  void forget();

  // `operation` is "save" or "restore".
  [[nodiscard]] Transfers transfers(std::string_view operation);
  // The server's warnings and errors so far.
  [[nodiscard]] std::string complaints() const;

 private:
  bool read_log(std::chrono::milliseconds wait = {});
  void require_running(std::chrono::milliseconds wait = {});
  void await(const std::function<bool()>& condition);
  void await_workers();
  std::string call(const workers::HttpClient& client, std::string_view path, std::string_view body,
                   http::Fields headers = {});
  void change(const Worker& worker, std::string_view action, std::string_view state);
  [[nodiscard]] bool has_slots() const { return !workers_.empty() && workers_.front().slots > 0; }

  workers::Command command_;
  Privacy privacy_;
  std::unique_ptr<workers::ChildProcess> process_;
  std::string log_;         // of all its starts
  std::string request_id_;  // of the last post
  bool is_interrupted_ = false;
  std::optional<workers::HttpClient> api_;
  std::optional<workers::HttpClient> admin_;
  std::vector<Worker> workers_;
};

}  // namespace warmline::verify
