#include "tools/bench/run.hpp"

#include <algorithm>
#include <condition_variable>
#include <future>
#include <map>
#include <mutex>

#include "base/clock.hpp"
#include "tools/format.hpp"

namespace warmline::bench {
namespace {

using Clock = std::chrono::steady_clock;

double reasoning_share(const Reply& reply) {
  std::size_t bytes = reply.reasoning.size() + reply.content.size();
  for (const ReplyCall& call : reply.calls) bytes += call.name.size() + call.arguments.size();
  return static_cast<double>(reply.reasoning.size()) / static_cast<double>(std::max<std::size_t>(bytes, 1));
}

class Player {
 public:
  Player(const Workload& workload, const Target& target, const Conduct& conduct)
      : workload_(workload), target_(target), conduct_(conduct) {
    for (std::size_t number = 0; number < workload.conversations; ++number) talks_.emplace_back(workload, number);
    run_.conversations.resize(workload.conversations);
  }

  Run play() {
    if (conduct_.midway) {
      play_until(workload_.turns / 2);
      const Stopwatch watch;
      conduct_.midway();
      run_.midway_s = watch.seconds();
    }
    play_until(workload_.turns);
    // It goes last, so that it warms nothing that is measured.
    Reply unused;
    run_.shared = Client(target_).ask(shared_request(workload_), workload_.run_id, unused).usage;
    return std::move(run_);
  }

 private:
  void play_until(std::size_t turn) {
    const Stopwatch watch;
    last_turn_ = turn;
    for (std::size_t number = 0; number < talks_.size(); ++number) schedule(number);
    std::vector<std::future<void>> lanes;
    while (lanes.size() < std::min(conduct_.concurrency, talks_.size()))
      lanes.push_back(std::async(std::launch::async, [this] { serve_lane(); }));
    for (std::future<void>& lane : lanes) lane.get();
    run_.total_s += watch.seconds();
    if (!answered_) throw std::runtime_error(cli::printable(first_error_));
  }

  void schedule(std::size_t number) {
    const std::vector<Sample>& samples = run_.conversations[number];
    if (samples.size() >= last_turn_ || (!samples.empty() && !samples.back().error.empty())) return;
    const std::chrono::duration<double> pause(talks_[number].think_s());
    due_.emplace(Clock::now() + std::chrono::duration_cast<Clock::duration>(pause), number);
  }

  // A lane that finds nothing due can end: each conversation that is left has a lane of its own.
  void serve_lane() {
    Client client(target_);
    std::unique_lock lock(mutex_);
    while (!due_.empty()) {
      const auto [time, number] = *due_.begin();
      if (time > Clock::now()) {
        changed_.wait_until(lock, time);
        continue;
      }
      due_.erase(due_.begin());
      lock.unlock();
      Sample sample = take_turn(client, talks_[number]);
      lock.lock();
      record(number, std::move(sample));
      changed_.notify_all();
    }
  }

  static Sample take_turn(Client& client, SimulatedAgent& talk) {
    Reply reply;
    Sample sample = client.ask(talk.request(), talk.name(), reply);
    if (!sample.error.empty()) return sample;
    if (talk.drift().drops_reasoning) sample.dropped = reasoning_share(reply);
    talk.hear(reply);
    return sample;
  }

  void record(std::size_t number, Sample sample) {
    const bool failed = !sample.error.empty();
    answered_ = answered_ || !failed;
    if (first_error_.empty()) first_error_ = sample.error;
    over_ += failed ? workload_.turns - run_.conversations[number].size() : 1;
    run_.conversations[number].push_back(std::move(sample));
    schedule(number);
    conduct_.progressed(over_);
  }

  const Workload& workload_;
  const Target& target_;
  const Conduct& conduct_;
  std::vector<SimulatedAgent> talks_;
  std::size_t last_turn_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::multimap<Clock::time_point, std::size_t> due_;
  Run run_;
  std::size_t over_ = 0;
  bool answered_ = false;
  std::string first_error_;
};

}  // namespace

Run play(const Workload& workload, const Target& target, const Conduct& conduct) {
  return Player(workload, target, conduct).play();
}

}  // namespace warmline::bench
