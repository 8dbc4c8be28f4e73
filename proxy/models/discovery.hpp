// Finds a model's workers by DNS or in a file.
#pragma once

#include <list>
#include <map>
#include <string>

#include "proxy/models/periodic_job.hpp"
#include "proxy/models/runtime.hpp"

namespace warmline::proxy {

// The URLs in a discovery file. Throws std::runtime_error.
[[nodiscard]] std::vector<config::Url> parse_worker_list(std::string_view bytes);

// Keeps a model's workers in step with one DNS name or one file. It removes only the workers that it added.
class Discovery {
 public:
  Discovery(ModelRuntime& model, const config::Discovery& source, Metrics& metrics)
      : model_(model), source_(source), metrics_(metrics) {}

  void remove_workers() { apply({}); }
  [[nodiscard]] const config::Discovery& source() const { return source_; }
  [[nodiscard]] PeriodicJob& job() { return job_; }

 private:
  using Urls = std::map<std::string, config::Url>;  // by their text

  // A lookup that fails changes nothing.
  void look_up();
  void apply(const Urls& listed);

  ModelRuntime& model_;
  const config::Discovery& source_;
  Metrics& metrics_;
  std::map<std::string, SharedWorker> added_;
  std::string logged_;
  PeriodicJob job_{source_.interval, [this] { look_up(); }};
};

// All of one model's sources. For one thread.
class Discoveries {
 public:
  // Follows the model's config, and starts the lookups that are due.
  void tick(const SharedModel& model, const workers::Services& services);
  [[nodiscard]] bool empty() const { return all_.empty(); }

 private:
  std::list<Discovery> all_;
};

}  // namespace warmline::proxy
