#include "workers/calls/worker_call.hpp"

#include <map>
#include <span>
#include <thread>
#include <tuple>

#include <boost/asio/connect.hpp>
#include <boost/asio/redirect_error.hpp>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/http/parser.hpp"
#include "base/http/stream.hpp"
#include "base/mailbox.hpp"

namespace warmline::http {
namespace {

using Outages = std::atomic<std::uint64_t>;

class Link {
 public:
  explicit Link(const Executor& executor) : stream(Socket(executor)), deadline_(executor, [this] { ring(); }) {}

  // Closes it when the time has passed, or when a poll, four times a second, finds that `outages` has changed.
  // The polls begin after `grace`.
  void limit(Clock::duration time, const Outages* outages = nullptr, Clock::duration grace = {}) {
    const Clock::duration first = outages == nullptr ? time : std::min(time, std::max(grace, outage_poll));
    outages_ = outages;
    if (outages != nullptr) outages_before_ = *outages;
    left_ = time - first;
    deadline_.set(first);
  }

  void rest(Clock::duration time) {
    resting_since_ = Clock::now();
    limit(time);
  }

  // If the worker went away while this rested, the next request must not look like the one that killed it. Under
  // load no link rests for long enough to pay for the system call.
  [[nodiscard]] bool is_usable() {
    char byte = 0;
    return !expired &&
           (Clock::now() - resting_since_ < trusted_rest ||
            (::recv(stream.socket().native_handle(), &byte, 1, MSG_PEEK | MSG_DONTWAIT) < 0 && errno == EAGAIN));
  }

  Stream stream;
  std::shared_ptr<const TlsContext> tls;  // kept, since its address is part of the pool's key
  ReadBuffer input;
  bool expired = false;

 private:
  static constexpr Clock::duration outage_poll = std::chrono::milliseconds(250);
  static constexpr Clock::duration trusted_rest = std::chrono::milliseconds(5);

  void ring() {
    if (outages_ != nullptr && *outages_ == outages_before_ && left_ > Clock::duration::zero()) {
      const Clock::duration step = std::min(left_, outage_poll);
      left_ -= step;
      deadline_.set(step);
      return;
    }
    expired = true;
    stream.close();
  }

  Deadline deadline_;
  const Outages* outages_ = nullptr;
  std::uint64_t outages_before_ = 0;
  Clock::duration left_{};  // after the deadline rings
  Clock::time_point resting_since_;
};

// The idle connections of one event loop.
class LinkPool final : public asio::execution_context::service {
 public:
  using key_type = LinkPool;
  static inline asio::execution_context::id id;
  explicit LinkPool(asio::execution_context& context) : service(context) {}

  using Links = std::vector<std::unique_ptr<Link>>;

  // A new address is the time to forget those of workers that have left.
  std::shared_ptr<Links> idle(const config::Address& address, const TlsContext* tls) {
    Place place{address.port, address.host, tls};
    if (const auto found = idle_.find(place); found != idle_.end()) return found->second;
    std::erase_if(idle_, [](const auto& entry) {
      return entry.second.use_count() == 1 && (entry.second->empty() || entry.second->back()->expired);
    });
    return idle_[std::move(place)] = std::make_shared<Links>();
  }

 private:
  using Place = std::tuple<std::uint16_t, std::string, const TlsContext*>;

  void shutdown() override { idle_.clear(); }
  std::map<Place, std::shared_ptr<Links>> idle_;
};

// What is left to write of a request. asio::async_write would pass only 16 pieces to each system call, and a rewritten
// history has hundreds.
class Unsent {
 public:
  Unsent(std::string_view head, const Rope& body) {
    pieces_.reserve(1 + body.pieces().size());
    pieces_.push_back(asio::buffer(head));
    for (const std::string_view piece : body.pieces()) pieces_.push_back(asio::buffer(piece));
  }

  [[nodiscard]] bool empty() const { return first_ == pieces_.size(); }
  [[nodiscard]] std::span<const asio::const_buffer> pieces() const { return std::span(pieces_).subspan(first_); }

  void consume(std::size_t count) {
    for (; !empty() && count >= pieces_[first_].size(); ++first_) count -= pieces_[first_].size();
    if (!empty()) pieces_[first_] += count;
  }

 private:
  std::vector<asio::const_buffer> pieces_;
  std::size_t first_ = 0;
};

using Addresses = std::vector<asio::ip::tcp::endpoint>;

// The system's resolver tries its second server after 5 s.
constexpr auto longest_lookup = std::chrono::seconds(8);

// A lookup cannot be interrupted. Asio would make a loop's lookups one after another, so that a name which gets no
// answer held up all others.
void look_up(const config::Address& address, std::function<void(std::optional<Addresses>)> deliver) {
  std::thread([address, deliver = std::move(deliver)] {
    try {
      asio::io_context context;
      const auto found = asio::ip::tcp::resolver(context).resolve(address.host, std::to_string(address.port));
      deliver(Addresses(found.begin(), found.end()));
    } catch (const std::exception&) {
      deliver(Addresses());
    }
  }).detach();
}

// Gateways that route by name may not know it with the default port.
std::string host_field(const config::Url& url) {
  std::string host = url.authority();
  if (url.address.port == (url.https ? 443 : 80)) host.resize(host.rfind(':'));
  return host;
}

}  // namespace

class WorkerCall::State {
 public:
  State(const Executor& executor, const workers::Peer& peer, const Limits& limits)
      : executor_(executor),
        peer_(peer),
        limits_(limits),
        idle_(asio::use_service<LinkPool>(static_cast<asio::execution_context&>(executor.context()))
                  .idle(peer.url.address, peer.tls.get())) {}

  void give_back() {
    if (!link_ || !done() || !parser->head.keep_alive || !link_->stream.socket().is_open() ||
        !link_->input.data().empty())
      return;
    link_->rest(limits_.idle);
    idle_->push_back(std::move(link_));
  }

  Task<> send(std::string_view method, std::string_view path, const Fields& fields, const Rope& body) {
    std::string head;
    head.reserve(256 + fields.lines().size());
    head.append(method).append(" ").append(peer_.url.base_path).append(path);
    head.append(" HTTP/1.1\r\nHost: ").append(host_field(peer_.url));
    if (method != "GET")
      head.append("\r\nContent-Type: application/json\r\nContent-Length: ").append(std::to_string(body.size()));
    head.append("\r\n").append(peer_.credentials.lines()).append(fields.lines()).append("\r\n");

    for (bool pooled = !cancelled_ && take_idle();; pooled = false) {
      if (!pooled) co_await connect();
      link_->limit(limits_.first_output, limits_.outages);
      parser = Parser::for_response();
      // A worker may refuse a body before it has read all of it, so a failed write is followed by a read too.
      ErrorCode error;
      Unsent unsent(head, body);
      unsent.consume(link_->stream.try_write(unsent.pieces()));
      while (!error && !unsent.empty()) {
        const std::span<const asio::const_buffer> pieces = unsent.pieces();
        const std::size_t count =
            co_await link_->stream.async_write_some(pieces, asio::redirect_error(use_task, error));
        unsent.consume(count);
      }
      error = co_await receive();
      sent_ = true;
      // The worker may have closed this connection as idle, just as it was taken.
      if (error && pooled && !cancelled_ && !link_->expired) continue;
      for (std::string no_body; !error; error = co_await receive()) {
        while (parse(no_body) && parser->has_head() && parser->head.status < 200) parser = Parser::for_response();
        if (parser->has_head()) co_return;
      }
      throw failure();
    }
  }

  Task<> read(std::string& out) {
    const std::size_t before = out.size();
    if (output_seen)
      link_->limit(limits_.gap, outage_pause ? limits_.outages : nullptr, outage_pause.value_or(config::Duration()));
    while (parse(out), out.size() == before && !done()) {
      const ErrorCode error = co_await receive();
      if (error && (error != asio::error::eof || !parser->close())) throw failure();
    }
  }

  [[nodiscard]] bool done() const { return parser && parser->done(); }

  void cancel() {
    cancelled_ = true;
    if (link_) link_->stream.close();
    if (lookup_) lookup_->close();
  }

  std::unique_ptr<Parser> parser;
  bool output_seen = false;
  std::optional<config::Duration> outage_pause;

 private:
  bool take_idle() {
    // The oldest are at the front, so those that have expired are too.
    idle_->erase(idle_->begin(), std::ranges::find_if(*idle_, [](const auto& link) { return !link->expired; }));
    while (!idle_->empty() && !idle_->back()->is_usable()) idle_->pop_back();
    if (idle_->empty()) return false;
    link_ = std::move(idle_->back());
    idle_->pop_back();
    return true;
  }

  Task<> connect() {
    link_ = std::make_unique<Link>(executor_);
    ErrorCode error;
    Addresses endpoints{{asio::ip::make_address(peer_.url.address.host, error), peer_.url.address.port}};
    if (error && !cancelled_) {
      lookup_ = std::make_unique<Mailbox<Addresses>>(executor_);
      look_up(peer_.url.address, lookup_->sender());
      std::optional<Addresses> found = co_await lookup_->receive(longest_lookup);
      if (!found || found->empty())
        throw unreachable(found ? "its name was not found" : "its name was not found in time");
      endpoints = std::move(*found);
      error.clear();
    }
    link_->limit(limits_.connect);
    if (!error && !cancelled_)
      co_await asio::async_connect(link_->stream.socket(), endpoints, asio::redirect_error(use_task, error));
    if (error || cancelled_) throw unreachable(error.message());
    link_->stream.socket().set_option(asio::ip::tcp::no_delay(true), error);
    if (!peer_.tls) co_return;
    link_->tls = peer_.tls;
    const std::string cause = co_await link_->stream.secure(*peer_.tls, peer_.url.address.host);
    if (!cause.empty()) throw unreachable("the TLS handshake failed: " + cause);
  }

  [[nodiscard]] Error unreachable(const std::string& cause) const {
    if (!cancelled_ && lacks_descriptors()) return out_of_descriptors();
    if (cancelled_ || sent_) return failure();
    return worker_unreachable("cannot connect to the worker: " + (link_->expired ? "timed out" : cause));
  }

  Task<ErrorCode> receive() {
    ErrorCode error;
    const std::size_t count =
        co_await link_->stream.async_read_some(link_->input.space(), asio::redirect_error(use_task, error));
    link_->input.commit(count);
    co_return error;
  }

  bool parse(std::string& body) {
    try {
      const std::size_t taken = parser->feed(link_->input.data(), body);
      link_->input.consume(taken);
      return taken != 0;
    } catch (const Error& error) {
      throw worker_died(std::string("the worker's response is broken: ") + error.what());
    }
  }

  [[nodiscard]] Error failure() const {
    if (link_->expired)
      return worker_silent(output_seen ? "the worker went silent" : "the worker gave no first token in time");
    return worker_died("the worker closed the connection before its reply was complete");
  }

  Executor executor_;
  const workers::Peer& peer_;
  Limits limits_;
  std::shared_ptr<LinkPool::Links> idle_;
  std::unique_ptr<Link> link_;
  std::unique_ptr<Mailbox<Addresses>> lookup_;
  bool sent_ = false;
  bool cancelled_ = false;
};

WorkerCall::WorkerCall(const Executor& executor, const workers::Peer& peer, const Limits& limits)
    : state_(std::make_unique<State>(executor, peer, limits)) {}

WorkerCall::~WorkerCall() { state_->give_back(); }

Task<> WorkerCall::send(std::string_view method, std::string_view path, const Fields& fields, const Rope& body) {
  return state_->send(method, path, fields, body);
}
const Head& WorkerCall::head() const { return state_->parser->head; }
Task<> WorkerCall::read(std::string& out) { return state_->read(out); }
bool WorkerCall::done() const { return state_->done(); }
void WorkerCall::output_seen(std::optional<config::Duration> pause) {
  state_->output_seen = true;
  state_->outage_pause = pause;
}
void WorkerCall::cancel() { state_->cancel(); }

}  // namespace warmline::http
