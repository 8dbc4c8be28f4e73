#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "workers/launch/launch_spec.hpp"

namespace warmline::workers {

// Keeps one model's replicas running on loopback. No engine outlives this process, however it ends. Thread-safe.
class Supervisor {
 public:
  struct Replica {
    std::string name;        // "<name>-<i>", from 0
    std::uint16_t port = 0;  // the port and the key stay the same over restarts
    std::string api_key;     // none for a command
  };

  struct Status {
    std::uint64_t restarts = 0;  // rises when its engine dies, before the next one starts
    bool is_healthy = false;
    // The engine's own words, while its last three starts have failed. Retries go on.
    std::optional<std::string> failure;
    // launch_identity as of its latest launch: a running engine keeps its weights when the file is replaced.
    std::string identity;
    std::shared_ptr<const Weights> weights;  // that its engine loaded. Null for a command, and before it is healthy
    // Equal for launches in which a probe would find the same. Empty if that cannot be known.
    std::string probe_key;
    std::uint64_t spilled_bytes = 0;  // that did not fit on its GPUs, by the engine's own report
  };

  // Returns at once, with the engines starting. Throws std::runtime_error.
  explicit Supervisor(LaunchSpec spec);
  ~Supervisor();
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;

  // Returns when the engines have ended: TERM, then KILL. From one thread at a time.
  void stop();

  [[nodiscard]] const std::vector<Replica>& replicas() const;
  [[nodiscard]] Status status(std::size_t replica) const;
  // That of the first replica, once all have one.
  [[nodiscard]] std::optional<std::string> failure() const;

  // The most that a slot keeps.
  [[nodiscard]] std::size_t checkpoints() const { return checkpoints_; }

 private:
  class Fleet;
  std::size_t checkpoints_;
  std::unique_ptr<Fleet> fleet_;
};

}  // namespace warmline::workers
