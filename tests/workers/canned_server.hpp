#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include <arpa/inet.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/descriptor.hpp"

namespace warmline::workers {

// Answers every HTTP request on loopback with the same bytes, one connection at a time.
class CannedServer {
 public:
  static constexpr const char* ok = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}";

  explicit CannedServer(std::string reply, std::uint16_t port = 0) : reply_(std::move(reply)) {
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    address.sin_port = htons(port);
    socklen_t size = sizeof address;
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    const int on = 1;
    ::setsockopt(listener_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (::bind(listener_.get(), generic, size) != 0 || ::listen(listener_.get(), 16) != 0) throw_errno("listen");
    ::getsockname(listener_.get(), generic, &size);
    url_ = "http://127.0.0.1:" + std::to_string(ntohs(address.sin_port));
    thread_ = std::thread([this] {
      while (wait_for(listener_)) serve(Descriptor(::accept(listener_.get(), nullptr, nullptr)));
    });
  }
  ~CannedServer() {
    stopping_ = true;
    thread_.join();
  }
  CannedServer(const CannedServer&) = delete;
  CannedServer& operator=(const CannedServer&) = delete;

  [[nodiscard]] const std::string& url() const { return url_; }
  [[nodiscard]] int accepted() const { return accepted_; }
  [[nodiscard]] int closed() const { return closed_; }
  [[nodiscard]] std::string last_request() const {
    const std::scoped_lock lock(mutex_);
    return last_request_;
  }

 private:
  [[nodiscard]] bool wait_for(const Descriptor& socket) const {
    for (pollfd readable{socket.get(), POLLIN, 0}; !stopping_;) {
      if (::poll(&readable, 1, 10) > 0) return true;
    }
    return false;
  }

  static bool is_whole(const std::string& request) {
    const auto body = request.find("\r\n\r\n");
    if (body == std::string::npos) return false;
    const auto length = request.substr(0, body).find("Content-Length: ");
    return length == std::string::npos || request.size() >= body + 4 + std::stoul(request.substr(length + 16, 16));
  }

  void serve(const Descriptor& socket) {
    ++accepted_;
    std::array<char, 65536> buffer{};
    for (std::string request; wait_for(socket);) {
      const auto got = ::read(socket.get(), buffer.data(), buffer.size());
      if (got <= 0) break;
      if (!is_whole(request.append(buffer.data(), static_cast<std::size_t>(got)))) continue;
      const std::scoped_lock lock(mutex_);
      last_request_ = std::exchange(request, {});
      if (::write(socket.get(), reply_.data(), reply_.size()) < 0) break;
    }
    ++closed_;
  }

  std::string reply_;
  Descriptor listener_{::socket(AF_INET, SOCK_STREAM, 0)};
  std::string url_;
  mutable std::mutex mutex_;
  std::string last_request_;
  std::atomic<int> accepted_ = 0;
  std::atomic<int> closed_ = 0;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace warmline::workers
