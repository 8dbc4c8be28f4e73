#include "proxy/http/server.hpp"

#include <algorithm>
#include <future>
#include <list>
#include <thread>
#include <unordered_set>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <fmt/format.h>

#include "proxy/http/connection.hpp"

namespace warmline::http {
namespace {

using Acceptor = asio::basic_socket_acceptor<asio::ip::tcp, Executor>;

constexpr auto accept_pause = std::chrono::milliseconds(50);
// Loops are filled in steps of this many connections, since a loop with several does more work for each wake-up.
constexpr std::size_t fill_step = 16;

struct Loop {
  asio::io_context context{1};
  std::unordered_set<Connection*> connections;
  std::atomic<std::size_t> open = 0;  // counts a connection before it is in the set
  bool winds_down = false;
  bool closing = false;
  std::thread thread;

  template <typename Job>
  auto call(Job job) {
    std::packaged_task<decltype(job())()> task(std::move(job));
    auto result = task.get_future();
    asio::post(context, [owned = std::move(task)]() mutable { owned(); });
    return result.get();
  }
};

Task<> serve(Loop& loop, Socket socket, ConnectionContext context, std::atomic<std::size_t>& open) {
  if (loop.closing) co_return;
  const auto connection = std::make_shared<Connection>(std::move(socket), context);
  loop.connections.insert(connection.get());
  if (loop.winds_down) connection->wind_down();
  co_await connection->run();
  loop.connections.erase(connection.get());
  --loop.open;
  --open;
}

std::string listen_failure(const config::Address& address, std::string_view key, const ErrorCode& error) {
  std::string flag(key);
  std::ranges::replace(flag, '_', '-');
  return fmt::format("cannot listen on {}: {}. Choose another address with --{}, or with {} in the config",
                     config::Url{address}.authority(),
                     error == asio::error::address_in_use ? "the port is already in use" : error.message(), flag, key);
}

}  // namespace

class Server::State {
 public:
  explicit State(const Settings& config)
      : config_(config),
        budget_(config),
        loops_(config->threads != 0 ? config->threads : std::max(1U, std::thread::hardware_concurrency())) {}

  config::Address listen(const config::Address& address, Handler& handler, std::shared_ptr<const TlsContext> tls) {
    const Executor executor = loops_.front().context.get_executor();
    try {
      asio::ip::basic_resolver<asio::ip::tcp, Executor> resolver(executor);
      const asio::ip::tcp::endpoint endpoint = *resolver.resolve(address.host, std::to_string(address.port)).begin();
      Listener& listener = listeners_.emplace_back(*this, Acceptor(executor, endpoint), handler);
      listener.tls = std::move(tls);
      accept(listener);
      return {address.host, listener.acceptor.local_endpoint().port()};
    } catch (const boost::system::system_error& error) {
      throw std::runtime_error(listen_failure(address, handler.address_key(), error.code()));
    }
  }

  void start() {
    for (Loop& loop : loops_) {
      loop.thread = std::thread([&loop] {
        const auto work = asio::make_work_guard(loop.context);
        loop.context.run();
      });
    }
  }

  void renew(const std::shared_ptr<const TlsContext>& tls) {
    loops_.front().call([&] {
      for (Listener& listener : listeners_) {
        if (listener.tls) listener.tls = tls;
      }
    });
  }

  void wind_down() {
    for (Loop& loop : loops_) {
      loop.call([&] {
        loop.winds_down = true;
        std::ranges::for_each(loop.connections, &Connection::wind_down);
      });
    }
  }

  bool sending() {
    return std::ranges::any_of(loops_, [](Loop& loop) {
      return loop.call([&] { return std::ranges::any_of(loop.connections, &Connection::sending); });
    });
  }

  void stop() {
    if (!loops_.front().thread.joinable()) return;
    loops_.front().call([&] {
      for (Listener& listener : listeners_) listener.acceptor.close();
    });
    for (Loop& loop : loops_) {
      const auto close_all = [&] {
        loop.closing = true;
        for (Connection* connection : loop.connections) connection->drop();
        return loop.connections.empty();
      };
      while (!loop.call(close_all)) std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    for (Loop& loop : loops_) {
      loop.context.stop();
      loop.thread.join();
    }
  }

 private:
  struct Listener {
    Listener(State& state, Acceptor bound, Handler& request_handler)
        : acceptor(std::move(bound)),
          handler(request_handler),
          pause(acceptor.get_executor(), [&state, this] { state.accept(*this); }) {}
    Acceptor acceptor;
    Handler& handler;
    std::shared_ptr<const TlsContext> tls;
    Deadline pause;
    std::atomic<std::size_t> open = 0;
  };

  void accept(Listener& listener) {
    if (listener.open >= config_->limits.connections) {
      listener.pause.set(accept_pause);
      return;
    }
    Loop& loop = *std::ranges::min_element(loops_, {}, [](const Loop& its) { return its.open / fill_step; });
    listener.acceptor.async_accept(
        loop.context.get_executor(), [this, &listener, &loop](ErrorCode error, Socket socket) {
          if (!listener.acceptor.is_open()) return;
          if (error) {
            listener.pause.set(accept_pause);  // out of descriptors, most likely
            return;
          }
          const ConnectionContext context{listener.handler, budget_, config_, listener.tls};
          ++loop.open;
          ++listener.open;
          asio::co_spawn(loop.context.get_executor(), serve(loop, std::move(socket), context, listener.open),
                         asio::detached);
          accept(listener);
        });
  }

  const Settings& config_;
  Budget budget_;
  std::vector<Loop> loops_;
  std::list<Listener> listeners_;
};

Server::Server(const Settings& config) : state_(std::make_unique<State>(config)) {}
Server::~Server() { stop(); }

config::Address Server::listen(const config::Address& address, Handler& handler,
                               std::shared_ptr<const TlsContext> tls) {
  return state_->listen(address, handler, std::move(tls));
}
void Server::renew(const std::shared_ptr<const TlsContext>& tls) { state_->renew(tls); }
void Server::start() { state_->start(); }
void Server::wind_down() { state_->wind_down(); }
bool Server::sending() const { return state_->sending(); }
void Server::stop() { state_->stop(); }

}  // namespace warmline::http
