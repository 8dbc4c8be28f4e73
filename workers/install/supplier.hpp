#pragma once

#include <optional>
#include <string>

#include "workers/install/engine_cache.hpp"
#include "workers/install/makers.hpp"
#include "workers/install/plan.hpp"

namespace warmline::workers::install {

// Carries out the attempts of one plan. A build that the cache has already is never stored twice, since its
// snapshots fit only the copy that saved them. It must not outlive what it is given.
class Supplier {
 public:
  Supplier(const EngineCache& cache, const CacheWriter& writer, const Machine& machine, std::string version,
           std::string source);

  // A build that is in the cache and has started, but is not in use yet. Empty if the attempt was for one that is in
  // the cache already, and there is none. Throws std::runtime_error with the cause of any other failure.
  [[nodiscard]] std::optional<StoredBuild> obtain(const Attempt& attempt);

 private:
  [[nodiscard]] const MakersRelease& release();
  [[nodiscard]] StoredBuild from_makers(const Attempt& attempt);
  [[nodiscard]] StoredBuild from_conda_forge(const Attempt& attempt);
  [[nodiscard]] std::optional<StoredBuild> from_cache(const Attempt& attempt) const;
  [[nodiscard]] std::optional<StoredBuild> copy_in_cache(const Build& build, const Attempt& attempt) const;
  [[nodiscard]] StoredBuild admit(const StoredBuild& fresh, const Attempt& attempt) const;
  [[nodiscard]] StoredBuild started(StoredBuild stored, const Attempt& attempt) const;
  [[nodiscard]] std::optional<StoredBuild> if_it_starts(const StoredBuild& stored, const Attempt& attempt) const;

  const EngineCache& cache_;
  const CacheWriter& writer_;
  const Machine& machine_;
  std::string version_;
  std::string source_;
  std::optional<MakersRelease> release_;
  std::string release_error_;  // GitHub is asked once, however many back ends are tried
};

}  // namespace warmline::workers::install
