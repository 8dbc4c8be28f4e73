// A library for LD_PRELOAD that makes the disk under DISK_FAULTS_DIR fail, while the file DISK_FAULTS_FLAG exists.
//   With DISK_FAULTS_KILL=N, the process is killed before its Nth step. Writes to one file in a row are one step.
//   Otherwise writes stall until the flag is gone.
#include <array>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string>
#include <thread>

#include <dlfcn.h>
#include <sys/uio.h>
#include <unistd.h>

namespace {

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool is_armed() { return ::access(setting("DISK_FAULTS_FLAG").c_str(), F_OK) == 0; }

void before(const std::string& call, const std::string& path) {
  if (!path.starts_with(setting("DISK_FAULTS_DIR")) || !is_armed()) return;
  const std::string kill_at = setting("DISK_FAULTS_KILL");
  while (kill_at.empty() && call != "unlink" && is_armed()) std::this_thread::sleep_for(std::chrono::milliseconds(5));
  static std::mutex mutex;
  static std::string last;
  static int steps = 0;
  const std::scoped_lock lock(mutex);
  if (call + path == last && call != "write") return;
  last = call + path;
  if (std::to_string(++steps) == kill_at) static_cast<void>(std::raise(SIGKILL));
}

void before(const std::string& call, int fd) {
  if (!is_armed()) return;
  std::array<char, 4096> path{};
  const std::string link = "/proc/self/fd/" + std::to_string(fd);
  if (::readlink(link.c_str(), path.data(), path.size() - 1) > 0) before(call, path.data());
}

template <typename Function>
Function* next(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));  // NOLINT(*-reinterpret-cast)
}

}  // namespace

// NOLINTBEGIN(*-inconsistent-declaration-parameter-name): the C library's names are reserved
extern "C" {

ssize_t write(int fd, const void* bytes, size_t size) {
  before("write", fd);
  return next<ssize_t(int, const void*, size_t)>("write")(fd, bytes, size);
}

ssize_t pwrite(int fd, const void* bytes, size_t size, off_t at) {
  before("pwrite", fd);
  return next<ssize_t(int, const void*, size_t, off_t)>("pwrite")(fd, bytes, size, at);
}

size_t fwrite(const void* bytes, size_t size, size_t count, FILE* file) {
  before("fwrite", ::fileno(file));
  return next<size_t(const void*, size_t, size_t, FILE*)>("fwrite")(bytes, size, count, file);
}

int fsync(int fd) {
  before("fsync", fd);
  return next<int(int)>("fsync")(fd);
}

int fdatasync(int fd) {
  before("fdatasync", fd);
  return next<int(int)>("fdatasync")(fd);
}

int unlink(const char* path) noexcept {
  if (::access(path, F_OK) == 0) before("unlink", path);
  return next<int(const char*)>("unlink")(path);
}
}
// NOLINTEND(*-inconsistent-declaration-parameter-name)
