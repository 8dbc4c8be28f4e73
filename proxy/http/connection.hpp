#pragma once

#include <memory>

#include "base/http/parser.hpp"
#include "base/http/stream.hpp"
#include "config/config.hpp"
#include "proxy/http/exchange.hpp"

namespace warmline::http {

struct ConnectionContext {
  Handler& handler;
  Budget& budget;
  const Settings& config;
  std::shared_ptr<const TlsContext> tls;  // null for plain HTTP
};

// A client's connection: it reads requests one after the other and hands each to the handler.
class Connection final : public Exchange, public std::enable_shared_from_this<Connection> {
 public:
  Connection(Socket socket, const ConnectionContext& context);

  Task<> run();
  void drop();
  void wind_down();
  // Bytes of a response still wait to be written, or a WebSocket has yet to close.
  [[nodiscard]] bool sending() const { return !gone_ && (!writing_.empty() || web_socket_); }

  [[nodiscard]] Executor executor() override { return stream_.get_executor(); }
  [[nodiscard]] const Head& head() const override { return parser_->head; }
  [[nodiscard]] const std::string& peer() const override { return peer_; }
  Task<Body> read_body() override;
  void always_send(Fields fields) override { standing_fields_ = std::move(fields); }
  void respond(const Response& response) override;
  void begin_stream(const Fields& fields) override;
  void send(std::string_view bytes) override;
  void end_stream(std::string_view last_bytes) override;
  Task<> upgrade(std::function<Task<>(WebSocket&)> serve) override;
  [[nodiscard]] bool gone() const override { return gone_; }
  void on_gone(std::function<void()> callback) override { on_gone_ = std::move(callback); }
  void on_silence(Clock::duration interval, std::function<void()> callback) override;
  [[nodiscard]] bool was_dropped() const override { return was_dropped_; }

 private:
  void drop_as_too_slow();
  Task<> serve_request();
  Task<> shake_hands();
  Task<> read_head();
  Task<> read_sized(Body& body, std::size_t size);
  Task<> read_chunked(Body& body);
  Task<> read_more();
  Task<> linger();
  void read_ahead();
  void require_allowed(std::size_t body_size) const;
  void append_head(int status, std::string_view content_type, const Fields& fields);
  void append_chunk(std::string_view bytes);
  void flush();
  void write_some();
  void wrote(std::size_t count);
  void break_silence();

  Stream stream_;
  ConnectionContext context_;
  std::string peer_;
  ReadBuffer input_;
  std::unique_ptr<Parser> parser_;
  std::shared_ptr<WebSocket> web_socket_;  // has the stream to itself
  Fields standing_fields_;
  std::string output_;
  std::string writing_;
  std::size_t written_ = 0;
  Signal progress_;
  Deadline read_deadline_;
  Deadline write_deadline_;
  Deadline silence_;
  Clock::duration silence_interval_{};
  std::function<void()> on_gone_;
  std::function<void()> on_silence_;
  bool reading_ = false;
  bool body_read_ = false;
  bool answered_ = false;
  bool keep_alive_ = true;
  bool first_request_ = true;
  bool is_idle_ = false;     // between two requests
  bool winds_down_ = false;  // it serves no request after the present one
  bool gone_ = false;
  bool was_dropped_ = false;
};

}  // namespace warmline::http
