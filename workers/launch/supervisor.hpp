#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "workers/launch/launch_spec.hpp"

namespace warmline::workers {

// Keeps one model's llama-server replicas running on loopback. No engine outlives this process, however it ends.
// Thread-safe.
class Supervisor {
 public:
  struct Replica {
    std::string name;        // "<name>-<i>", from 0
    std::uint16_t port = 0;  // the port and the key stay the same over restarts
    std::string api_key;
  };

  // Returns at once, with the engines starting. Throws std::runtime_error for a bad model or a refused argument.
  explicit Supervisor(LaunchSpec spec);
  ~Supervisor();  // stops the engines: TERM, then KILL
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;

  [[nodiscard]] const std::vector<Replica>& replicas() const;

  // Rises when the replica's engine dies, before the next one starts.
  [[nodiscard]] std::uint64_t restarts(std::size_t replica) const;

  // Set, with the log's tail, while a replica has failed three times without ever being healthy. Retries go on.
  [[nodiscard]] std::optional<std::string> failure() const;

  // launch_identity as of the replica's latest launch: a running engine keeps its weights when the file is replaced.
  [[nodiscard]] std::string identity(std::size_t replica) const;

  // The most that a slot keeps.
  [[nodiscard]] std::size_t checkpoints() const { return checkpoints_; }

 private:
  class Fleet;
  std::size_t checkpoints_;
  std::unique_ptr<Fleet> fleet_;
};

}  // namespace warmline::workers
