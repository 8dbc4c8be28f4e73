// The pods behind a Kubernetes Service, from its EndpointSlices.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "config/config.hpp"
#include "workers/calls/http_client.hpp"

namespace warmline::proxy {

struct ServicePods {
  std::vector<config::Url> urls;  // of those that are ready and not terminating
  std::string version;            // of the list
};

// From an EndpointSliceList. Throws std::runtime_error.
[[nodiscard]] ServicePods parse_endpoint_slices(std::string_view json, const config::Kubernetes& source);

// One list and the watch that follows it. The watch only says that the list is out of date. An event would carry a
// whole slice too, and this way no missed event can leave a wrong worker behind. All of it throws std::runtime_error.
class EndpointSlices {
 public:
  // Reads the account's files, whose token Kubernetes renews.
  explicit EndpointSlices(const config::Kubernetes& source);

  [[nodiscard]] ServicePods list(const Cancelled& cancelled) const;
  // Waits for a change since that list. False if the watch ended without one, as it does after half a minute.
  [[nodiscard]] bool await_change(const ServicePods& since, const Cancelled& cancelled) const;

 private:
  const config::Kubernetes& source_;
  workers::HttpClient api_;
  std::string path_;
};

}  // namespace warmline::proxy
