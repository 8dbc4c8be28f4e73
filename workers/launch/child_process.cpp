#include "workers/launch/child_process.hpp"

#include <array>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <mutex>

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>

#ifdef __APPLE__
#include <crt_externs.h>
#endif

#include "config/secrets.hpp"

namespace warmline::workers {
namespace {

// The guard's read returns once our end of its pipe closes, which the kernel sees to however we die.
// PR_SET_PDEATHSIG would not do: it is Linux only, follows the thread that forked, and misses grandchildren.
constexpr const char* guard_script = "trap '' HUP INT TERM; read -r line; kill -s KILL 0";

struct Pipe {
  Descriptor reader;
  Descriptor writer;
};

Pipe open_pipe() {
  std::array<int, 2> ends{};
  if (::pipe(ends.data()) != 0) throw_errno("cannot open a pipe");
  for (const int end : ends) ::fcntl(end, F_SETFD, FD_CLOEXEC);
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

// Not every library opens its sockets with close-on-exec. Returns the spawn flag that this takes, if any.
int close_other_descriptors([[maybe_unused]] posix_spawn_file_actions_t& actions) {
#ifdef __APPLE__
  return POSIX_SPAWN_CLOEXEC_DEFAULT;
#elif defined(__GLIBC__) && (__GLIBC__ > 2 || __GLIBC_MINOR__ >= 34)
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  return 0;
#else
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/dev/fd", ignored)) {
    const int fd = std::atoi(entry.path().filename().c_str());
    if (fd > STDERR_FILENO) posix_spawn_file_actions_addclose(&actions, fd);
  }
  return 0;
#endif
}

// Group 0 starts a new one. An empty descriptor stands for /dev/null.
pid_t spawn(Command command, pid_t group, const Descriptor& input, const Descriptor& output) {
  const auto argv = c_strings(command.argv);
  const auto environment = c_strings(command.environment);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const int target : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (const Descriptor& source = target == STDIN_FILENO ? input : output) {
      posix_spawn_file_actions_adddup2(&actions, source.get(), target);
    } else {
      posix_spawn_file_actions_addopen(&actions, target, "/dev/null", O_RDWR, 0);
    }
  }
  const int flags =
      POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | close_other_descriptors(actions);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, static_cast<short>(flags));
  posix_spawnattr_setpgroup(&attributes, group);
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) {
    if (command.blocks_stop_signals) sigaddset(&signals, number);
  }
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);

  pid_t pid = -1;
  const int error = ::posix_spawn(&pid, argv[0], &actions, &attributes, argv.data(), environment.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot run " + command.argv[0]);
  return pid;
}

void reap(pid_t pid) {
  while (::waitpid(pid, nullptr, 0) < 0 && errno == EINTR) {
  }
}

// Like the environment, they belong to the whole process.
struct Withheld {
  std::mutex mutex;
  std::set<std::string> secrets;
};

Withheld& withheld() {
  static Withheld all;
  return all;
}

}  // namespace

std::vector<char*> c_strings(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (auto& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

void withhold_secrets(const std::set<std::string>& secrets) {
  const std::scoped_lock lock(withheld().mutex);
  withheld().secrets.insert(secrets.begin(), secrets.end());
}

std::vector<std::string> current_environment() {
#ifdef __APPLE__
  char** entry = *_NSGetEnviron();
#else
  char** entry = environ;
#endif
  std::vector<std::string> entries;
  const std::scoped_lock lock(withheld().mutex);
  for (; entry != nullptr && *entry != nullptr; ++entry) {
    if (!config::reveals_secret(*entry, withheld().secrets)) entries.emplace_back(*entry);
  }
  return entries;
}

std::vector<std::string> with_variables(std::vector<std::string> environment, const std::vector<std::string>& more) {
  for (const std::string& entry : more) {
    const std::string start = entry.substr(0, entry.find('=') + 1);
    std::erase_if(environment, [&](const std::string& other) { return other.starts_with(start); });
    environment.push_back(entry);
  }
  return environment;
}

// The guard starts first, so that the program is never without one.
ChildProcess::ChildProcess(const Command& command) {
  auto lifeline = open_pipe();
  auto output = open_pipe();
  guard_ = spawn({{"/bin/sh", "-c", guard_script, "warmline-guard"}, {}}, 0, lifeline.reader, {});
  try {
    pid_ = spawn(command, guard_, {}, output.writer);
  } catch (...) {
    kill_group();
    throw;
  }
  lifeline_ = std::move(lifeline.writer);
  output_ = std::move(output.reader);
}

ChildProcess::~ChildProcess() {
  kill_group();
  if (ending_) return;
  ::kill(pid_, SIGKILL);  // in case it has left the group
  reap(pid_);
}

// The guard is reaped last, so the group's id cannot have passed to a stranger.
void ChildProcess::kill_group() const {
  ::kill(-guard_, SIGKILL);
  reap(guard_);
}

void ChildProcess::terminate() const { ::kill(-guard_, SIGTERM); }

std::string ChildProcess::read(std::chrono::milliseconds wait) {
  pollfd readable{output_.get(), POLLIN, 0};
  if (::poll(&readable, 1, static_cast<int>(wait.count())) <= 0) return {};
  std::array<char, 16384> buffer{};
  const auto got = ::read(output_.get(), buffer.data(), buffer.size());
  if (got == 0) output_ = {};  // poll skips a closed descriptor, and then only waits
  return got > 0 ? std::string(buffer.data(), static_cast<std::size_t>(got)) : std::string();
}

const std::optional<std::string>& ChildProcess::ending() {
  if (ending_) return ending_;
  int status = 0;
  const pid_t reaped = ::waitpid(pid_, &status, WNOHANG);
  if (reaped < 0 && errno == ECHILD) {
    ending_ = "ended";  // with SIGCHLD ignored, the kernel keeps no status
  } else if (reaped == pid_) {
    if (WIFEXITED(status)) exit_status_ = WEXITSTATUS(status);
    ending_ = WIFEXITED(status) ? fmt::format("exited with status {}", WEXITSTATUS(status))
                                : fmt::format("was killed by signal {}", WTERMSIG(status));
  }
  return ending_;
}

}  // namespace warmline::workers
