#include "tools/launch/server_lease.hpp"

#include <csignal>
#include <cstdio>
#include <thread>

#include <fmt/format.h>

#include "base/private_dir.hpp"
#include "workers/launch/launch_spec.hpp"

namespace warmline::cli {
namespace {

constexpr auto lease_poll_interval = std::chrono::milliseconds(50);

// Each is one byte of the file. These locks belong to a process, and its children do not inherit them.
enum class LeaseLock : std::uint8_t {
  use,     // shared by the launches; the server takes it for itself when it stops
  start,   // held by the launch that looks for the server, and starts it
  server,  // held by the server for its life
};

struct flock lock_request(LeaseLock lock, short type) {
  struct flock request{};
  request.l_type = type;
  request.l_whence = SEEK_SET;
  request.l_start = static_cast<off_t>(lock);
  request.l_len = 1;
  return request;
}

// Returns whether it has the lock. It always has with F_SETLKW, which waits.
bool set_lock(int file, LeaseLock lock, short type, int how = F_SETLKW) {
  struct flock request = lock_request(lock, type);
  while (::fcntl(file, how, &request) != 0) {
    if (errno == EAGAIN || errno == EACCES) return false;
    if (errno != EINTR) throw_errno("cannot lock the file that launches share");
  }
  return true;
}

// How another process holds the lock: F_RDLCK, F_WRLCK or F_UNLCK.
short holder_of(int file, LeaseLock lock) {
  struct flock request = lock_request(lock, F_WRLCK);
  if (::fcntl(file, F_GETLK, &request) != 0) throw_errno("cannot read the locks of the file that launches share");
  return request.l_type;
}

int open_locks(const std::filesystem::path& file) {
  const int opened = ::open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (opened < 0) throw_errno("cannot open " + file.string());
  return opened;
}

void wait_for_lock(int file, LeaseLock lock, short type, const char* reason) {
  if (set_lock(file, lock, type, F_SETLK)) return;
  std::fprintf(stderr, "%s\n", reason);
  set_lock(file, lock, type);
}

}  // namespace

ServerLease::ServerLease(std::uint16_t admin_port)
    : file_(std::filesystem::absolute(workers::cache_dir()) / "launch" / fmt::format("{}.lock", admin_port)) {
  create_private_dir(file_.parent_path());
  locks_ = Descriptor(open_locks(file_));
  wait_for_lock(locks_.get(), LeaseLock::use, F_RDLCK, "Waiting for the previous server to stop.");
  wait_for_lock(locks_.get(), LeaseLock::start, F_WRLCK, "Waiting for another launch to start the server.");
}

bool ServerLease::has_server() const { return holder_of(locks_.get(), LeaseLock::server) != F_UNLCK; }

void ServerLease::end_start() const { set_lock(locks_.get(), LeaseLock::start, F_UNLCK); }

void ServerLease::give_up() const {
  end_start();
  set_lock(locks_.get(), LeaseLock::use, F_UNLCK);
  const auto is_stopping = [&] { return has_server() && holder_of(locks_.get(), LeaseLock::use) != F_RDLCK; };
  if (is_stopping()) std::fputs("Saving the conversations, and stopping warmline.\n", stderr);
  while (is_stopping()) std::this_thread::sleep_for(lease_poll_interval);
}

// The file stays open, and so locked, until the process has ended.
void stop_when_unused(const std::filesystem::path& file) {
  const int locks = open_locks(file);
  if (!set_lock(locks, LeaseLock::server, F_WRLCK, F_SETLK))
    throw_errno("another launched server holds " + file.string());
  std::thread([locks] {
    struct flock request = lock_request(LeaseLock::use, F_WRLCK);
    while (::fcntl(locks, F_SETLKW, &request) != 0) std::this_thread::sleep_for(lease_poll_interval);
    ::kill(::getpid(), SIGTERM);
  }).detach();
}

}  // namespace warmline::cli
