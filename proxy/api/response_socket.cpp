#include "proxy/api/response_socket.hpp"

#include <fmt/format.h>

#include "proxy/turn/relay.hpp"
#include "proxy/turn/waiting.hpp"
#include "transcript/json/writer.hpp"

namespace warmline::proxy {
namespace {

// The protocol sets it, and clients reconnect by themselves.
constexpr auto socket_lifetime = std::chrono::minutes(60);

http::Head as_post(http::Head handshake) {
  handshake.method = "POST";
  std::erase_if(handshake.fields, [](const auto& field) { return field.first == "content-encoding"; });
  return handshake;
}

// What HTTP would tell by its status and its Retry-After.
std::string error_event(const http::Response& refusal) {
  constexpr std::string_view retry_field = "Retry-After: ";
  const json::Outline body = json::Outline::lenient(refusal.body);
  json::Object error(body["error"], {"headers"});
  json::Object event;
  event.escaped("type", "error").number("status", refusal.status);
  const std::string_view lines = refusal.fields.lines();
  if (const std::size_t at = lines.find(retry_field); at != std::string_view::npos) {
    const std::string_view rest = lines.substr(at + retry_field.size());
    const std::string headers = json::Object().text("retry-after", rest.substr(0, rest.find('\r'))).str();
    error.raw("headers", headers);  // where the SDKs look
    event.raw("headers", headers);  // where Codex does
  }
  return event.raw("error", error.str()).str();
}

// One event of the client, and the events that answer it.
class EventExchange final : public http::Exchange {
 public:
  EventExchange(http::WebSocket& socket, http::Exchange& handshake, const http::Head& head, SocketResponses& held,
                http::WebSocket::Message message)
      : socket_(socket),
        handshake_(handshake),
        head_(head),
        held_(held),
        message_(std::move(message)),
        silence_(handshake.executor(), [this] { break_silence(); }) {}

  EventExchange(const EventExchange&) = delete;
  EventExchange& operator=(const EventExchange&) = delete;
  ~EventExchange() override { held_.end_event(); }

  [[nodiscard]] http::Executor executor() override { return handshake_.executor(); }
  [[nodiscard]] const http::Head& head() const override { return head_; }
  [[nodiscard]] const std::string& peer() const override { return handshake_.peer(); }

  http::Task<http::Body> read_body() override {
    if (message_.refusal) throw Error(*message_.refusal);
    co_return std::exchange(message_.body, {});
  }

  void always_send(http::Fields /*fields*/) override {}
  void begin_stream(const http::Fields& /*fields*/) override {}

  // Every response is streamed, so this is a refusal.
  void respond(const http::Response& response) override {
    if (!held_.has_read_event() && !is_huge(message_.body.bytes)) read_refused_event();
    socket_.send({in_lane(error_event(response))});
  }

  void send(std::string_view bytes) override {
    events_.feed(bytes);
    std::vector<std::string> texts;
    while (const std::optional<Event> event = events_.next()) {
      if (!event->data.empty()) texts.push_back(in_lane(event->data));
    }
    socket_.send(std::move(texts));
    if (on_silence_) silence_.set(silence_interval_);
  }

  void end_stream(std::string_view last_bytes) override {
    on_silence_ = nullptr;
    send(last_bytes);
  }

  http::Task<> upgrade(std::function<http::Task<>(http::WebSocket&)> /*serve*/) override {
    throw Error(400, "invalid_upgrade", "this connection is a WebSocket already");
  }

  [[nodiscard]] bool gone() const override { return socket_.gone(); }
  [[nodiscard]] bool was_dropped() const override { return socket_.was_dropped(); }
  void on_gone(std::function<void()> callback) override { socket_.on_gone(std::move(callback)); }

  void on_silence(http::Clock::duration interval, std::function<void()> callback) override {
    on_silence_ = std::move(callback);
    silence_.set(silence_interval_ = interval);
  }

 private:
  [[nodiscard]] std::string in_lane(std::string_view object) const {
    if (held_.lane().empty()) return std::string(object);
    return fmt::format(R"({{"stream_id":"{}",{})", held_.lane(), object.substr(1));
  }

  // The refusal of an event that was never parsed still has to name its lane.
  void read_refused_event() {
    try {
      held_.read_event(json::Outline::lenient(message_.body.bytes).root());
    } catch (const Error&) {
      return;  // the first cause is the one to tell
    }
  }

  void break_silence() {
    if (!on_silence_ || gone()) return;
    silence_.set(silence_interval_);
    on_silence_();
  }

  http::WebSocket& socket_;
  http::Exchange& handshake_;
  const http::Head& head_;
  SocketResponses& held_;
  http::WebSocket::Message message_;
  EventReader events_;
  http::Deadline silence_;
  http::Clock::duration silence_interval_{};
  std::function<void()> on_silence_;
};

}  // namespace

http::Task<> serve_responses(http::WebSocket& socket, http::Exchange& handshake, const EventHandler& handler,
                             const Settings& settings) {
  const http::Head head = as_post(handshake.head());
  SocketResponses held(socket.budget(), settings);
  bool has_expired = false;
  http::Deadline lifetime(handshake.executor(), [&] {
    has_expired = true;
    socket.stop_receiving();
  });
  lifetime.set(socket_lifetime);
  while (true) {
    std::optional<http::WebSocket::Message> message = co_await socket.receive();
    if (!message) break;
    EventExchange event(socket, handshake, head, held, std::move(*message));
    try {
      co_await handler.serve(event, held);
    } catch (const Error& error) {
      event.respond(handler.refuse(event, error));
      if (error.status() == 401 || error.status() == 403) break;  // the handshake's headers cannot change
    }
  }
  if (!has_expired) co_return;
  const Error limit(400, "websocket_connection_limit_reached", "a WebSocket lasts 60 minutes: open a new one");
  socket.send({error_event(error_response(limit, false))});
}

}  // namespace warmline::proxy
