#include "proxy/http/connection.hpp"

#include <boost/asio/redirect_error.hpp>
#include <fmt/format.h>

#include "base/ascii.hpp"
#include "base/scope_exit.hpp"
#include "proxy/http/spare_bodies.hpp"
#include "proxy/http/web_socket.hpp"
#include "telemetry/log.hpp"
#include "transcript/json/outline.hpp"
#include "transcript/stream/sse.hpp"

namespace warmline::http {
namespace {

constexpr std::size_t first_body_step = 16 * config::kib;
constexpr std::size_t largest_body_step = config::mib;
constexpr auto linger_time = std::chrono::seconds(2);

}  // namespace

Connection::Connection(Socket socket, const ConnectionContext& context)
    : stream_(std::move(socket)),
      context_(context),
      progress_(executor()),
      read_deadline_(executor(), [this] { drop_as_too_slow(); }),
      write_deadline_(executor(), [this] { drop_as_too_slow(); }),
      silence_(executor(), [this] { break_silence(); }) {
  ErrorCode ignored;
  stream_.socket().set_option(asio::ip::tcp::no_delay(true), ignored);
  peer_ = stream_.socket().remote_endpoint(ignored).address().to_string();
  input_.keep_small();
}

void Connection::drop() {
  if (std::exchange(gone_, true)) return;
  stream_.close();
  progress_.notify();
  if (on_gone_) on_gone_();
}

void Connection::drop_as_too_slow() {
  if (!gone_) was_dropped_ = true;
  drop();
}

Task<> Connection::run() {
  do {
    co_await serve_request();
    while (sending()) co_await progress_.wait();
  } while (keep_alive_ && !winds_down_ && !gone_);
  if (!gone_ && !body_read_) co_await linger();
  drop();
}

Task<> Connection::serve_request() {
  parser_ = Parser::for_request(context_.config->limits.headers);
  standing_fields_ = {};
  body_read_ = answered_ = false;
  std::optional<Error> failure;
  try {
    co_await read_head();
    body_read_ = parser_->done();
    co_await context_.handler.handle(*this);
  } catch (const Error& error) {
    failure = error;
  } catch (const std::exception& error) {
    log::error("a request failed unexpectedly: {}", error.what());
    failure.emplace(500, "internal_error", "warmline failed on this request; its log has the cause");
  }
  on_gone_ = on_silence_ = nullptr;
  silence_.clear();
  if (failure && answered_) drop();
  if (failure && !gone_) respond(context_.handler.refuse(*this, *failure));
}

// Closing with unread input would reset the connection, and the client might never see why it was refused.
Task<> Connection::linger() {
  stream_.end_sending();
  read_deadline_.set(linger_time);
  while (!gone_) {
    input_.consume(input_.data().size());
    read_ahead();
    co_await progress_.wait();
  }
}

// While a request is served, the read for the next one also tells when the client leaves.
void Connection::read_ahead() {
  if (gone_ || std::exchange(reading_, true)) return;
  stream_.async_read_some(input_.space(), [self = shared_from_this()](ErrorCode error, std::size_t count) {
    self->reading_ = false;
    self->input_.commit(count);
    if (error) self->drop();
    const bool serving = self->on_gone_ && self->body_read_;
    if (serving && self->input_.data().size() < self->context_.config->limits.headers) self->read_ahead();
    self->progress_.notify_now();
  });
}

Task<> Connection::read_more() {
  read_ahead();
  while (reading_ && !gone_) co_await progress_.wait();
  if (gone_) throw client_gone();
}

Task<> Connection::shake_hands() {
  const std::string failure = co_await stream_.secure(*context_.tls, {});
  if (failure.empty()) co_return;
  if (stream_.fall_back_to_plain()) throw Error(400, "https_required", "this port speaks TLS: use https://");
  drop();
  throw client_gone();
}

Task<> Connection::read_head() {
  const bool first = std::exchange(first_request_, false);
  if (!first && input_.data().empty()) {
    read_deadline_.set(context_.config->timeouts.client_keep_alive);
    is_idle_ = true;
    co_await read_more();
    is_idle_ = false;
  }
  read_deadline_.set(context_.config->timeouts.client_headers);
  if (first && context_.tls) co_await shake_hands();
  for (std::string no_body;;) {
    input_.consume(parser_->feed(input_.data(), no_body));
    if (parser_->has_head()) break;
    co_await read_more();
  }
  read_deadline_.clear();
}

void Connection::require_allowed(std::size_t body_size) const {
  if (body_size > context_.config->limits.body) throw body_too_large(context_.config->limits.body);
}

Task<Body> Connection::read_body() {
  Body body{.share = Budget::Share(context_.budget)};
  const std::optional<std::uint64_t> size = head().content_length;
  require_allowed(size.value_or(0));
  if (!body_read_ && lowercase(head().field("expect")) == "100-continue") {
    output_ += "HTTP/1.1 100 Continue\r\n\r\n";
    flush();
  }
  if (size) {
    co_await read_sized(body, *size);
  } else {
    co_await read_chunked(body);
  }
  read_deadline_.clear();
  body_read_ = true;
  read_ahead();
  co_return body;
}

// Reads straight into the body. Memory is touched, and counted, only as bytes arrive.
Task<> Connection::read_sized(Body& body, std::size_t size) {
  // A read that began before this request's head was parsed would take bytes from the middle of the body.
  if (reading_ && input_.data().size() < size) {
    read_deadline_.set(context_.config->timeouts.client_body);
    co_await read_more();
  }
  if (context_.budget.is_ample()) body.bytes = SpareBodies::of_thread().take(size);
  body.bytes.reserve(size + json::padding);
  const std::string_view start = input_.data().substr(0, size);
  body.bytes.replace(0, start.size(), start);
  input_.consume(start.size());
  body.share.grow_to(body.bytes.size());
  for (std::size_t filled = start.size(), reads = 0; filled < size; ++reads) {
    body.share.grow_to(filled);
    if (filled == body.bytes.size())
      body.bytes.resize(std::min(size, filled + std::clamp(filled, first_body_step, largest_body_step)));
    if (reads == 0) {
      filled += stream_.try_read(asio::buffer(body.bytes) + filled);
      continue;
    }
    read_deadline_.set(context_.config->timeouts.client_body);
    ErrorCode error;
    filled +=
        co_await stream_.async_read_some(asio::buffer(body.bytes) + filled, asio::redirect_error(use_task, error));
    if (error) drop();
    if (gone_) throw client_gone();
  }
  body.share.grow_to(size);
}

Task<> Connection::read_chunked(Body& body) {
  while (true) {
    input_.consume(parser_->feed(input_.data(), body.bytes));
    require_allowed(body.bytes.size());
    body.share.grow_to(body.bytes.size());
    if (parser_->done()) break;
    read_deadline_.set(context_.config->timeouts.client_body);
    co_await read_more();
  }
}

Task<> Connection::upgrade(std::function<Task<>(WebSocket&)> serve) {
  if (!body_read_ || reading_ || !input_.data().empty())
    throw Error(400, "invalid_upgrade", "a request for a WebSocket has no body, and nothing may follow it unanswered");
  web_socket_ = make_web_socket({shared_from_this(), &stream_}, head(), context_.budget, context_.config);
  const ScopeExit release([this] { web_socket_.reset(); });
  answered_ = true;
  keep_alive_ = body_read_ = false;  // so the connection lingers
  co_await web_socket_->run(std::move(serve));
}

void Connection::wind_down() {
  winds_down_ = true;
  if (web_socket_) web_socket_->stop_receiving();
  if (is_idle_) drop();
}

void Connection::append_head(int status, std::string_view content_type, const Fields& fields) {
  answered_ = true;
  keep_alive_ = body_read_ && head().keep_alive && !head().old_version && !winds_down_;
  output_.append("HTTP/1.1 ").append(std::to_string(status)).append(" ").append(reason_phrase(status));
  output_.append("\r\nContent-Type: ").append(content_type).append(keep_alive_ ? "\r\n" : "\r\nConnection: close\r\n");
  output_.append(fields.lines()).append(standing_fields_.lines());
}

void Connection::respond(const Response& response) {
  append_head(response.status, response.content_type, response.fields);
  output_.append("Content-Length: ").append(std::to_string(response.body.size())).append("\r\n\r\n");
  if (head().method != "HEAD") output_ += response.body;
  flush();
}

void Connection::begin_stream(const Fields& fields) {
  append_head(200, "text/event-stream", fields);
  output_ += "Cache-Control: no-cache\r\nX-Accel-Buffering: no\r\n";
  output_ += head().old_version ? "\r\n" : "Transfer-Encoding: chunked\r\n\r\n";
}

void Connection::append_chunk(std::string_view bytes) {
  if (bytes.empty()) return;
  if (!head().old_version) fmt::format_to(std::back_inserter(output_), "{:x}\r\n", bytes.size());
  output_.append(bytes).append(head().old_version ? "" : "\r\n");
}

void Connection::send(std::string_view bytes) {
  if (output_.size() > context_.config->limits.unsent_stream) drop_as_too_slow();
  append_chunk(bytes);
  if (on_silence_) silence_.set(silence_interval_);
  flush();
}

void Connection::end_stream(std::string_view last_bytes) {
  silence_.clear();
  append_chunk(last_bytes);
  if (!head().old_version) output_ += "0\r\n\r\n";
  flush();
}

void Connection::flush() {
  if (gone_) output_.clear();
  if (!writing_.empty() || output_.empty()) return;
  const asio::const_buffer all = asio::buffer(output_);
  written_ = stream_.try_write({&all, 1});
  if (written_ == output_.size()) return recycle(output_);
  writing_.swap(output_);
  write_some();
}

void Connection::write_some() {
  write_deadline_.set(context_.config->timeouts.client_write);
  stream_.async_write_some(
      asio::buffer(writing_) + written_,
      [self = shared_from_this()](ErrorCode error, std::size_t count) { error ? self->drop() : self->wrote(count); });
}

void Connection::wrote(std::size_t count) {
  written_ += count;
  if (written_ < writing_.size()) {
    write_some();
    return;
  }
  write_deadline_.clear();
  recycle(writing_);
  flush();
  if (writing_.empty()) progress_.notify();
}

void Connection::on_silence(Clock::duration interval, std::function<void()> callback) {
  on_silence_ = std::move(callback);
  silence_interval_ = interval;
  silence_.set(interval);
}

void Connection::break_silence() {
  silence_.set(silence_interval_);
  if (on_silence_ && !gone_) on_silence_();
}

}  // namespace warmline::http
