#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "base/http/socket.hpp"
#include "base/http/tls.hpp"

namespace warmline::http {

// A socket, with or without TLS. Without, an operation is the socket's own after one branch. A read and a write may be
// pending together, and the stream must outlive both.
class Stream {
 public:
  using executor_type = Executor;

  explicit Stream(Socket socket);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  [[nodiscard]] Executor get_executor() { return socket_.get_executor(); }
  [[nodiscard]] Socket& socket() { return socket_; }

  // Shakes hands, as a client if there is a `host` to verify. Returns why that failed, or nothing.
  Task<std::string> secure(const TlsContext& context, std::string host);
  // After a failed handshake: whether the peer speaks plain HTTP. If so, the stream does too from now on.
  bool fall_back_to_plain();
  void end_sending();
  void close();

  // These move what they can without waiting, which saves a pass through the event loop. With TLS, or after an error,
  // that is nothing: the asynchronous call then tells. No such call may be pending in the same direction.
  std::size_t try_read(asio::mutable_buffer space);
  std::size_t try_write(std::span<const asio::const_buffer> pieces);

  template <typename Token>
  auto async_read_some(asio::mutable_buffer space, Token&& token) {
    const auto start = [this, space](auto handler) {
      tls_ ? read_tls(space, share(std::move(handler))) : socket_.async_read_some(space, std::move(handler));
    };
    return asio::async_initiate<Token, Completion>(start, token);
  }

  template <typename Buffers, typename Token>
  auto async_write_some(const Buffers& buffers, Token&& token) {
    const auto start = [this](auto handler, const Buffers& pieces) {
      if (!tls_) {
        socket_.async_write_some(pieces, std::move(handler));
        return;
      }
      // Gathered, since each write makes a record of its own.
      std::string bytes(std::min(asio::buffer_size(pieces), largest_tls_write), '\0');
      asio::buffer_copy(asio::buffer(bytes), pieces);
      write_tls(std::move(bytes), share(std::move(handler)));
    };
    return asio::async_initiate<Token, Completion>(start, token, buffers);
  }

 private:
  struct Tls;
  using Completion = void(ErrorCode, std::size_t);
  using Done = std::function<Completion>;
  static constexpr std::size_t largest_tls_write = std::size_t{16} * 1024;  // one record

  // Asio's handlers cannot be copied.
  template <typename Handler>
  static Done share(Handler handler) {
    return [shared = std::make_shared<Handler>(std::move(handler))](ErrorCode error, std::size_t count) {
      (*shared)(error, count);
    };
  }

  bool can_try();
  void read_tls(asio::mutable_buffer space, Done done);
  void write_tls(std::string bytes, Done done);
  void send_close_notify();

  Socket socket_;
  std::unique_ptr<Tls> tls_;
};

}  // namespace warmline::http
