#pragma once

#include "proxy/models/model.hpp"

namespace warmline::proxy {

// Decides whether workers are in service. Thread-safe.
class Health {
 public:
  explicit Health(const workers::Services& services) : services_(services) {}

  // Sees that a worker's engine answers, and probes each new process before it gets a turn. Blocks. Calls that
  // wait for the same check share the next one.
  void check(Model& model, Worker& worker) const;
  // For servers that load and unload models by themselves: has one load this model, unless one has. Blocks, and throws
  // Error.
  void wake(Model& model, const workers::Cancelled& cancelled) const;
  [[nodiscard]] static bool may_sleep(const Model& model);
  // Counts a failed request against a worker, and ejects it after a few, unless it is its model's last.
  void blame(const Model& model, Worker& worker, std::string_view error_code) const;

 private:
  void ask(Model& model, Worker& worker) const;
  void probe(Model& model, Worker& worker, bool has_restarted) const;

  const workers::Services& services_;
};

}  // namespace warmline::proxy
