#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/async.hpp"
#include "base/error.hpp"
#include "base/http/message.hpp"
#include "proxy/http/budget.hpp"

namespace warmline::http {

class WebSocket;

struct Body {
  std::string bytes;  // with room to be parsed in place
  Budget::Share share;
};

inline Error body_too_large(std::size_t limit) {
  return {413, "body_too_large", "the body is larger than the limit of " + std::to_string(limit) + " bytes"};
}

// One request on a client's connection, and the way to answer it. Sending never waits: bytes are buffered, and a
// client that falls too far behind is dropped, so that it cannot stall a worker.
class Exchange {
 public:
  Exchange() = default;
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  virtual ~Exchange() = default;

  [[nodiscard]] virtual Executor executor() = 0;
  [[nodiscard]] virtual const Head& head() const = 0;
  // The IP address at the other end.
  [[nodiscard]] virtual const std::string& peer() const = 0;
  // Throws Error. A request whose body is not read ends its connection.
  virtual Task<Body> read_body() = 0;

  // Fields for this request's response, whatever that turns out to be.
  virtual void always_send(Fields fields) = 0;
  virtual void respond(const Response& response) = 0;
  virtual void begin_stream(const Fields& fields) = 0;
  virtual void send(std::string_view bytes) = 0;
  virtual void end_stream(std::string_view last_bytes) = 0;
  // Answers a request for a WebSocket, runs `serve`, and closes the connection. Throws Error for a bad handshake.
  virtual Task<> upgrade(std::function<Task<>(WebSocket&)> serve) = 0;

  [[nodiscard]] virtual bool gone() const = 0;
  // The callbacks are dropped when the handler returns.
  virtual void on_gone(std::function<void()> callback) = 0;
  // Called whenever nothing has been sent for `interval`.
  virtual void on_silence(Clock::duration interval, std::function<void()> callback) = 0;
  // It is gone because it was too slow, and not by its own choice.
  [[nodiscard]] virtual bool was_dropped() const = 0;
};

class Handler {
 public:
  Handler() = default;
  Handler(const Handler&) = delete;
  Handler& operator=(const Handler&) = delete;
  virtual ~Handler() = default;

  // Runs on any of the I/O threads.
  virtual Task<> handle(Exchange& exchange) = 0;
  // The answer to a request whose head could not be read, or whose handling threw.
  virtual Response refuse(const Exchange& client, const Error& error) = 0;
  // The config's key for the address that it serves.
  [[nodiscard]] virtual std::string_view address_key() const = 0;
};

}  // namespace warmline::http
