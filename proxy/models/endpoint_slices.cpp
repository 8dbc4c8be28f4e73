#include "proxy/models/endpoint_slices.hpp"

#include <algorithm>

#include <fmt/ranges.h>

#include "base/ascii.hpp"
#include "base/files.hpp"
#include "config/load.hpp"
#include "config/percent.hpp"
#include "transcript/json/outline.hpp"

namespace warmline::proxy {
namespace {

using namespace std::chrono_literals;

constexpr auto api_timeout = 10s;
// A connection that died in silence hides changes for this long.
constexpr auto watch_time = 30s;
constexpr std::size_t longest_refusal_bytes = 400;

std::string account_file(const config::Kubernetes& source, std::string_view name) {
  const std::filesystem::path file = source.account / name;
  try {
    return std::string(trim(read_file_or_throw(file, config::mib)));
  } catch (const std::system_error& error) {
    throw std::runtime_error(fmt::format("cannot read {}: {}; the pod needs automountServiceAccountToken",
                                         file.string(), error.code().message()));
  }
}

config::Url own_cluster() {
  const std::optional<std::string> host = config::process_env("KUBERNETES_SERVICE_HOST");
  if (!host) throw std::runtime_error("warmline does not run in a cluster, so kubernetes.api must be set");
  const config::Address port = config::parse_address(config::process_env("KUBERNETES_SERVICE_PORT").value_or("443"));
  return {{*host, port.port}, "", true};
}

// Plain HTTP is for `kubectl proxy`, which adds credentials of its own.
workers::Peer api_of(const config::Kubernetes& source) {
  const config::Url url = source.api ? *source.api : own_cluster();
  if (!url.https) return workers::Peer(url);
  return workers::Peer(url, account_file(source, "token"), source.account / "ca.crt");
}

// From a Status object, whose message names the permission that is missing.
std::runtime_error refusal(json::Value status, std::size_t code) {
  return std::runtime_error(fmt::format("the API server answered {}: {}", code,
                                        status["message"].escaped().substr(0, longest_refusal_bytes)));
}

// A slice has the pods' port numbers under the Service's port names. A headless Service may have no ports.
std::optional<std::uint16_t> port_of(json::Value ports, const std::string& wanted) {
  if (ports.empty() && is_digits(wanted)) return config::parse_address(wanted).port;
  for (const json::Value port : ports) {
    const std::size_t number = port["port"].count().value_or(0);
    const bool fits =
        wanted.empty() ? ports.size() == 1 : port["name"].escaped() == wanted || port["port"].raw() == wanted;
    if (fits && number > 0 && number <= UINT16_MAX) return static_cast<std::uint16_t>(number);
  }
  return std::nullopt;
}

std::string lack_of_port(json::Value ports) {
  if (ports.empty()) return "the Service has no ports, so kubernetes.port must be the pods' port number";
  std::vector<std::string> known;
  for (const json::Value port : ports)
    known.push_back(fmt::format("{} ({})", port["port"].count().value_or(0),
                                port["name"].escaped().empty() ? "no name" : port["name"].escaped()));
  return fmt::format("kubernetes.port must be one of the pods' ports: {}", fmt::join(known, ", "));
}

// `ready` is true if it is left out. With publishNotReadyAddresses it stays true while a pod terminates.
bool takes_requests(json::Value endpoint) {
  const json::Value conditions = endpoint["conditions"];
  return conditions["ready"].raw() != "false" && !conditions["terminating"].is_true();
}

}  // namespace

ServicePods parse_endpoint_slices(std::string_view json, const config::Kubernetes& source) {
  const json::Outline list = json::Outline::lenient(json);
  if (list["kind"].escaped() != "EndpointSliceList")
    throw std::runtime_error("the answer is no list of EndpointSlices");
  // A Service with a selector has a slice even while it has no pods.
  if (list["items"].empty()) throw std::runtime_error("there is no such Service, or it has no selector");
  // A pod with an address of each family would join twice.
  std::string_view family = "IPv6";
  for (const json::Value slice : list["items"]) {
    if (slice["addressType"].escaped() == "IPv4" && !slice["endpoints"].empty()) family = "IPv4";
  }
  ServicePods pods{.version = list["metadata"]["resourceVersion"].text()};
  std::string trouble;
  for (const json::Value slice : list["items"]) {
    if (slice["addressType"].escaped() != family || slice["endpoints"].empty()) continue;
    const std::optional<std::uint16_t> port = port_of(slice["ports"], source.port);
    if (!port) trouble = lack_of_port(slice["ports"]);
    for (const json::Value endpoint : slice["endpoints"]) {
      const std::string address = endpoint["addresses"].first().text();
      if (port && is_word(address, ".:") && takes_requests(endpoint))
        pods.urls.push_back({{address, *port}, "", source.https});
    }
  }
  // While a port is renamed, only some slices have it.
  if (pods.urls.empty() && !trouble.empty()) throw std::runtime_error(trouble);
  return pods;
}

EndpointSlices::EndpointSlices(const config::Kubernetes& source)
    : source_(source),
      api_(api_of(source), api_timeout),
      path_(fmt::format("/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices?labelSelector={}",
                        config::percent_encoded(source.in_namespace.empty() ? account_file(source, "namespace")
                                                                            : source.in_namespace),
                        config::percent_encoded("kubernetes.io/service-name=" + source.service))) {}

ServicePods EndpointSlices::list(const Cancelled& cancelled) const {
  const workers::HttpReply reply = api_.get(path_, {api_timeout, cancelled});
  if (reply.status != 200)
    throw refusal(json::Outline::lenient(reply.body).root(), static_cast<std::size_t>(reply.status));
  return parse_endpoint_slices(reply.body, source_);
}

bool EndpointSlices::await_change(const ServicePods& since, const Cancelled& cancelled) const {
  std::string first_line;
  std::atomic<bool> has_line = false;
  const auto hear = [&](std::string_view bytes) {
    if (has_line) return;
    first_line.append(bytes.substr(0, bytes.find('\n')));
    has_line = bytes.find('\n') != std::string_view::npos;
  };
  const std::string target = fmt::format("{}&watch=true&resourceVersion={}&timeoutSeconds={}", path_,
                                         config::percent_encoded(since.version), watch_time.count());
  int status = 200;
  try {
    status = api_.request("GET", target, {}, {watch_time + api_timeout, [&] { return has_line || cancelled(); }}, hear)
                 .status;
  } catch (const Error&) {
    // API servers drop their watches when they restart. If the trouble lasts, the next list reports it.
    if (!has_line) return false;
  }
  const json::Outline event = json::Outline::lenient(first_line);
  const json::Value failure = event["type"].escaped() == "ERROR" ? event["object"] : event.root();
  const std::size_t code = failure["code"].count().value_or(static_cast<std::size_t>(status));
  // 410 says that the list's version is too old to watch from.
  if (code != 200 && code != 410) throw refusal(failure, code);
  return code == 200 && event["type"];
}

}  // namespace warmline::proxy
