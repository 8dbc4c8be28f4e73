#include "workers/snapshots/staging.hpp"

#include <re2/re2.h>
#include <sys/stat.h>

#include "base/files.hpp"

namespace warmline::workers {
namespace {

namespace fs = std::filesystem;

// A file of another deployment that is so old was left by a crash.
constexpr std::chrono::hours foreign_staging_ttl{1};

// Anyone can make a folder in /dev/shm, under any name.
bool is_private(const fs::path& dir) {
  struct stat status{};
  return ::lstat(dir.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == ::geteuid() &&
         (status.st_mode & (S_IRWXG | S_IRWXO)) == 0;
}

std::uint64_t available_memory() {
  std::uint64_t kib = 0;
  RE2::PartialMatch(read_file("/proc/meminfo"), R"(MemAvailable: *(\d+) kB)", &kib);
  return kib << 10U;
}

}  // namespace

StagedFile::StagedFile(Staging& staging, Place place, std::uint64_t bytes)
    : staging_(staging),
      place_(place),
      link_(staging.disk_.path(SnapshotFiles::Kind::staged, random_key())),
      path_(place == Place::memory ? staging.memory_.dir() / link_.filename() : link_),
      bytes_(0) {
  set_size(bytes);
}

StagedFile::~StagedFile() {
  remove();
  set_size(0);
}

void StagedFile::set_size(std::uint64_t bytes) {
  staging_.bytes_.at(static_cast<std::size_t>(place_)) += bytes - bytes_.exchange(bytes);
}

void StagedFile::remove() const noexcept {
  ::unlink(link_.c_str());
  ::unlink(path_.c_str());
}

Staging::Staging(const SnapshotFiles& disk, SnapshotFiles memory, std::uint64_t max_memory, Pool& pool)
    : disk_(disk), memory_(std::move(memory)), max_memory_(max_memory), pool_(pool) {
  if (is_private(memory_.dir())) memory_.sweep([](SnapshotFiles::Kind, Key) { return false; }, foreign_staging_ttl);
}

fs::path Staging::memory_dir() { return "/dev/shm/warmline-" + std::to_string(::geteuid()); }

std::uint64_t Staging::max_memory() const {
  ::mkdir(memory_.dir().c_str(), S_IRWXU);
  std::error_code error;
  const fs::space_info space = fs::space(memory_.dir(), error);
  return error || !is_private(memory_.dir()) ? 0 : std::min<std::uint64_t>(max_memory_, space.capacity);
}

SharedFile Staging::share(std::unique_ptr<StagedFile> file) {
  return {file.release(),
          [&pool = pool_](StagedFile* last) { pool.post([last] { std::default_delete<StagedFile>()(last); }); }};
}

SharedFile Staging::in_memory(std::uint64_t bytes, std::uint64_t spare) {
  const std::uint64_t most = max_memory();
  if (bytes > std::min(memory_.free_bytes(), available_memory() / 2)) return nullptr;
  std::unique_lock lock(mutex_);
  if (bytes_in(Place::memory) + bytes + spare > most) return nullptr;
  auto file = std::make_unique<StagedFile>(*this, Place::memory, bytes);
  lock.unlock();
  std::error_code takes_no_links;
  fs::create_symlink(file->path(), disk_.dir() / file->name(), takes_no_links);
  return takes_no_links ? nullptr : share(std::move(file));
}

SharedFile Staging::on_disk(std::uint64_t bytes) {
  return share(std::make_unique<StagedFile>(*this, Place::disk, bytes));
}

}  // namespace warmline::workers
