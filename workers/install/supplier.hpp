#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "workers/install/origins.hpp"
#include "workers/install/plan.hpp"
#include "workers/install/trial.hpp"

namespace warmline::workers::install {

// A build that is in the cache and has had its trial.
struct Tried {
  StoredBuild stored;
  Verdict verdict = Verdict::passed;
  bool uses_gpu = false;
};

// Gets and tries the builds of one plan's attempts. A build that the cache has already is never stored twice, since its
// snapshots fit only the copy that saved them. One that starts stays even if it is refused: it can be gigabytes, and a
// better driver may come.
class Supplier {
 public:
  Supplier(const EngineCache& cache, const CacheWriter& writer, const Machine& machine, const InstallRequest& request,
           const Plan& plan)
      : cache_(cache), writer_(writer), machine_(machine), request_(request), plan_(plan) {}

  // A build that has passed, and is not in use yet. It says why it passes over any other. Throws std::runtime_error
  // only if a trial is undecided, since the next attempt would then be a worse build for no good reason.
  [[nodiscard]] std::optional<Tried> obtain(const Attempt& attempt);

  // Why each GPU build was passed over.
  [[nodiscard]] const std::vector<std::string>& gpu_problems() const { return gpu_problems_; }

 private:
  std::optional<Tried> try_cached(const Attempt& attempt);
  std::optional<Tried> try_makers(const Attempt& attempt);
  std::optional<Tried> try_earlier_releases(const Attempt& attempt, const Tried& newest);
  std::optional<Tried> try_conda_forge(const Attempt& attempt);

  // Gets a build that starts, and gives it its trial. Empty if it gets no trial.
  std::optional<Tried> consider(const std::string& label, const Attempt& attempt,
                                const std::function<StoredBuild()>& get);
  void pass_over(const std::string& label, Backend backend, std::string_view cause);

  const MakersRelease& release(const std::string& version);
  StoredBuild from_makers(const MakersRelease& offered, Backend backend) const;
  StoredBuild from_conda_forge(const std::string& version, Backend backend) const;
  [[nodiscard]] std::optional<StoredBuild> copy_in_cache(const Build& build) const;
  StoredBuild admit(const StoredBuild& fresh) const;
  StoredBuild started(StoredBuild stored) const;

  const EngineCache& cache_;
  const CacheWriter& writer_;
  const Machine& machine_;
  const InstallRequest& request_;
  const Plan& plan_;
  // However many back ends are tried, GitHub is asked once for each release, and a build has one trial.
  std::map<std::string, MakersRelease> releases_;
  std::map<std::string, std::string> release_errors_;
  std::map<std::filesystem::path, Trial> trials_;
  std::vector<std::string> gpu_problems_;
};

}  // namespace warmline::workers::install
