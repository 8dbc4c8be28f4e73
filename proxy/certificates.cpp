#include "proxy/certificates.hpp"

#include "config/load.hpp"
#include "proxy/http/tls.hpp"
#include "telemetry/log.hpp"

namespace warmline::proxy {

using http::TlsContext;

void check_ca_files(const config::Config& config) {
  const auto try_trusting = [](const std::filesystem::path& ca_file) {
    if (!ca_file.empty()) TlsContext::for_workers(ca_file);
  };
  for (const config::Model& model : config.models) {
    for (const config::Worker& worker : model.workers) try_trusting(worker.ca_file);
    for (const config::Discovery& source : model.discovery) try_trusting(source.ca_file);
    if (model.paging.reranker) try_trusting(model.paging.reranker->ca_file);
  }
}

std::shared_ptr<const TlsContext> load_certificates(const config::Config& config) {
  try {
    check_ca_files(config);
    return config.tls.key.empty() ? nullptr : TlsContext::for_listener(config.tls.certificate, config.tls.key);
  } catch (const std::runtime_error& error) {
    throw config::ConfigError(error.what());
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
