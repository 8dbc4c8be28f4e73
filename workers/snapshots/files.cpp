#include "workers/snapshots/files.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <re2/re2.h>
#include <sys/stat.h>

#include "base/random_hex.hpp"

namespace warmline::workers {
namespace {

namespace fs = std::filesystem;

constexpr std::array<std::string_view, 3> endings{"pack", "tmp", "kv"};

}  // namespace

fs::path SnapshotFiles::path(Kind kind, Key id) const {
  return dir_ / fmt::format("warmline-{}-{}.{}", deployment_, id.hex(), endings.at(static_cast<std::size_t>(kind)));
}

std::uint64_t SnapshotFiles::free_bytes() const {
  std::error_code error;
  const auto space = fs::space(dir_, error);
  return error ? 0 : space.available;
}

std::size_t SnapshotFiles::sweep(const std::function<bool(Kind, Key)>& is_wanted,
                                 std::chrono::seconds foreign_ttl) const {
  static const RE2 own_name(R"(warmline-([0-9a-f]{8})-([0-9a-f]{32})\.(pack|tmp|kv))");
  const auto cutoff = std::chrono::system_clock::to_time_t(std::chrono::system_clock::now()) - foreign_ttl.count();
  std::size_t removed = 0;
  std::error_code error;
  for (fs::directory_iterator it(dir_, error); !error && it != fs::directory_iterator(); it.increment(error)) {
    std::string deployment;
    std::string id;
    std::string ending;
    struct stat status{};
    if (!RE2::FullMatch(it->path().filename().native(), own_name, &deployment, &id, &ending)) continue;
    const auto kind = static_cast<Kind>(std::ranges::find(endings, ending) - endings.begin());
    if (::lstat(it->path().c_str(), &status) != 0 || (!S_ISREG(status.st_mode) && kind != Kind::staged)) continue;
    const bool is_stray =
        deployment == deployment_ ? !is_wanted(kind, Key::from_hex(id).value_or(Key{})) : status.st_mtime < cutoff;
    if (is_stray && ::unlink(it->path().c_str()) == 0) ++removed;
  }
  return removed;
}

Key random_key() { return Key::from_hex(random_hex(sizeof(Key))).value(); }

Descriptor open_plain(const fs::path& file, int flags) {
  Descriptor fd(::open(file.c_str(), flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, S_IRUSR | S_IWUSR));
  if (!fd) throw_errno("cannot open " + file.string());
  return fd;
}

std::optional<std::uint64_t> plain_size(const fs::path& file) {
  struct stat status{};
  if (::lstat(file.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return static_cast<std::uint64_t>(status.st_size);
}

}  // namespace warmline::workers
