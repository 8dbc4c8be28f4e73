#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace warmline::router {

// One connection to a Valkey or Redis server, on a thread of its own, which sends whatever has queued up as one
// pipeline. While the server is away commands fail at once, and the thread reconnects. Thread-safe.
class Valkey {
 public:
  // How bytes cross a connected, blocking socket. Both calls throw std::runtime_error, and move at least one byte.
  struct Transport {
    std::function<std::size_t(std::span<char> space)> read;
    std::function<std::size_t(std::string_view bytes)> write;
  };

  struct Options {
    std::string host;
    std::uint16_t port = 0;
    std::string user;
    std::string password;
    std::size_t database = 0;
    std::chrono::milliseconds timeout{0};  // for which a caller waits
    // Gets the cause when commands start to fail, and an empty text when they work again.
    std::function<void(const std::string& trouble)> notify;
    // Makes the transport of a new connection, as TLS does. Empty: bytes go as they are.
    std::function<Transport(int socket)> secure;
  };

  using Command = std::vector<std::string>;
  // An array's elements, or the one value, as text: a nil is empty. Nothing if the command failed.
  using Reply = std::optional<std::vector<std::string>>;

  explicit Valkey(Options options);
  Valkey(const Valkey&) = delete;
  Valkey& operator=(const Valkey&) = delete;
  ~Valkey();

  // Never blocks. `done` is called once, on any thread, and perhaps before this returns.
  void send(Command command, std::function<void(Reply)> done = {});
  // Blocks for at most the timeout.
  Reply call(Command command);

  // False while the server is away or an answer is overdue, when waiting for another would be in vain.
  [[nodiscard]] bool responsive() const;
  [[nodiscard]] std::chrono::milliseconds timeout() const;
  // Commands that failed, or were dropped.
  [[nodiscard]] std::uint64_t errors() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace warmline::router
