#include "base/http/stream.hpp"

#include <boost/asio/redirect_error.hpp>

namespace warmline::http {
namespace {

using Outcome = TlsSession::Outcome;

ErrorCode error_of(Outcome outcome) {
  if (outcome == Outcome::done) return {};
  if (outcome == Outcome::closed) return asio::error::eof;
  return asio::error::connection_aborted;
}

}  // namespace

Task<std::string> Stream::secure(const TlsContext& context, std::string host) {
  ErrorCode error;
  socket_.non_blocking(true, error);
  if (error) co_return error.message();
  tls_ = std::make_unique<TlsSession>(context, socket_.native_handle(), host);
  const auto start = [this](auto handler) { drive([this] { return tls_->handshake(); }, share(std::move(handler))); };
  auto token = asio::redirect_error(use_task, error);
  co_await asio::async_initiate<decltype(token), Completion>(start, token);
  if (!error) co_return std::string();
  co_return tls_->failure().empty() ? std::string("the connection was closed") : tls_->failure();
}

bool Stream::fall_back_to_plain() {
  if (tls_ && tls_->peer_spoke_http()) tls_.reset();
  return !tls_;
}

void Stream::end_sending() {
  if (tls_ && socket_.is_open()) tls_->say_goodbye();
  ErrorCode ignored;
  socket_.shutdown(Socket::shutdown_send, ignored);
}

void Stream::close() {
  if (tls_ && socket_.is_open()) tls_->say_goodbye();
  ErrorCode ignored;
  socket_.close(ignored);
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

void Stream::read_tls(asio::mutable_buffer space, Done done) {
  drive([this, space] { return tls_->read({static_cast<char*>(space.data()), space.size()}); }, std::move(done));
}

void Stream::write_tls(std::string bytes, Done done) {
  drive([this, gathered = std::move(bytes)] { return tls_->write(gathered); }, std::move(done));
}

void Stream::drive(Operation operation, Done done) {
  // Once closed, the descriptor's number may be another connection's.
  const TlsSession::Step step = socket_.is_open() ? operation() : TlsSession::Step{Outcome::failed};
  if (step.outcome != Outcome::wait_to_read && step.outcome != Outcome::wait_to_write) {
    asio::post(get_executor(), [step, finish = std::move(done)] { finish(error_of(step.outcome), step.count); });
    return;
  }
  socket_.async_wait(step.outcome == Outcome::wait_to_read ? Socket::wait_read : Socket::wait_write,
                     [this, again = std::move(operation), finish = std::move(done)](ErrorCode error) mutable {
                       error ? finish(error, 0) : drive(std::move(again), std::move(finish));
                     });
}

}  // namespace warmline::http
