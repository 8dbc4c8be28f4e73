#include "proxy/models/discovery.hpp"

#include <array>
#include <fstream>
#include <sstream>

#include <netdb.h>
#include <sys/socket.h>

#include "base/ascii.hpp"
#include "base/typed_text.hpp"
#include "config/load.hpp"
#include "proxy/models/endpoint_slices.hpp"
#include "telemetry/log.hpp"
#include "telemetry/metric_names.hpp"

namespace warmline::proxy {
namespace {

constexpr std::uintmax_t max_file_bytes = config::mib;

std::vector<config::Url> resolve(const config::Url& name) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(name.address.host.c_str(), nullptr, &hints, &first); error != 0)
    throw std::runtime_error(gai_strerror(error));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::vector<config::Url> v4;
  std::vector<config::Url> v6;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    std::array<char, NI_MAXHOST> host{};
    if (getnameinfo(entry->ai_addr, entry->ai_addrlen, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST) != 0)
      continue;
    (entry->ai_family == AF_INET ? v4 : v6).emplace_back(name).address.host = host.data();
  }
  // A machine with an address of each family would join twice.
  return v4.empty() ? v6 : v4;
}

std::string read_list(const std::filesystem::path& file) {
  const std::uintmax_t size = std::filesystem::file_size(file);
  if (size > max_file_bytes) throw std::runtime_error("it is larger than 1 MiB");
  std::string bytes(size, '\0');
  if (!std::ifstream(file, std::ios::binary).read(bytes.data(), static_cast<std::streamsize>(size)))
    throw std::runtime_error("it cannot be read");
  return bytes;
}

}  // namespace

std::vector<config::Url> parse_worker_list(std::string_view bytes) {
  const std::string text = with_plain_lines(bytes);
  if (text.empty())
    throw std::runtime_error("it is empty, as if half written; to list no worker, leave a comment in it");
  std::istringstream lines(text);
  std::vector<config::Url> urls;
  std::size_t number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    const std::string_view url = trim(std::string_view(line).substr(0, line.find('#')));
    // In UTF-16, even a comment's line would be misread.
    if (!is_utf8_text(url) || line.find('\0') != std::string::npos) throw std::runtime_error(not_utf8_text);
    try {
      if (!url.empty()) urls.push_back(config::parse_url(url));
    } catch (const config::ConfigError& error) {
      throw std::runtime_error(fmt::format("line {}: {}", number, error.what()));
    }
  }
  return urls;
}

void Discovery::look_up() {
  try {
    if (source_.kubernetes) {
      follow_service(*source_.kubernetes);
    } else if (source_.file.empty()) {
      std::vector<config::Url> urls;
      on_own_thread([&] { urls = resolve(source_.dns); });
      apply(urls);
    } else {
      const std::string bytes = read_list(source_.file);
      apply(parse_worker_list(bytes));
      if (!is_utf8_text(bytes)) return report(fmt::format("has read its workers, but {}", not_utf8_text));
    }
    report("");
  } catch (const std::runtime_error& error) {
    if (is_ending_ || services_.pool.is_stopping()) return;
    services_.metrics.add(metric::discovery_failures, {model_.name()});
    report(fmt::format("failed, and keeps its {} workers: {}", added_.size(), error.what()));
  }
}

// It returns when a watch ends without a change, so only changes are followed faster than the source's interval.
void Discovery::follow_service(const config::Kubernetes& service) {
  const Cancelled cancelled = [this] { return is_ending_ || services_.pool.is_stopping(); };
  for (bool has_changed = true; has_changed;) {
    const EndpointSlices slices(service);
    const ServicePods pods = slices.list(cancelled);
    const bool have_all_joined = apply(pods.urls);
    const Stopwatch watch;
    const auto is_over = [&] {
      return cancelled() || (!have_all_joined && Seconds(watch.seconds()) > source_.interval);
    };
    has_changed = slices.await_change(pods, is_over);
  }
}

void Discovery::report(const std::string& trouble) {
  if (std::exchange(logged_, trouble) == trouble || trouble.empty()) return;
  const std::string name = source_.kubernetes     ? "the Service " + source_.kubernetes->service
                           : source_.file.empty() ? source_.dns.address.host
                                                  : source_.file.string();
  log::warn("discovery from {} {}", name, trouble);
}

bool Discovery::end() {
  is_ending_ = true;
  return !job_.is_running() && apply({});
}

bool Discovery::apply(const std::vector<config::Url>& urls) {
  std::map<std::string, config::Url> listed;
  for (const config::Url& url : urls) listed.emplace(url.text(), url);
  // Newcomers are added first, so that the turns of a worker that leaves find someone to wait for.
  for (const auto& [text, url] : listed) {
    const auto known = added_.find(text);
    // A worker that an operator removed joins again, since it is still listed.
    if (known != added_.end() && known->second->status().membership != Membership::removed) continue;
    added_.erase(text);
    try {
      const config::WorkerConfig worker{url,           source_.engine,  source_.api_key,
                                        source_.model, source_.ca_file, source_.duties};
      log::info("worker {} was discovered", added_.emplace(text, model_.attach(worker)).first->second->name());
    } catch (const Error& error) {
      if (error.status() != 409) throw;  // the model has it from the config or another source
    }
  }
  std::erase_if(added_, [&](const auto& entry) {
    if (listed.contains(entry.first)) return false;
    log::info("worker {} is no longer listed", entry.second->name());
    model_.remove(*entry.second);
    return true;
  });
  has_listed_ = true;
  return added_.size() == listed.size();
}

// A source that a reload has changed starts afresh, and keeps those workers whose settings are the same.
void Discoveries::tick(const SharedModel& model, const workers::Services& services) {
  const std::vector<config::Discovery> none;
  const std::vector<config::Discovery>& sources = model->is_gone() ? none : model->config().discovery;
  std::erase_if(all_, [&](Discovery& each) {
    return (each.is_ending() || std::ranges::count(sources, each.source()) == 0) && each.end();
  });
  // The next source can take a worker over only after the former has let go of it.
  if (std::ranges::any_of(all_, &Discovery::is_ending)) return;
  for (const config::Discovery& source : sources) {
    if (std::ranges::count(all_, source, &Discovery::source) == 0) all_.emplace_back(*model, source, services);
  }
  for (Discovery& each : all_) each.job().start_if_due(services.pool);
}

}  // namespace warmline::proxy
