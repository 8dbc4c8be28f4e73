#include "workers/install/engine_cache.hpp"

#include <algorithm>
#include <cstdio>

#include <fmt/format.h>
#include <sys/file.h>

#include "base/files.hpp"
#include "base/random_hex.hpp"

namespace warmline::workers::install {
namespace {

namespace fs = std::filesystem;

constexpr const char* record_name = "warmline-engine.json";
constexpr const char* problem_name = ".gpu-problem";
constexpr const char* unfinished_suffix = ".part";

std::optional<StoredBuild> stored_in(const fs::path& folder) {
  auto build = parse_record(read_file(folder / record_name));
  std::error_code ignored;
  if (!build && fs::exists(folder / ".complete", ignored)) build = parse_folder_name(folder.filename().string());
  if (!build) return std::nullopt;
  return StoredBuild{folder, *build};
}

fs::file_time_type last_used(const StoredBuild& stored) {
  std::error_code ignored;
  return fs::last_write_time(stored.folder / record_name, ignored);
}

}  // namespace

void say(std::string_view line) { fmt::print(stderr, "==> {}\n", line); }

std::optional<StoredBuild> EngineCache::in_use() const {
  std::error_code error;
  const fs::path target = fs::read_symlink(root_ / "engine", error);
  return error ? std::nullopt : stored_in(root_ / target);
}

std::vector<StoredBuild> EngineCache::builds() const {
  std::vector<StoredBuild> found;
  for (const auto& entry : fs::directory_iterator(root_ / "engines")) {
    if (auto stored = stored_in(entry.path())) found.push_back(std::move(*stored));
  }
  std::ranges::sort(found, std::greater{}, last_used);
  return found;
}

std::string EngineCache::gpu_problem() const { return read_file(root_ / "engines" / problem_name); }

CacheWriter::CacheWriter(const EngineCache& cache) : engines_(cache.root() / "engines") {
  fs::create_directories(engines_);
  lock_ = Descriptor(::open((engines_ / ".lock").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  if (!lock_) throw_errno("cannot write to " + engines_.string());
  if (::flock(lock_.get(), LOCK_EX | LOCK_NB) != 0) {
    say("Waiting for another install to end");
    if (::flock(lock_.get(), LOCK_EX) != 0) throw_errno("cannot lock " + engines_.string());
  }
  discard_unfinished();
  fs::remove_all(work());
  fs::create_directory(work());
}

CacheWriter::~CacheWriter() {
  try {
    discard_unfinished();
    fs::remove_all(work());
  } catch (const std::system_error& error) {
    say(error.what());
  }
}

fs::path CacheWriter::new_folder(const Build& build) const {
  const std::string_view label = build.origin == Origin::makers ? build.tag : name_of(build.origin);
  fs::path folder = engines_ / fmt::format("{}-{}-{}", label, name_of(build.backend), random_hex(4));
  replace_file(folder.string() + unfinished_suffix, "");
  return folder;
}

void CacheWriter::keep(const StoredBuild& stored) const {
  replace_file(stored.folder / record_name, write_record(stored.build));
  fs::remove(engines_ / (stored.folder.filename().string() + unfinished_suffix));
}

void CacheWriter::use(const StoredBuild& stored) const {
  keep(stored);
  const fs::path link = root() / "engine";
  if (fs::is_directory(fs::symlink_status(link))) {
    const fs::path aside = engines_ / ("own-" + random_hex(4));
    fs::rename(link, aside);
    say(fmt::format("Moved the folder {} to {}", link.string(), aside.string()));
  }
  // Beside the link, since engines/ may be on another disk.
  const fs::path draft = link.string() + ".new";
  fs::remove(draft);
  fs::create_directory_symlink("engines" / stored.folder.filename(), draft);
  fs::rename(draft, link);
}

void CacheWriter::note_gpu_problem(const std::string& problem) const { replace_file(engines_ / problem_name, problem); }

void CacheWriter::discard_unfinished() const {
  const std::vector<fs::path> entries(fs::directory_iterator(engines_), fs::directory_iterator{});
  for (const fs::path& marker : entries) {
    if (marker.extension() != unfinished_suffix) continue;
    fs::remove_all(engines_ / marker.stem());
    fs::remove(marker);
  }
}

}  // namespace warmline::workers::install
