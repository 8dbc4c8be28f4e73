#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct ssl_ctx_st;
struct ssl_st;

// OpenSSL, kept out of headers. It is used directly, as Asio's wrapper would make a template of every connection.
namespace warmline::http {

// What all connections of one side share. Thread-safe. Making one throws std::runtime_error with the file and cause.
class TlsContext {
 public:
  static std::shared_ptr<const TlsContext> for_listener(const std::filesystem::path& certificate,
                                                        const std::filesystem::path& key);
  // Trusts only the certificates in `ca_file`, or the system's if that is empty.
  static std::shared_ptr<const TlsContext> for_workers(const std::filesystem::path& ca_file);

  TlsContext();
  [[nodiscard]] ssl_ctx_st* get() const { return context_.get(); }

 private:
  std::unique_ptr<ssl_ctx_st, void (*)(ssl_ctx_st*)> context_;
};

// TLS over one non-blocking socket, which must be open during every call. A step that asks for a wait is to be
// repeated with the same bytes.
class TlsSession {
 public:
  enum class Outcome : std::uint8_t { done, wait_to_read, wait_to_write, closed, failed };
  struct Step {
    Outcome outcome = Outcome::done;
    std::size_t count = 0;
  };

  // With a `host` it is the client's side, and the peer's certificate must name that host.
  TlsSession(const TlsContext& context, int socket, const std::string& host);

  Step handshake();
  Step read(std::span<char> space);
  Step write(std::string_view bytes);  // all or nothing
  // Tells the peer that nothing follows, if that takes no wait.
  void say_goodbye();

  // Why the handshake failed.
  [[nodiscard]] const std::string& failure() const { return failure_; }
  [[nodiscard]] bool peer_spoke_http() const { return peer_spoke_http_; }

 private:
  Step judge(int result, std::size_t count);

  std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_;
  std::string failure_;
  bool peer_spoke_http_ = false;
};

}  // namespace warmline::http
