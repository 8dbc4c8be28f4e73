#include "workers/snapshots/files.hpp"

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <utility>
#include <vector>

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/descriptor.hpp"
#include "base/private_dir.hpp"
#include "base/random_hex.hpp"

namespace warmline::workers {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view name_prefix = "warmline-";
constexpr std::string_view snapshot_suffix = ".kv";
constexpr std::string_view staging_suffix = ".tmp";
constexpr std::size_t deployment_digits = 8;
constexpr std::size_t key_digits = 32;
constexpr std::size_t read_bytes = std::size_t{256} << 10;  // stays in the CPU's cache between the read and the hash

bool is_hex(std::string_view text, std::size_t digits) {
  return text.size() == digits &&
         std::ranges::all_of(text, [](char c) { return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'f'); });
}

struct OwnName {
  std::string_view deployment;
  std::string_view key_hex;  // empty for a staging file
};

std::optional<OwnName> parse_name(std::string_view name) {
  if (!name.starts_with(name_prefix)) return std::nullopt;
  name.remove_prefix(name_prefix.size());
  const auto deployment = name.substr(0, deployment_digits);
  if (!is_hex(deployment, deployment_digits) || name.substr(deployment_digits, 1) != "-") return std::nullopt;
  name.remove_prefix(deployment_digits + 1);
  const auto digits = name.substr(0, key_digits);
  if (!is_hex(digits, key_digits)) return std::nullopt;
  name.remove_prefix(key_digits);
  if (name == staging_suffix) return OwnName{deployment, {}};
  if (name == snapshot_suffix) return OwnName{deployment, digits};
  return std::nullopt;
}

std::optional<struct stat> plain_file_status(const fs::path& file) {
  struct stat status{};
  if (::lstat(file.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return status;
}

// Others write to the folder too, so follow no link and wait on no pipe.
Descriptor open_whole(const fs::path& file, std::uint64_t expected_bytes) {
  Descriptor fd(::open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  struct stat status{};
  if (!fd || ::fstat(fd.get(), &status) != 0) throw_errno("cannot open " + file.string());
  if (!S_ISREG(status.st_mode)) throw std::runtime_error(file.string() + " is not a plain file");
  if (std::cmp_not_equal(status.st_size, expected_bytes) || expected_bytes == 0) {
    throw std::runtime_error(
        fmt::format("{} has {} bytes; expected {}", file.string(), status.st_size, expected_bytes));
  }
  return fd;
}

// Reads rather than maps: a mapped file that someone truncates raises SIGBUS.
SnapshotFiles::Published measure(const Descriptor& fd) {
#ifdef POSIX_FADV_SEQUENTIAL
  ::posix_fadvise(fd.get(), 0, 0, POSIX_FADV_SEQUENTIAL);
#endif
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(), XXH3_freeState);
  if (!state) throw std::bad_alloc();
  XXH3_64bits_reset(state.get());
  std::vector<char> buffer(read_bytes);
  for (std::uint64_t total = 0;;) {
    const auto got = ::read(fd.get(), buffer.data(), buffer.size());
    if (got == 0) return {total, XXH3_64bits_digest(state.get())};
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) throw_errno("cannot read a snapshot");
    XXH3_64bits_update(state.get(), buffer.data(), static_cast<std::size_t>(got));
    total += static_cast<std::uint64_t>(got);
  }
}

// An engine that runs as another user must still be able to read what it wrote.
void make_private_if_ours(const Descriptor& fd) {
  struct stat status{};
  if (::fstat(fd.get(), &status) == 0 && status.st_uid == ::geteuid()) ::fchmod(fd.get(), S_IRUSR | S_IWUSR);
}

}  // namespace

SnapshotFiles::SnapshotFiles(fs::path dir, std::string deployment)
    : dir_(std::move(dir)), deployment_(std::move(deployment)) {
  if (!is_hex(deployment_, deployment_digits)) throw std::runtime_error("a deployment id is 8 lowercase hex digits");
  create_private_dir(dir_);
}

std::string SnapshotFiles::staging_name() const {
  return fmt::format("{}{}-{}{}", name_prefix, deployment_, random_hex(key_digits / 2), staging_suffix);
}

std::string SnapshotFiles::file_name(std::string_view key_hex) const {
  if (!is_hex(key_hex, key_digits)) throw std::runtime_error("a snapshot key is 32 lowercase hex digits");
  return fmt::format("{}{}-{}{}", name_prefix, deployment_, key_hex, snapshot_suffix);
}

// No fsync: it would stall on gigabytes, and verify() catches a file that a power cut has torn.
SnapshotFiles::Published SnapshotFiles::publish(const std::string& staging, std::string_view key_hex,
                                                std::uint64_t expected_bytes) const {
  try {
    if (!parse_name(staging)) throw std::runtime_error(staging + " is not a staging name");
    const auto fd = open_whole(dir_ / staging, expected_bytes);
    make_private_if_ours(fd);
    const auto published = measure(fd);
    if (published.bytes != expected_bytes) throw std::runtime_error(staging + " changed while it was read");
    fs::rename(dir_ / staging, dir_ / file_name(key_hex));
    return published;
  } catch (...) {
    remove(staging);
    throw;
  }
}

SnapshotFiles::State SnapshotFiles::verify(std::string_view key_hex, Published expected) const {
  try {
    const auto fd = open_whole(dir_ / file_name(key_hex), expected.bytes);
    if (measure(fd) != expected) return State::damaged;
    ::futimens(fd.get(), nullptr);
    return State::good;
  } catch (const std::system_error& error) {
    return error.code() == std::errc::no_such_file_or_directory ? State::missing : State::unreadable;
  } catch (const std::runtime_error&) {
    return State::damaged;
  }
}

std::string SnapshotFiles::read(std::string_view key_hex, std::uint64_t offset, std::size_t size) const {
  const Descriptor fd(::open((dir_ / file_name(key_hex)).c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  std::string bytes(size, '\0');
  const auto got = fd ? ::pread(fd.get(), bytes.data(), size, static_cast<off_t>(offset)) : -1;
  if (got < 0) throw_errno("cannot read a snapshot");
  bytes.resize(static_cast<std::size_t>(got));
  return bytes;
}

void SnapshotFiles::write(const std::string& staging, std::uint64_t offset, std::string_view bytes) const {
  const Descriptor fd(
      ::open((dir_ / staging).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, S_IRUSR | S_IWUSR));
  if (!fd ||
      std::cmp_not_equal(::pwrite(fd.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)), bytes.size()))
    throw_errno("cannot write a snapshot");
}

bool SnapshotFiles::exists(const std::string& name) const { return plain_file_status(dir_ / name).has_value(); }

std::optional<std::uint64_t> SnapshotFiles::size_of(std::string_view key_hex) const {
  const auto status = plain_file_status(dir_ / file_name(key_hex));
  if (!status) return std::nullopt;
  return static_cast<std::uint64_t>(status->st_size);
}

void SnapshotFiles::remove(const std::string& name) const noexcept {
  if (parse_name(name)) ::unlink((dir_ / name).c_str());
}

std::uint64_t SnapshotFiles::free_bytes() const {
  std::error_code error;
  const auto space = fs::space(dir_, error);
  return error ? 0 : space.available;
}

std::size_t SnapshotFiles::sweep(const std::function<bool(std::string_view)>& is_indexed,
                                 std::chrono::seconds foreign_ttl) const {
  const auto cutoff = std::chrono::system_clock::to_time_t(std::chrono::system_clock::now()) - foreign_ttl.count();
  std::size_t removed = 0;
  std::error_code error;
  for (fs::directory_iterator it(dir_, error); !error && it != fs::directory_iterator(); it.increment(error)) {
    const auto name = it->path().filename().string();
    const auto own = parse_name(name);
    const auto status = plain_file_status(it->path());
    if (!own || !status) continue;
    const bool is_stray =
        own->deployment == deployment_ ? own->key_hex.empty() || !is_indexed(own->key_hex) : status->st_mtime < cutoff;
    if (is_stray && ::unlink(it->path().c_str()) == 0) ++removed;
  }
  return removed;
}

}  // namespace warmline::workers
