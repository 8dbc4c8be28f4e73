#include "proxy/certificates.hpp"

#include <cstdlib>

#ifdef __APPLE__
#include <mach-o/dyld.h>
#endif

#include "base/http/tls.hpp"
#include "config/load.hpp"
#include "telemetry/log.hpp"

namespace warmline::proxy {

using http::TlsContext;

namespace {

template <typename Load>
void try_loading(std::vector<config::Finding>& findings, std::string path, Load load) {
  try {
    load();
  } catch (const std::runtime_error& error) {
    findings.push_back({std::move(path), error.what()});
  }
}

std::filesystem::path own_program() {
#ifdef __APPLE__
  std::array<char, PATH_MAX> path{};
  std::uint32_t size = path.size();
  return _NSGetExecutablePath(path.data(), &size) == 0 ? path.data() : "";
#else
  return "/proc/self/exe";
#endif
}

std::vector<config::Finding> inspect_ca_files(const config::Config& config) {
  std::vector<config::Finding> findings;
  if (!config.cluster.ca_file.empty())
    try_loading(findings, "cluster.ca_file", [&] { TlsContext::for_workers(config.cluster.ca_file); });
  if (config.tracing && !config.tracing->ca_file.empty())
    try_loading(findings, "tracing.ca_file", [&] { TlsContext::for_workers(config.tracing->ca_file); });
  for (std::size_t i = 0; i < config.models.size(); ++i) {
    const config::Model& model = config.models[i];
    const auto try_trusting = [&](const std::filesystem::path& ca_file, const std::string& at) {
      if (!ca_file.empty())
        try_loading(findings, fmt::format("models[{}].{}.ca_file", i, at), [&] { TlsContext::for_workers(ca_file); });
    };
    for (std::size_t w = 0; w < model.workers.size(); ++w)
      try_trusting(model.workers[w].ca_file, fmt::format("workers[{}]", w));
    for (std::size_t d = 0; d < model.discovery.size(); ++d)
      try_trusting(model.discovery[d].ca_file, fmt::format("discovery[{}]", d));
    if (model.paging.reranker) try_trusting(model.paging.reranker->ca_file, "paging.reranker");
  }
  return findings;
}

}  // namespace

std::vector<config::Finding> inspect_certificates(const config::Config& config) {
  std::vector<config::Finding> findings = inspect_ca_files(config);
  if (!config.tls.key.empty())
    try_loading(findings, "tls", [&] { TlsContext::for_listener(config.tls.certificate, config.tls.key); });
  return findings;
}

void check_ca_files(const config::Config& config) {
  if (const auto findings = inspect_ca_files(config); !findings.empty())
    throw config::ConfigError(config::describe(findings));
}

std::shared_ptr<const TlsContext> load_certificates(const config::Config& config) {
  try {
    check_ca_files(config);
    return config.tls.key.empty() ? nullptr : TlsContext::for_listener(config.tls.certificate, config.tls.key);
  } catch (const std::runtime_error& error) {
    throw config::ConfigError(error.what());
  }
}

void find_trusted_roots() {
  namespace fs = std::filesystem;
  std::error_code absent;
  if (config::process_env("SSL_CERT_FILE") || config::process_env("SSL_CERT_DIR")) return;
  const fs::path own = fs::weakly_canonical(own_program(), absent).parent_path() / "../lib/warmline/roots.pem";
  if (!fs::exists(own, absent)) return;
  // Debian and Arch, Fedora and Red Hat, and SUSE.
  for (const fs::path& file :
       {fs::path("/etc/ssl/certs/ca-certificates.crt"), fs::path("/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"),
        fs::path("/etc/ssl/ca-bundle.pem"), own}) {
    if (fs::exists(file, absent)) setenv("SSL_CERT_FILE", file.c_str(), 0);
  }
}

void renew_certificate(http::Server& server, const config::Tls& files) {
  try {
    server.renew(TlsContext::for_listener(files.certificate, files.key));
    log::info("read the TLS certificate again");
  } catch (const std::runtime_error& error) {
    log::error("the old TLS certificate stays: {}", error.what());
  }
}

}  // namespace warmline::proxy
