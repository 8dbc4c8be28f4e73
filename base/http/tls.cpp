#include "base/http/tls.hpp"

#include <cerrno>
#include <new>
#include <stdexcept>
#include <system_error>

#include <fmt/format.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <unistd.h>

namespace warmline::http {
namespace {

using Path = std::filesystem::path;

std::string reason_of(unsigned long code) {
  const char* reason = ERR_reason_error_string(code);
  ERR_clear_error();
  return reason != nullptr ? reason : "unknown error";
}

// The first error of this thread's queue is the cause; later errors only wrap it.
std::string take_error() { return reason_of(ERR_peek_error()); }

[[noreturn]] void refuse(std::string_view what, const Path& file, std::string_view cause) {
  throw std::runtime_error(fmt::format("cannot use the {} {}: {}", what, file.string(), cause));
}

void require_readable(std::string_view what, const Path& file) {
  if (access(file.c_str(), R_OK) != 0) refuse(what, file, std::generic_category().message(errno));
}

// OpenSSL would otherwise ask on the terminal.
int no_passphrase(char* /*buffer*/, int /*size*/, int /*writing*/, void* asked) {
  if (asked != nullptr) *static_cast<bool*>(asked) = true;
  return -1;
}

void load_key(SSL_CTX* context, const Path& key) {
  constexpr std::string_view what = "TLS key";
  require_readable(what, key);
  bool encrypted = false;
  SSL_CTX_set_default_passwd_cb_userdata(context, &encrypted);
  const bool loaded = SSL_CTX_use_PrivateKey_file(context, key.c_str(), SSL_FILETYPE_PEM) == 1;
  SSL_CTX_set_default_passwd_cb_userdata(context, nullptr);
  if (encrypted) refuse(what, key, "it has a passphrase");
  if (!loaded && ERR_GET_LIB(ERR_peek_error()) != ERR_LIB_X509)
    refuse(what, key, fmt::format("it holds no usable PEM private key ({})", take_error()));
  if (!loaded || SSL_CTX_check_private_key(context) != 1) refuse(what, key, "it does not belong to the certificate");
}

std::shared_ptr<const TlsContext> trusting(const Path& ca_file) {
  auto context = std::make_shared<const TlsContext>();
  SSL_CTX_set_verify(context->get(), SSL_VERIFY_PEER, nullptr);
  // As in libcurl, which makes the control calls: a listed certificate is trusted even if it is no root.
  X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context->get()), X509_V_FLAG_PARTIAL_CHAIN);
  if (ca_file.empty()) {
    SSL_CTX_set_default_verify_paths(context->get());
    return context;
  }
  require_readable("CA file", ca_file);
  if (SSL_CTX_load_verify_locations(context->get(), ca_file.c_str(), nullptr) != 1)
    refuse("CA file", ca_file, fmt::format("it holds no usable PEM certificate ({})", take_error()));
  return context;
}

}  // namespace

TlsContext::TlsContext() : context_(SSL_CTX_new(TLS_method()), SSL_CTX_free) {
  if (!context_) throw std::runtime_error("cannot set up TLS: " + take_error());
  ERR_clear_error();
  SSL_CTX_set_min_proto_version(get(), TLS1_2_VERSION);
  SSL_CTX_set_options(get(), SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_session_cache_mode(get(), SSL_SESS_CACHE_OFF);  // clients resume by ticket, which costs no memory
  SSL_CTX_set_default_passwd_cb(get(), no_passphrase);
}

std::shared_ptr<const TlsContext> TlsContext::for_listener(const Path& certificate, const Path& key) {
  auto context = std::make_shared<const TlsContext>();
  SSL_CTX_set_cipher_list(context->get(), "ECDHE+AESGCM:ECDHE+CHACHA20");  // of TLS 1.2; all of 1.3's are like these
  require_readable("TLS certificate", certificate);
  if (SSL_CTX_use_certificate_chain_file(context->get(), certificate.c_str()) != 1)
    refuse("TLS certificate", certificate, fmt::format("it holds no usable PEM certificate ({})", take_error()));
  load_key(context->get(), key);
  return context;
}

std::shared_ptr<const TlsContext> TlsContext::for_workers(const Path& ca_file) {
  if (!ca_file.empty()) return trusting(ca_file);
  static const std::shared_ptr<const TlsContext> system = trusting({});  // its roots are slow to load
  return system;
}

TlsSession TlsContext::new_session(const std::string& host) const {
  TlsSession session(SSL_new(get()), SSL_free);
  if (!session) throw std::bad_alloc();
  X509_VERIFY_PARAM* wanted = SSL_get0_param(session.get());
  if (host.empty() || X509_VERIFY_PARAM_set1_ip_asc(wanted, host.c_str()) == 1) return session;
  X509_VERIFY_PARAM_set_hostflags(wanted, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
  if (X509_VERIFY_PARAM_set1_host(wanted, host.c_str(), host.size()) != 1) throw std::bad_alloc();
  SSL_set_tlsext_host_name(session.get(), host.c_str());
  return session;
}

std::string tls_failure(const ssl_st* session, unsigned long code) {
  const long verdict = SSL_get_verify_result(session);
  return verdict == X509_V_OK ? reason_of(code) : reason_of(code) + ": " + X509_verify_cert_error_string(verdict);
}

BlockingTls::BlockingTls(const TlsContext& context, int socket, const std::string& host)
    : session_(context.new_session(host)) {
  if (SSL_set_fd(session_.get(), socket) != 1) throw std::bad_alloc();
  ERR_clear_error();
  check(SSL_connect(session_.get()));
}

std::size_t BlockingTls::read(std::span<char> space) {
  std::size_t count = 0;
  ERR_clear_error();
  check(SSL_read_ex(session_.get(), space.data(), space.size(), &count));
  return count;
}

std::size_t BlockingTls::write(std::string_view bytes) {
  std::size_t count = 0;
  ERR_clear_error();
  check(SSL_write_ex(session_.get(), bytes.data(), bytes.size(), &count));
  return count;
}

void BlockingTls::check(int result) const {
  switch (SSL_get_error(session_.get(), result)) {
    case SSL_ERROR_NONE:
      return;
    case SSL_ERROR_WANT_READ:
    case SSL_ERROR_WANT_WRITE:
      throw std::runtime_error("it does not answer in TLS");
    case SSL_ERROR_ZERO_RETURN:
      throw std::runtime_error("it closed the connection");
    case SSL_ERROR_SSL:
      throw std::runtime_error("TLS failed: " + tls_failure(session_.get(), ERR_peek_error()));
    default:
      throw std::runtime_error("TLS failed: the connection broke");
  }
}

}  // namespace warmline::http
