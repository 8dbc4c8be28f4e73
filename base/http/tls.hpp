#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct ssl_ctx_st;
struct ssl_st;

// Certificates, trust and the settings of TLS, with OpenSSL kept out of headers.
namespace warmline::http {

using TlsSession = std::unique_ptr<ssl_st, void (*)(ssl_st*)>;

// What all connections of one side share. Thread-safe. Making a context throws std::runtime_error with the file and
// cause.
class TlsContext {
 public:
  static std::shared_ptr<const TlsContext> for_listener(const std::filesystem::path& certificate,
                                                        const std::filesystem::path& key);
  // Trusts only the certificates in `ca_file`, or the system's if that is empty.
  static std::shared_ptr<const TlsContext> for_workers(const std::filesystem::path& ca_file);

  TlsContext();
  [[nodiscard]] ssl_ctx_st* get() const { return context_.get(); }
  // With a `host` it is the client's side, and the peer's certificate must name that host.
  [[nodiscard]] TlsSession new_session(const std::string& host) const;

 private:
  std::unique_ptr<ssl_ctx_st, void (*)(ssl_ctx_st*)> context_;
};

// The cause of a failure, from OpenSSL's error code and its verdict on the peer's certificate.
[[nodiscard]] std::string tls_failure(const ssl_st* session, unsigned long code);

// A client's side of TLS over a blocking socket, for a thread that has no event loop. Every call throws
// std::runtime_error if it fails or the socket's timeout passes.
class BlockingTls {
 public:
  BlockingTls(const TlsContext& context, int socket, const std::string& host);  // shakes hands

  std::size_t read(std::span<char> space);
  std::size_t write(std::string_view bytes);

 private:
  void check(int result) const;

  TlsSession session_;
};

}  // namespace warmline::http
