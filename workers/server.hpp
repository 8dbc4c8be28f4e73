#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "workers/http_client.hpp"

namespace warmline::workers {

// What the workers of several models have in common when they share one URL. Thread-safe.
class Server {
 public:
  // The latest answer under this key, or its failure, if another worker has asked within `max_age`. Otherwise it asks.
  HttpReply recent(const std::string& key, std::uint64_t worker, std::chrono::milliseconds max_age,
                   const std::function<HttpReply()>& ask);
  // One of its workers is down, so the others must not go by what it said before.
  void doubt() { ++doubts_; }

  // Only one model may lease a process's slots. `process` tells those behind one URL apart. Returns the model that has
  // them.
  std::string claim_slots(const std::string& process, std::uint64_t worker, const std::string& model);
  void release_slots(std::uint64_t worker);

 private:
  struct Answer {
    std::mutex asking;
    std::optional<std::uint64_t> worker;  // that asked last
    std::uint64_t doubts = 0;
    std::chrono::steady_clock::time_point time;
    HttpReply reply;
    std::optional<Error> failure;
  };

  std::atomic<std::uint64_t> doubts_ = 0;
  std::mutex mutex_;
  std::map<std::string, Answer> answers_;
  std::map<std::string, std::pair<std::uint64_t, std::string>> claims_;  // by process: the worker and its model
};

}  // namespace warmline::workers
