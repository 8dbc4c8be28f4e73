#include "workers/batching/event_follower.hpp"

#include <chrono>
#include <thread>

#include <fmt/format.h>
#include <zmq_addon.hpp>

#include "telemetry/log.hpp"
#include "workers/batching/kv_events.hpp"

namespace warmline::workers::batching {
namespace {

using Clock = std::chrono::steady_clock;
using router::KvEvent;
using namespace std::chrono_literals;

// A subscriber is not told when it misses the last batch, so a quiet publisher is asked.
constexpr auto quiet = 2s;
constexpr auto after_failure = 30s;
constexpr std::uint64_t end_of_replay = UINT64_MAX;

struct Batch {
  std::uint64_t number = 0;
  zmq::message_t payload;
};

zmq::socket_t dial(zmq::context_t& context, zmq::socket_type type, const std::string& host, std::uint16_t port) {
  constexpr int most_waiting = 256;
  constexpr std::int64_t largest_batch = std::int64_t{64} << 20U;
  constexpr int keepalive_s = 10;
  const bool is_ipv6 = host.find(':') != std::string::npos;
  zmq::socket_t socket(context, type);
  socket.set(zmq::sockopt::linger, 0);
  socket.set(zmq::sockopt::rcvhwm, most_waiting);
  socket.set(zmq::sockopt::maxmsgsize, largest_batch);
  socket.set(zmq::sockopt::rcvtimeo, static_cast<int>(std::chrono::milliseconds(quiet).count()));
  socket.set(zmq::sockopt::tcp_keepalive, 1);
  socket.set(zmq::sockopt::tcp_keepalive_idle, keepalive_s);
  socket.set(zmq::sockopt::ipv6, is_ipv6);
  socket.connect(fmt::format("tcp://{}:{}", is_ipv6 ? "[" + host + "]" : host, port));
  return socket;
}

// A message ends in its number, with the high byte first, and its payload.
std::optional<Batch> receive(zmq::socket_t& socket) {
  std::vector<zmq::message_t> frames;
  if (!zmq::recv_multipart(socket, std::back_inserter(frames)) || frames.size() < 2) return std::nullopt;
  const std::string_view number = frames[frames.size() - 2].to_string_view();
  if (number.size() != sizeof(std::uint64_t)) return std::nullopt;
  Batch batch{.payload = std::move(frames.back())};
  for (const char byte : number) batch.number = (batch.number << 8U) | static_cast<unsigned char>(byte);
  return batch;
}

class Subscription {
 public:
  Subscription(zmq::context_t& context, const std::string& host, EventSource source, std::size_t rank,
               const EventFollower::Sink& sink)
      : socket(dial(context, zmq::socket_type::sub, host, source.port)),
        context_(context),
        host_(host),
        source_(source),
        rank_(rank),
        sink_(sink) {
    socket.set(zmq::sockopt::subscribe, "");
  }

  // False once its events are no longer wanted.
  bool step(bool is_readable) {
    if (const std::optional<Batch> batch = is_readable ? receive(socket) : std::nullopt) {
      stream_.note_published(batch->number);
      if (batch->number > stream_.next() && !replay_fails_) catch_up();
      tell(stream_.take(batch->number, batch->payload.to_string_view()));
      if (!replay_fails_) due_ = Clock::now() + quiet;
    } else if (Clock::now() >= due_) {
      catch_up();
    }
    return is_wanted_;
  }

  zmq::socket_t socket;

 private:
  void tell(const KvEventStream::Events& events) { is_wanted_ = sink_(rank_, events); }

  void catch_up() {
    bool is_done = false;
    // A publisher drops what its reader is too slow for, so a long replay takes several requests.
    for (std::uint64_t from = end_of_replay;
         source_.replay_port != 0 && !is_done && is_wanted_ && from != stream_.next();) {
      from = stream_.next();
      is_done = replay();
    }
    if (is_done && !has_replayed_ && stream_.next() == 0) tell({{.kind = KvEvent::Kind::cleared}});
    tell(has_replayed_ && !is_done && !replay_fails_ ? KvEventStream::Events{{.kind = KvEvent::Kind::gap}}
                                                     : KvEventStream::Events{});
    has_replayed_ = has_replayed_ || is_done;
    replay_fails_ = !is_done;
    due_ = Clock::now() + (is_done ? quiet : after_failure);
  }

  // True if it got to the end.
  bool replay() {
    zmq::socket_t dealer = dial(context_, zmq::socket_type::dealer, host_, source_.replay_port);
    const std::uint64_t from = stream_.next();
    std::string number;
    for (unsigned shift = 64; shift > 0; shift -= 8) number += static_cast<char>(from >> (shift - 8));
    dealer.send(zmq::str_buffer(""), zmq::send_flags::sndmore);
    dealer.send(zmq::buffer(number), zmq::send_flags::none);
    while (const std::optional<Batch> batch = receive(dealer)) {
      if (batch->number == end_of_replay) return true;
      if (!is_wanted_ || (batch->number != stream_.next() && stream_.next() != from)) break;
      tell(stream_.take(batch->number, batch->payload.to_string_view()));
    }
    return false;
  }

  zmq::context_t& context_;
  const std::string& host_;
  EventSource source_;
  std::size_t rank_;
  const EventFollower::Sink& sink_;
  KvEventStream stream_;
  Clock::time_point due_;
  bool has_replayed_ = false;
  bool replay_fails_ = false;
  bool is_wanted_ = true;
};

void follow(zmq::context_t& context, const std::string& host, const std::vector<EventSource>& sources,
            const EventFollower::Sink& sink) {
  std::vector<Subscription> ranks;
  std::vector<zmq::pollitem_t> items;
  for (std::size_t rank = 0; rank < sources.size(); ++rank) {
    if (sources[rank].port == 0) continue;
    items.push_back({ranks.emplace_back(context, host, sources[rank], rank, sink).socket.handle(), 0, ZMQ_POLLIN, 0});
  }
  while (!ranks.empty()) {
    try {
      for (std::size_t i = 0; i < ranks.size(); ++i) {
        if (!ranks[i].step(std::exchange(items[i].revents, 0) != 0)) return;
      }
      zmq::poll(items, 500ms);
    } catch (const zmq::error_t& error) {
      if (error.num() != EINTR) throw;
    }
  }
}

}  // namespace

struct EventFollower::State {
  zmq::context_t context;
  std::thread thread;
};

EventFollower::EventFollower(std::string host, std::vector<EventSource> sources, Sink sink)
    : state_(std::make_unique<State>()) {
  state_->thread = std::thread(
      [&context = state_->context, host = std::move(host), sources = std::move(sources), sink = std::move(sink)] {
        try {
          follow(context, host, sources, sink);
        } catch (const zmq::error_t& error) {
          if (error.num() == ETERM) return;
          log::warn("cannot read the KV events of {}, so its cache is estimated: {}", host, error.what());
          const KvEvent gap{.kind = KvEvent::Kind::gap};
          for (std::size_t rank = 0; rank < sources.size(); ++rank) sink(rank, {&gap, 1});
        }
      });
}

EventFollower::~EventFollower() {
  state_->context.shutdown();
  state_->thread.join();
}

}  // namespace warmline::workers::batching
