#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "proxy/http/exchange.hpp"

namespace warmline::http {

class Stream;

// The server's end of a WebSocket, with Beast kept out of headers. It goes on reading while a message is served, so it
// answers pings and sees the client leave. As on an Exchange, sending never waits.
class WebSocket {
 public:
  struct Message {
    Body body;
    std::optional<Error> refusal;  // in place of a body that was too large to keep
    Budget::Share unread;          // until it is received
  };

  WebSocket() = default;
  WebSocket(const WebSocket&) = delete;
  WebSocket& operator=(const WebSocket&) = delete;
  virtual ~WebSocket() = default;

  // Shakes hands, runs `serve`, and closes once all that was sent is written.
  virtual Task<> run(std::function<Task<>(WebSocket&)> serve) = 0;
  // Nothing once the client has left, or no more messages are taken.
  virtual Task<std::optional<Message>> receive() = 0;
  // The messages that have come already are still given.
  virtual void stop_receiving() = 0;
  virtual void send(std::vector<std::string> texts) = 0;
  // Messages count against this budget too until they are received, since nothing has admitted them yet.
  virtual void limit_unread(Budget& budget) = 0;

  [[nodiscard]] virtual bool gone() const = 0;
  virtual void on_gone(std::function<void()> callback) = 0;
  [[nodiscard]] virtual bool was_dropped() const = 0;
  [[nodiscard]] virtual Budget& budget() = 0;
};

bool asks_for_web_socket(const Head& head);

// Nothing else may use `stream` while the result runs. Throws Error (400) unless `head` is a valid handshake.
std::shared_ptr<WebSocket> make_web_socket(std::shared_ptr<Stream> stream, const Head& head, Budget& budget,
                                           const Settings& config);

}  // namespace warmline::http
