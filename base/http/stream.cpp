#include "base/http/stream.hpp"

#include <boost/asio/redirect_error.hpp>
#include <boost/asio/ssl/error.hpp>
#include <boost/asio/ssl/stream.hpp>

namespace warmline::http {

struct Stream::Tls {
  Tls(Socket& socket, TlsSession session) : stream(socket, session.release()) {}

  asio::ssl::stream<Socket&> stream;
  std::string outgoing;  // of the pending write
  bool peer_spoke_http = false;
};

Stream::Stream(Socket socket) : socket_(std::move(socket)) {}
Stream::~Stream() = default;

Task<std::string> Stream::secure(const TlsContext& context, std::string host) {
  tls_ = std::make_unique<Tls>(socket_, context.new_session(host));
  const auto side = host.empty() ? asio::ssl::stream_base::server : asio::ssl::stream_base::client;
  ErrorCode error;
  co_await tls_->stream.async_handshake(side, asio::redirect_error(use_task, error));
  if (!error) co_return std::string();
  if (error.category() != asio::error::get_ssl_category()) co_return std::string("the connection was closed");
  const auto code = static_cast<unsigned long>(error.value());
  tls_->peer_spoke_http = ERR_GET_REASON(code) == SSL_R_HTTP_REQUEST;
  co_return tls_failure(tls_->stream.native_handle(), code);
}

bool Stream::fall_back_to_plain() {
  if (tls_ && tls_->peer_spoke_http) tls_.reset();
  return !tls_;
}

void Stream::end_sending() {
  send_close_notify();
  ErrorCode ignored;
  socket_.shutdown(Socket::shutdown_send, ignored);
}

void Stream::close() {
  send_close_notify();
  ErrorCode ignored;
  socket_.close(ignored);
}

// Asio's shutdown would wait for the peer's answer, and use the buffers of a pending read or write. So the alert is
// made in memory, and sent only if that takes no wait.
void Stream::send_close_notify() {
  SSL* session = tls_ ? tls_->stream.native_handle() : nullptr;
  if (session == nullptr || SSL_is_init_finished(session) != 1 || (SSL_get_shutdown(session) & SSL_SENT_SHUTDOWN) != 0)
    return;
  BIO* memory = BIO_new(BIO_s_mem());
  if (memory == nullptr) return;
  SSL_set0_wbio(session, memory);
  SSL_shutdown(session);
  ERR_clear_error();
  char* alert = nullptr;
  const auto size = static_cast<std::size_t>(BIO_get_mem_data(memory, &alert));
  ErrorCode error;
  socket_.non_blocking(true, error);
  if (!error) socket_.write_some(asio::buffer(alert, size), error);
}

bool Stream::can_try() {
  ErrorCode error;
  if (!socket_.non_blocking()) socket_.non_blocking(true, error);
  return !tls_ && !error;
}

std::size_t Stream::try_read(asio::mutable_buffer space) {
  ErrorCode ignored;
  return can_try() ? socket_.read_some(space, ignored) : 0;
}

std::size_t Stream::try_write(std::span<const asio::const_buffer> pieces) {
  ErrorCode ignored;
  if (!can_try()) return 0;
  return pieces.size() == 1 ? socket_.write_some(pieces.front(), ignored) : socket_.write_some(pieces, ignored);
}

// HTTP's framing shows a message that was cut short, and many peers close without an alert.
void Stream::read_tls(asio::mutable_buffer space, Done done) {
  tls_->stream.async_read_some(space, [finish = std::move(done)](ErrorCode error, std::size_t count) {
    finish(error == asio::ssl::error::stream_truncated ? asio::error::eof : error, count);
  });
}

void Stream::write_tls(std::string bytes, Done done) {
  tls_->outgoing = std::move(bytes);
  tls_->stream.async_write_some(asio::buffer(tls_->outgoing), std::move(done));
}

}  // namespace warmline::http
