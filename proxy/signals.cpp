#include "proxy/signals.hpp"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <optional>
#include <thread>
#include <vector>

#include <unistd.h>

namespace warmline::proxy {
namespace {

std::atomic<bool> stop_asked = false;
std::atomic<bool> hung_up = false;

// The standard streams that were a terminal at the start. There are none under nohup, or once that has gone.
std::vector<int> terminal_streams;
std::optional<std::chrono::steady_clock::time_point> last_hangup;

void note(int number) { (number == SIGHUP ? hung_up : stop_asked) = true; }

// Some terminals send the signal before they close.
bool has_lost_terminal() {
  constexpr std::chrono::seconds closing_time{5};
  if (!last_hangup || std::chrono::steady_clock::now() - *last_hangup > closing_time) return false;
  if (std::ranges::all_of(terminal_streams, ::isatty)) return false;
  terminal_streams.clear();
  return true;
}

}  // namespace

void catch_signals() {
  const bool is_under_nohup = std::signal(SIGHUP, SIG_IGN) == SIG_IGN;
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (!is_under_nohup && ::isatty(stream) != 0) terminal_streams.push_back(stream);
  }
  struct sigaction action{};
  action.sa_handler = note;
  action.sa_flags = SA_RESTART;
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) sigaction(number, &action, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);  // a write past a file size limit then fails as on a full disk
}

Signal wait_for_signal(std::chrono::milliseconds limit) {
  std::this_thread::sleep_for(limit);
  if (stop_asked.exchange(false)) return Signal::stop;
  const bool is_hung_up = hung_up.exchange(false);
  if (is_hung_up) last_hangup = std::chrono::steady_clock::now();
  if (has_lost_terminal()) return Signal::stop;
  return is_hung_up ? Signal::reload : Signal::none;
}

void end_on_interrupt() { std::signal(SIGINT, SIG_DFL); }

}  // namespace warmline::proxy
