#pragma once

#include <map>
#include <string>

#include "proxy/models/fleet.hpp"

namespace warmline::proxy {

// The URLs in a discovery file. Throws std::runtime_error.
[[nodiscard]] std::vector<config::Url> parse_worker_list(std::string_view bytes);

// Keeps a model's workers in step with one DNS name or one file. It removes only the workers that it added.
class Discovery {
 public:
  Discovery(Fleet& fleet, Model& model, const config::Discovery& source, Metrics& metrics)
      : fleet_(fleet), model_(model), source_(source), metrics_(metrics) {}

  // Looks the workers up. Blocks. A lookup that fails changes nothing. One call at a time.
  void operator()();
  void remove_workers() { apply({}); }
  [[nodiscard]] const config::Discovery& source() const { return source_; }

 private:
  using Urls = std::map<std::string, config::Url>;  // by their text

  void apply(const Urls& listed);

  Fleet& fleet_;
  Model& model_;
  const config::Discovery& source_;
  Metrics& metrics_;
  std::map<std::string, SharedWorker> added_;
  std::string logged_;
};

}  // namespace warmline::proxy
