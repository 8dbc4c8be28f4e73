#pragma once

#include <memory>

#include "config/load.hpp"
#include "proxy/http/server.hpp"

namespace warmline::proxy {

// The certificates, keys and CA files in the config that cannot be used.
std::vector<config::Finding> inspect_certificates(const config::Config& config);

// Throws config::ConfigError if a `ca_file` is among those.
void check_ca_files(const config::Config& config);

// Tries every certificate, key and CA file that the config names, and returns the listener's, or null for plain HTTP.
// Throws config::ConfigError.
std::shared_ptr<const http::TlsContext> load_certificates(const config::Config& config);

// Reads the listener's files again. If they are bad, it logs why and the old certificate stays.
void renew_certificate(http::Server& server, const config::Tls& files);

// The libraries of a portable build know only Debian's place for the system's roots. This names the right file in
// SSL_CERT_FILE, or the build's own copy on a system that has none. Call it before there are threads.
void find_trusted_roots();

}  // namespace warmline::proxy
