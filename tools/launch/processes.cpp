#include "tools/launch/processes.hpp"

#include <array>
#include <atomic>
#include <csignal>

#include <fcntl.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/descriptor.hpp"
#include "base/scope_exit.hpp"

namespace warmline::cli {
namespace {

constexpr std::array handled_signals{SIGINT, SIGQUIT, SIGTSTP, SIGTERM, SIGHUP};
constexpr int killed_status = 128;  // plus the signal's number

std::atomic<pid_t> foreground_pid = 0;
std::atomic<int> early_signal = 0;  // came before the pid was known

// The terminal sends the signals of its keys to the whole group, so the child has had those already.
void pass_signal_on(int number) {
  if (number != SIGTERM && number != SIGHUP) return;
  const int saved = errno;
  early_signal = number;
  if (const pid_t pid = foreground_pid; pid > 0 && early_signal.exchange(0) != 0) ::kill(pid, number);
  errno = saved;
}

pid_t spawn_with(workers::Command& command, const posix_spawn_file_actions_t* actions, int flags) {
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, static_cast<short>(flags | POSIX_SPAWN_SETSIGDEF));
  sigset_t defaults;
  sigemptyset(&defaults);
  sigaddset(&defaults, SIGPIPE);
  posix_spawnattr_setsigdefault(&attributes, &defaults);
  pid_t pid = -1;
  const int error =
      ::posix_spawn(&pid, command.argv.front().c_str(), actions, &attributes, workers::c_strings(command.argv).data(),
                    workers::c_strings(command.environment).data());
  posix_spawnattr_destroy(&attributes);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot run " + command.argv.front());
  return pid;
}

// The shell watches only this process, so it stops when the child does, and continues the child when it is continued.
int follow_child(pid_t pid) {
  for (int status = 0;;) {
    if (::waitpid(pid, &status, WUNTRACED) < 0) {
      if (errno != EINTR) throw_errno("cannot wait for the agent");
    } else if (WIFSTOPPED(status)) {
      ::kill(::getpid(), SIGSTOP);
      ::kill(pid, SIGCONT);
    } else {
      return WIFEXITED(status) ? WEXITSTATUS(status) : killed_status + WTERMSIG(status);
    }
  }
}

}  // namespace

pid_t start_in_background(workers::Command command, const std::filesystem::path& log) {
  const Descriptor output(::open(log.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!output) throw_errno("cannot write " + log.string());
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  const ScopeExit destroy([&] { posix_spawn_file_actions_destroy(&actions); });
  for (const int target : {STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_adddup2(&actions, output.get(), target);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  return spawn_with(command, &actions, POSIX_SPAWN_SETSID);
}

int run_in_foreground(workers::Command command) {
  std::array<void (*)(int), handled_signals.size()> before{};
  for (std::size_t i = 0; i < before.size(); ++i) {
    before.at(i) = std::signal(handled_signals.at(i), pass_signal_on);
    if (before.at(i) == SIG_IGN) std::signal(handled_signals.at(i), SIG_IGN);  // as under nohup
  }
  const ScopeExit restore([&] {
    foreground_pid = 0;
    for (std::size_t i = 0; i < before.size(); ++i) std::signal(handled_signals.at(i), before.at(i));
  });
  const pid_t pid = spawn_with(command, nullptr, 0);
  foreground_pid = pid;
  if (const int number = early_signal.exchange(0)) ::kill(pid, number);
  return follow_child(pid);
}

}  // namespace warmline::cli
