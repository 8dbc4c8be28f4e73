#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.hpp"
#include "workers/install/build.hpp"

// Keeps the installed engines on disk, laid out like this:
//   CACHE/engine              a link to the build in use
//   CACHE/engines/NAME/       a build, with bin/llama-server and its record; its programs never change
//   CACHE/engines/NAME.part   says that NAME is not complete yet
//   CACHE/engines/.work/      downloads and compilation
namespace warmline::workers::install {

// Tells the user of an install a line of progress, on stderr.
void say(std::string_view line);

struct StoredBuild {
  std::filesystem::path folder;
  Build build;

  [[nodiscard]] std::filesystem::path engine() const { return folder / "bin" / "llama-server"; }
};

// Reading needs neither the lock nor the right to write.
class EngineCache {
 public:
  explicit EngineCache(const std::filesystem::path& root) : root_(std::filesystem::absolute(root)) {}

  [[nodiscard]] const std::filesystem::path& root() const { return root_; }
  [[nodiscard]] std::filesystem::path engine() const { return root_ / "engine" / "bin" / "llama-server"; }
  [[nodiscard]] std::optional<StoredBuild> in_use() const;  // empty also for an engine that was put there by hand
  [[nodiscard]] std::vector<StoredBuild> builds() const;    // the complete ones, last used first
  [[nodiscard]] std::string gpu_problem() const;            // why the last install took no GPU build

 private:
  std::filesystem::path root_;
};

// The right to change the cache, which one process has at a time. It clears away unfinished work, its own and that of
// an install that was killed. Failures are std::system_error.
class CacheWriter {
 public:
  explicit CacheWriter(const EngineCache& cache);  // waits for its turn
  ~CacheWriter();
  CacheWriter(const CacheWriter&) = delete;
  CacheWriter& operator=(const CacheWriter&) = delete;

  [[nodiscard]] std::filesystem::path root() const { return engines_.parent_path(); }
  [[nodiscard]] std::filesystem::path work() const { return engines_ / ".work"; }

  // A path that no build has had. The folder is not made, since conda's tools want to do that.
  [[nodiscard]] std::filesystem::path new_folder(const Build& build) const;
  void keep(const StoredBuild& stored) const;
  void use(const StoredBuild& stored) const;  // in one step, so that there is never no engine
  void note_gpu_problem(const std::string& problem) const;
  void discard_unfinished() const;

 private:
  std::filesystem::path engines_;
  Descriptor lock_;
};

}  // namespace warmline::workers::install
