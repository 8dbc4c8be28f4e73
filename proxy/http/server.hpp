#pragma once

#include <cstddef>
#include <memory>

#include "config/config.hpp"
#include "config/reloadable.hpp"

namespace warmline::http {

class Handler;
class TlsContext;

// The I/O threads, and the listeners that feed them.
class Server {
 public:
  // `config` must outlive the server.
  explicit Server(const Settings& config);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();

  // Returns the address that was bound, which tells the port where 0 was asked for. Connections wait until start.
  // Without `tls` it speaks plain HTTP. Throws std::runtime_error.
  config::Address listen(const config::Address& address, Handler& handler,
                         std::shared_ptr<const TlsContext> tls = nullptr);
  // New connections to the TLS listeners get this certificate. Call it after start.
  void renew(const std::shared_ptr<const TlsContext>& tls);
  void start();

  // Has each connection closed once it has answered what it has received. Call it after start.
  void wind_down();
  // Whether some response still waits to be written, or a WebSocket is open.
  [[nodiscard]] bool sending() const;
  // Closes the listeners and all connections, and waits for their handlers to return.
  void stop();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace warmline::http
