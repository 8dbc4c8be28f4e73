#pragma once

#include <memory>
#include <string>

#include "proxy/cluster/rivals.hpp"
#include "proxy/core.hpp"

namespace warmline::proxy {

// Follows one worker's engine: it checks that the engine answers, and probes each new process before it gets a turn.
class Health {
 public:
  Health(Core& core, Backend& backend) : core_(core), backend_(backend), rivals_(core, backend) {}

  // Blocks. One call at a time.
  void check();
  // Works out again what the model's workers can all do.
  void update_model() const;

 private:
  [[nodiscard]] workers::CallOptions options(std::chrono::milliseconds timeout) const;
  [[nodiscard]] std::shared_ptr<const workers::Driver> make_driver() const;
  [[nodiscard]] const std::string& model_name() const;
  [[nodiscard]] bool is_disk_full() const;
  [[nodiscard]] bool withdraw_if_idle();
  void ask();
  [[nodiscard]] bool learn_load();
  void fail(const std::string& cause, bool certain);
  void probe();
  void start(const Probed& probed, bool same_process);
  void announce(const Probed& probed);
  void warn_of_shortcomings(const Probed& probed);

  Core& core_;
  Backend& backend_;
  Rivals rivals_;
  std::shared_ptr<const workers::Driver> driver_;
  bool started_ = false;  // since the worker last joined
  int failures_ = 0;
  bool shared_ = false;         // tenants were listed when the router got its shape
  bool doubts_folder_ = false;  // its snapshot folder was tried on a full disk
  std::string announced_;
};

// Counts a failed request against a worker, and ejects it after a few, unless it is its model's last.
void blame(Core& core, Backend& backend, std::string_view error_code);

}  // namespace warmline::proxy
