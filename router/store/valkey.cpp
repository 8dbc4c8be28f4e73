#include "router/store/valkey.hpp"

#include <array>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <stdexcept>
#include <system_error>
#include <thread>
#include <utility>

#include <fcntl.h>
#include <hiredis/hiredis.h>
#include <unistd.h>

#include "base/waits.hpp"

namespace warmline::router {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto reconnect_interval = 200ms;
constexpr auto ping_interval = 1s;
constexpr auto least_socket_timeout = 1000ms;  // a hiccup should not cost the connection
constexpr std::size_t max_queued_bytes = std::size_t{128} << 20U;
constexpr std::size_t bytes_per_command = 1024;  // so that small commands are bounded too

using Answer = std::unique_ptr<redisReply, void (*)(void*)>;

std::string text_of(const redisReply& reply) {
  if (reply.type == REDIS_REPLY_INTEGER) return std::to_string(reply.integer);
  return reply.str == nullptr ? std::string() : std::string(reply.str, reply.len);
}

// An error may quote its command's arguments, such as a password.
std::string without_arguments(const std::string& error) { return error.substr(0, error.find('\'')); }

std::vector<std::string> texts_of(const redisReply& reply) {
  if (reply.type != REDIS_REPLY_ARRAY) return {text_of(reply)};
  std::vector<std::string> texts(reply.elements);
  for (std::size_t i = 0; i < texts.size(); ++i) texts[i] = text_of(*reply.element[i]);
  return texts;
}

template <typename Move>
std::size_t bytes_moved(Move move) {
  ssize_t count = move();
  while (count < 0 && errno == EINTR) count = move();
  if (count > 0) return static_cast<std::size_t>(count);
  if (count == 0) throw std::runtime_error("it closed the connection");
  throw std::runtime_error(errno == EAGAIN ? "it does not answer" : std::generic_category().message(errno));
}

Valkey::Transport plain_transport(int socket) {
  return {
      [=](std::span<char> space) { return bytes_moved([&] { return ::read(socket, space.data(), space.size()); }); },
      [=](std::string_view all) { return bytes_moved([&] { return ::write(socket, all.data(), all.size()); }); }};
}

// hiredis connects, and writes and reads the protocol. The bytes pass through here, since Debian's has no TLS. Calls
// block, and throw std::runtime_error.
class Connection {
 public:
  explicit Connection(const Valkey::Options& options) {
    const auto wait = std::max(options.timeout, least_socket_timeout).count();
    const timeval timeout{static_cast<time_t>(wait / 1000), static_cast<suseconds_t>(wait % 1000 * 1000)};
    context_.reset(redisConnectWithTimeout(options.host.c_str(), options.port, timeout));
    if (!context_) throw std::bad_alloc();
    require(context_->err == 0 && redisSetTimeout(context_.get(), timeout) == REDIS_OK);
    fcntl(context_->fd, F_SETFD, FD_CLOEXEC);
    transport_ = options.secure ? options.secure(context_->fd) : plain_transport(context_->fd);
    if (!options.user.empty()) {
      run({"AUTH", options.user, options.password});
    } else if (!options.password.empty()) {
      run({"AUTH", options.password});
    }
    if (options.database != 0) run({"SELECT", std::to_string(options.database)});
    run({"PING"});
  }

  void append(const Valkey::Command& command) {
    std::vector<const char*> words;
    std::vector<std::size_t> sizes;
    for (const std::string& word : command) {
      words.push_back(word.data());
      sizes.push_back(word.size());
    }
    char* bytes = nullptr;
    const auto size = redisFormatCommandArgv(&bytes, static_cast<int>(words.size()), words.data(), sizes.data());
    const std::unique_ptr<char, void (*)(char*)> formatted(bytes, redisFreeCommand);
    if (size < 0) throw std::bad_alloc();
    unsent_.append(bytes, static_cast<std::size_t>(size));
  }

  Answer read() {
    const std::string sent = std::exchange(unsent_, {});
    for (std::string_view rest = sent; !rest.empty();) rest.remove_prefix(transport_.write(rest));
    for (void* reply = nullptr;;) {
      require(redisGetReplyFromReader(context_.get(), &reply) == REDIS_OK);
      if (reply != nullptr) return {static_cast<redisReply*>(reply), freeReplyObject};
      if (redisReaderFeed(context_->reader, received_.data(), transport_.read(received_)) != REDIS_OK)
        throw std::bad_alloc();
    }
  }

  void run(const Valkey::Command& command) {
    append(command);
    const Answer answer = read();
    if (answer->type == REDIS_REPLY_ERROR) throw std::runtime_error(without_arguments(text_of(*answer)));
  }

 private:
  void require(bool success) const {
    if (!success) throw std::runtime_error(context_->errstr);
  }

  std::unique_ptr<redisContext, void (*)(redisContext*)> context_{nullptr, redisFree};
  Valkey::Transport transport_;
  std::string unsent_;
  std::array<char, 16384> received_{};
};

}  // namespace

class Valkey::State {
 public:
  explicit State(Options settings) : options(std::move(settings)), thread_([this] { work(); }) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() {
    {
      const std::scoped_lock lock(mutex_);
      closing_ = true;
    }
    wake_.notify_one();
    thread_.join();
  }

  void send(Command command, std::function<void(Reply)> done) {
    Job job{std::move(command), std::move(done)};
    std::size_t bytes = bytes_per_command;
    for (const std::string& word : job.command) bytes += word.size();
    std::unique_lock lock(mutex_);
    if (away_ || queued_bytes_ + bytes > max_queued_bytes) {
      lock.unlock();
      return finish(job, std::nullopt);
    }
    queued_bytes_ += bytes;
    queue_.push_back(std::move(job));
    lock.unlock();
    wake_.notify_one();
  }

  [[nodiscard]] bool responsive() const { return !away_ && Clock::now() < overdue_.load(); }

  const Options options;
  std::atomic<std::uint64_t> errors = 0;

 private:
  struct Job {
    Command command;
    std::function<void(Reply)> done;
  };

  void finish(Job& job, Reply reply) {
    if (!reply) ++errors;
    job.command.clear();
    if (job.done) job.done(std::move(reply));
  }

  void work() {
    for (bool last = false; !last;) {
      std::vector<Job> batch;
      {
        std::unique_lock lock(mutex_);
        const std::chrono::milliseconds pause = away_ ? reconnect_interval : connection_ ? ping_interval : 0ms;
        wake_.wait_for(lock, pause, [this] { return closing_ || !queue_.empty(); });
        batch.swap(queue_);
        queued_bytes_ = 0;
        last = closing_;
      }
      if (last && batch.empty()) return;
      overdue_ = Clock::now() + options.timeout;
      try {
        exchange(batch);
      } catch (const std::exception& error) {
        connection_.reset();
        if (!away_.exchange(true)) options.notify(error.what());
        for (Job& job : batch) {
          if (!job.command.empty()) finish(job, std::nullopt);
        }
      }
      overdue_ = Clock::time_point::max();
    }
  }

  void exchange(std::vector<Job>& batch) {
    if (!connection_) {
      connection_ = std::make_unique<Connection>(options);
      if (away_.exchange(false)) options.notify("");
    } else if (batch.empty()) {
      connection_->run({"PING"});
    }
    for (const Job& job : batch) connection_->append(job.command);
    for (Job& job : batch) {
      const Answer answer = connection_->read();
      if (answer->type == REDIS_REPLY_ERROR) note_refusal(text_of(*answer));
      finish(job, answer->type == REDIS_REPLY_ERROR ? Reply() : texts_of(*answer));
    }
  }

  void note_refusal(const std::string& text) {
    // After a failover, only a new connection finds the primary.
    if (text.starts_with("READONLY")) throw std::runtime_error(text);
    if (Clock::now() < quiet_until_) return;
    quiet_until_ = Clock::now() + 1min;
    options.notify("it refused a command: " + without_arguments(text));
  }

  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<Job> queue_;
  std::size_t queued_bytes_ = 0;
  bool closing_ = false;
  std::atomic<bool> away_ = false;
  std::atomic<Clock::time_point> overdue_ = Clock::time_point::max();
  std::unique_ptr<Connection> connection_;
  Clock::time_point quiet_until_;
  std::thread thread_;
};

Valkey::Valkey(Options options) : state_(std::make_unique<State>(std::move(options))) {}
Valkey::~Valkey() = default;

void Valkey::send(Command command, std::function<void(Reply)> done) {
  state_->send(std::move(command), std::move(done));
}

Valkey::Reply Valkey::call(Command command) {
  struct Answer {
    std::mutex mutex;
    Condition came;
    std::optional<Reply> reply;
  };
  const auto answer = std::make_shared<Answer>();
  send(std::move(command), [answer](Reply reply) {
    const std::scoped_lock lock(answer->mutex);
    answer->reply = std::move(reply);
    answer->came.notify_all();
  });
  std::unique_lock lock(answer->mutex);
  answer->came.wait(lock, [&] { return answer->reply.has_value(); }, timeout());
  return std::move(answer->reply).value_or(std::nullopt);
}

bool Valkey::responsive() const { return state_->responsive(); }
std::chrono::milliseconds Valkey::timeout() const { return state_->options.timeout; }
std::uint64_t Valkey::errors() const { return state_->errors; }

}  // namespace warmline::router
