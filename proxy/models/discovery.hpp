// Finds a model's workers by DNS, in a file, or behind a Kubernetes Service.
#pragma once

#include <algorithm>
#include <list>
#include <map>
#include <string>

#include "proxy/models/periodic_job.hpp"
#include "proxy/models/runtime.hpp"

namespace warmline::proxy {

// The URLs in a discovery file. Throws std::runtime_error.
[[nodiscard]] std::vector<config::Url> parse_worker_list(std::string_view bytes);

// Keeps a model's workers in step with one source. It removes only the workers that it added.
class Discovery {
 public:
  Discovery(ModelRuntime& model, const config::Discovery& source, const workers::Services& services)
      : model_(model), source_(source), services_(services) {}

  // True once no lookup is under way any more, and its workers have been told to leave.
  bool end();
  [[nodiscard]] bool is_ending() const { return is_ending_; }
  // A lookup has succeeded, even if it found no worker.
  [[nodiscard]] bool has_listed() const { return has_listed_; }
  [[nodiscard]] const config::Discovery& source() const { return source_; }
  [[nodiscard]] PeriodicJob& job() { return job_; }

 private:
  // A lookup that fails changes nothing.
  void look_up();
  void follow_service(const config::Kubernetes& service);
  // False if some worker could not join yet.
  bool apply(const std::vector<config::Url>& urls);
  // Logs it, unless it is empty or the same as the last.
  void report(const std::string& trouble);

  ModelRuntime& model_;
  const config::Discovery& source_;
  const workers::Services& services_;
  std::map<std::string, SharedWorker> added_;  // by their URL
  std::atomic<bool> has_listed_ = false;
  std::atomic<bool> is_ending_ = false;
  std::string logged_;
  PeriodicJob job_{source_.interval, [this] { look_up(); }};
};

// All of one model's sources. For one thread.
class Discoveries {
 public:
  // Follows the model's config, and starts the lookups that are due.
  void tick(const SharedModel& model, const workers::Services& services);
  [[nodiscard]] bool empty() const { return all_.empty(); }
  [[nodiscard]] bool have_listed() const { return std::ranges::all_of(all_, &Discovery::has_listed); }

 private:
  std::list<Discovery> all_;
};

}  // namespace warmline::proxy
