// What workers at one address have in common.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "router/queue/server_load.hpp"
#include "workers/calls/http_client.hpp"

namespace warmline::workers {

// Thread-safe.
class Server {
 public:
  // False if a model of that name has a worker here already.
  [[nodiscard]] bool join(const std::string& model);
  // The worker gives up its slots too.
  void leave(const std::string& model, std::uint64_t worker);

  // The latest answer under this key, or its failure, if another worker has asked within `max_age`. Otherwise it asks.
  HttpReply recent(const std::string& key, std::uint64_t worker, std::chrono::milliseconds max_age,
                   const std::function<HttpReply()>& ask);
  // One of its workers is down, so the others must not go by what it said before.
  void doubt() { ++doubts_; }

  // Only one model may lease a process's slots. `process` tells those behind one URL apart. Returns the model that has
  // them.
  std::string claim_slots(const std::string& process, std::uint64_t worker, const std::string& model);

  const std::shared_ptr<router::ServerLoad> load = std::make_shared<router::ServerLoad>();

 private:
  struct Answer {
    Semaphore asking;
    std::optional<std::uint64_t> worker;  // that asked last
    std::uint64_t doubts = 0;
    std::chrono::steady_clock::time_point time;
    HttpReply reply;
    std::optional<Error> failure;
  };

  std::atomic<std::uint64_t> doubts_ = 0;
  std::mutex mutex_;
  std::set<std::string> models_;
  std::map<std::string, Answer> answers_;
  std::map<std::string, std::pair<std::uint64_t, std::string>> claims_;  // by process: the worker and its model
};

// Gives all workers at one address the same Server. Thread-safe.
class Servers {
 public:
  [[nodiscard]] std::shared_ptr<Server> at(config::Url url);

 private:
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<Server>> by_url_;
};

}  // namespace warmline::workers
