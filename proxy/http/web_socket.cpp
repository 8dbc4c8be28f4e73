#include "proxy/http/web_socket.hpp"

#include <array>
#include <deque>

#include <boost/asio/redirect_error.hpp>
#include <boost/beast/core/buffers_range.hpp>
#include <boost/beast/websocket/stream.hpp>

#include "base/ascii.hpp"
#include "base/http/stream.hpp"
#include "transcript/json/outline.hpp"

namespace warmline::http {
namespace {

namespace websocket = boost::beast::websocket;
using Handshake = boost::beast::http::request<boost::beast::http::empty_body>;

constexpr std::size_t most_waiting_messages = 32;
constexpr auto closing_time = std::chrono::seconds(2);

// A Stream as Beast wants it. Beast's own pings do not keep their socket alive, so each write keeps the stream.
class Transport {
 public:
  using executor_type = Executor;

  explicit Transport(std::shared_ptr<Stream> stream) : stream_(std::move(stream)) {}
  [[nodiscard]] Executor get_executor() { return stream_->get_executor(); }

  // NOLINTBEGIN(misc-no-recursion): a handler starts the next operation, but only from the event loop
  template <typename Buffers, typename Done>
  void async_read_some(const Buffers& buffers, Done&& done) {
    asio::mutable_buffer space;
    for (const asio::mutable_buffer each : boost::beast::buffers_range_ref(buffers)) {
      if (space.size() == 0) space = each;
    }
    stream_->async_read_some(space, completion(std::forward<Done>(done)));
  }

  template <typename Buffers, typename Done>
  void async_write_some(const Buffers& buffers, Done&& done) {
    std::vector<asio::const_buffer> pieces(asio::buffer_sequence_begin(buffers), asio::buffer_sequence_end(buffers));
    stream_->async_write_some(pieces, completion(std::forward<Done>(done)));
  }

  // The connection then lingers until the client has closed too.
  template <typename Done>
  friend void async_teardown(boost::beast::role_type /*role*/, Transport& transport, Done&& done) {
    transport.stream_->end_sending();
    asio::post(transport.get_executor(), [finish = std::forward<Done>(done)]() mutable { finish(ErrorCode()); });
  }
  // NOLINTEND(misc-no-recursion)

  friend void beast_close_socket(Transport& transport) { transport.stream_->close(); }

 private:
  // One type for all of Beast's operations, each of which would otherwise have Asio's compiled anew.
  template <typename Done>
  std::function<void(ErrorCode, std::size_t)> completion(Done&& done) {
    return [kept = stream_, finish = std::make_shared<std::decay_t<Done>>(std::forward<Done>(done))](
               ErrorCode error, std::size_t count) { (*finish)(error, count); };
  }

  std::shared_ptr<Stream> stream_;
};

Handshake handshake_of(const Head& head) {
  constexpr std::size_t key_size = 24;
  constexpr unsigned http_version = 11;
  const auto require = [](bool holds, const std::string& what) {
    if (!holds) throw Error(400, "invalid_upgrade", "a request for a WebSocket needs " + what);
  };
  require(!head.old_version, "HTTP/1.1");
  require(lowercase(head.field("connection")).find("upgrade") != std::string::npos, "'Connection: Upgrade'");
  require(head.field("sec-websocket-version") == "13", "'Sec-WebSocket-Version: 13'");
  require(head.field("sec-websocket-key").size() == key_size, "a Sec-WebSocket-Key of 16 bytes in base64");
  Handshake request(boost::beast::http::verb::get, "/", http_version);
  request.set("Host", "warmline");
  request.set("Connection", "Upgrade");
  request.set("Upgrade", "websocket");
  request.set("Sec-WebSocket-Version", "13");
  request.set("Sec-WebSocket-Key", std::string(head.field("sec-websocket-key")));
  return request;
}

class BeastSocket final : public WebSocket, public std::enable_shared_from_this<BeastSocket> {
 public:
  BeastSocket(std::shared_ptr<Stream> stream, const Head& head, Budget& budget, const Settings& config)
      : handshake_(handshake_of(head)),
        budget_(budget),
        config_(config),
        frames_(std::move(stream)),
        progress_(frames_.get_executor()),
        read_deadline_(frames_.get_executor(), [this] { drop_as_too_slow(); }),
        write_deadline_(frames_.get_executor(), [this] { drop_as_too_slow(); }),
        close_deadline_(frames_.get_executor(), [this] { drop(); }) {
    // An agent may be silent for as long as its user is, so only a client that answers no ping counts as idle.
    frames_.set_option(websocket::stream_base::timeout{.handshake_timeout = config->timeouts.client_write,
                                                       .idle_timeout = config->timeouts.client_keep_alive,
                                                       .keep_alive_pings = true});
    frames_.set_option(
        websocket::stream_base::decorator([](websocket::response_type& answer) { answer.set("Server", "warmline"); }));
    frames_.read_message_max(0);  // `take` has the limit, and keeps the connection
    frames_.auto_fragment(false);
  }

  Task<> run(std::function<Task<>(WebSocket&)> serve) override {
    ErrorCode error;
    co_await frames_.async_accept(handshake_, asio::redirect_error(use_task, error));
    if (error) co_return;
    read();
    co_await serve(*this);
    close(websocket::close_code::going_away);
    while (is_reading_ || is_writing_) co_await progress_.wait();
  }

  Task<std::optional<Message>> receive() override {
    while (inbox_.empty() && takes_messages_) co_await progress_.wait();
    if (inbox_.empty()) co_return std::nullopt;
    std::optional<Message> message = std::move(inbox_.front());
    inbox_.pop_front();
    message->unread.shrink_to(0);
    co_return message;
  }

  void stop_receiving() override {
    takes_messages_ = false;
    progress_.notify();
  }

  void send(std::vector<std::string> texts) override {
    if (unsent_bytes_ > config_->limits.unsent_stream) drop_as_too_slow();
    if (is_gone_) return;
    for (std::string& text : texts) {
      unsent_bytes_ += text.size();
      outbox_.push_back(std::move(text));
    }
    write();
  }

  void limit_unread(Budget& budget) override { unread_budget_ = &budget; }

  [[nodiscard]] bool gone() const override { return is_gone_; }
  void on_gone(std::function<void()> callback) override { on_gone_ = std::move(callback); }
  [[nodiscard]] bool was_dropped() const override { return was_dropped_; }
  [[nodiscard]] Budget& budget() override { return budget_; }

 private:
  // NOLINTBEGIN(misc-no-recursion): as above
  void read() {
    is_reading_ = true;
    frames_.async_read_some(asio::buffer(piece_), [self = shared_from_this()](ErrorCode error, std::size_t count) {
      self->is_reading_ = false;
      if (error) return self->leave();
      self->take({self->piece_.data(), count});
      self->read();
    });
  }

  void write() {
    if (is_writing_ || (outbox_.empty() && !closes_with_)) return;
    is_writing_ = true;
    const auto done = [self = shared_from_this()](ErrorCode error, std::size_t count = 0) {
      self->wrote(error, count);
    };
    if (outbox_.empty()) {
      close_deadline_.set(closing_time);
      return frames_.async_close(*std::exchange(closes_with_, std::nullopt), done);
    }
    write_deadline_.set(config_->timeouts.client_write);
    writing_ = std::move(outbox_.front());
    outbox_.pop_front();
    frames_.async_write(asio::buffer(writing_), done);
  }

  void wrote(ErrorCode error, std::size_t count) {
    is_writing_ = false;
    write_deadline_.clear();
    unsent_bytes_ -= count;
    std::string().swap(writing_);
    if (error) leave();
    write();
    if (has_closed_) progress_.notify();
  }

  // After what is still to be written.
  void close(websocket::close_code code) {
    if (std::exchange(has_closed_, true) || is_gone_) return;
    stop_receiving();
    closes_with_ = code;
    write();
  }
  // NOLINTEND(misc-no-recursion)

  // A message that is refused is answered at once, and its rest is thrown away as it comes.
  void take(std::string_view bytes) {
    const bool is_whole = frames_.is_message_done();
    is_whole ? read_deadline_.clear() : read_deadline_.set(config_->timeouts.client_body);
    try {
      if (incoming_) {
        const std::size_t size = incoming_->bytes.size() + bytes.size();
        if (size > config_->limits.body) throw body_too_large(config_->limits.body);
        if (unread_budget_ != nullptr) {
          if (incoming_->bytes.empty()) unread_ = Budget::Share(*unread_budget_);
          unread_.grow_to(size);
        }
        incoming_->share.grow_to(size);
        if (is_whole) incoming_->bytes.reserve(size + json::padding);
        incoming_->bytes += bytes;
        if (is_whole) deliver({.body = std::move(*incoming_), .unread = std::move(unread_)});
      }
    } catch (const Error& error) {
      incoming_.reset();
      unread_.shrink_to(0);
      deliver({.refusal = error});
    }
    if (is_whole) incoming_.emplace(Body{.share = Budget::Share(budget_)});
  }

  void deliver(Message message) {
    if (!takes_messages_) return;
    if (inbox_.size() == most_waiting_messages) {
      close(websocket::close_code::policy_error);
      return abandon();
    }
    inbox_.push_back(std::move(message));
    progress_.notify();
  }

  // No message is served from here on.
  void abandon() {
    inbox_.clear();
    stop_receiving();
    if (!std::exchange(is_gone_, true) && on_gone_) on_gone_();
  }

  void leave() {
    outbox_.clear();
    closes_with_.reset();
    close_deadline_.set(closing_time);
    abandon();
  }

  void drop_as_too_slow() {
    if (!is_gone_) was_dropped_ = true;
    drop();
  }

  void drop() {
    beast_close_socket(frames_.next_layer());
    leave();
  }

  const Handshake handshake_;
  Budget& budget_;
  const Settings& config_;
  websocket::stream<Transport, false> frames_;
  Signal progress_;
  Deadline read_deadline_;
  Deadline write_deadline_;
  Deadline close_deadline_;
  std::function<void()> on_gone_;

  std::array<char, 4 * config::kib> piece_{};
  std::optional<Body> incoming_ = Body{.share = Budget::Share(budget_)};  // nothing for the rest of a refused message
  Budget* unread_budget_ = nullptr;
  Budget::Share unread_;  // of the incoming message
  std::deque<Message> inbox_;
  std::deque<std::string> outbox_;
  std::string writing_;
  std::size_t unsent_bytes_ = 0;
  std::optional<websocket::close_code> closes_with_;  // until its frame is written
  bool is_reading_ = false;
  bool is_writing_ = false;
  bool takes_messages_ = true;
  bool has_closed_ = false;
  bool is_gone_ = false;
  bool was_dropped_ = false;
};

}  // namespace

bool asks_for_web_socket(const Head& head) {
  return head.method == "GET" && lowercase(head.field("upgrade")) == "websocket";
}

std::shared_ptr<WebSocket> make_web_socket(std::shared_ptr<Stream> stream, const Head& head, Budget& budget,
                                           const Settings& config) {
  return std::make_shared<BeastSocket>(std::move(stream), head, budget, config);
}

}  // namespace warmline::http
