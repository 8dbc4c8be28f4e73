#include "workers/install/supplier.hpp"

#include <stdexcept>

#include <fmt/format.h>

#include "workers/install/commands.hpp"
#include "workers/install/conda_forge.hpp"
#include "workers/install/inspect.hpp"
#include "workers/install/source.hpp"

namespace warmline::workers::install {

Supplier::Supplier(const EngineCache& cache, const CacheWriter& writer, const Machine& machine, std::string version,
                   std::string source)
    : cache_(cache), writer_(writer), machine_(machine), version_(std::move(version)), source_(std::move(source)) {}

std::optional<StoredBuild> Supplier::obtain(const Attempt& attempt) {
  if (!attempt.origin) return from_cache(attempt);
  if (attempt.origin == Origin::makers) return from_makers(attempt);
  if (attempt.origin == Origin::conda_forge) return from_conda_forge(attempt);
  return admit(install_from_source(source_, attempt.backend, machine_, writer_), attempt);
}

const MakersRelease& Supplier::release() {
  if (!release_ && release_error_.empty()) {
    try {
      release_ = resolve_release(version_, writer_.work());
    } catch (const std::runtime_error& error) {
      release_error_ = error.what();
    }
  }
  if (!release_) throw std::runtime_error(release_error_);
  return *release_;
}

StoredBuild Supplier::from_makers(const Attempt& attempt) {
  const auto archives = choose_archives(release().archives, attempt.backend, machine_);
  const Build build = makers_build(release(), attempt.backend, archives);
  if (auto copy = copy_in_cache(build, attempt)) return *copy;
  const StoredBuild fresh{writer_.new_folder(build), build};
  unpack_archives(archives, fresh.folder, writer_.work());
  return admit(fresh, attempt);
}

StoredBuild Supplier::from_conda_forge(const Attempt& attempt) {
  const bool is_numbered = version_.starts_with('v');
  const std::string tag = is_numbered && release_ ? release_->archives.tag : version_;
  if (tag.starts_with('v')) {
    throw std::runtime_error(fmt::format("it has only build numbers, and that of {} is not known", version_));
  }
  StoredBuild fresh = install_from_conda_forge(tag, attempt.backend, machine_, cache_, writer_);
  if (is_numbered) fresh.build.release = version_;
  return admit(fresh, attempt);
}

std::optional<StoredBuild> Supplier::from_cache(const Attempt& attempt) const {
  for (const StoredBuild& stored : cache_.builds()) {
    if (stored.build.backend != attempt.backend || (!version_.empty() && !stored.build.is(version_))) continue;
    if (auto working = if_it_starts(stored, attempt)) return working;
  }
  return std::nullopt;
}

std::optional<StoredBuild> Supplier::copy_in_cache(const Build& build, const Attempt& attempt) const {
  if (build.identity.empty()) return std::nullopt;
  for (const StoredBuild& stored : cache_.builds()) {
    const std::string& recorded = stored.build.identity;
    if ((recorded.empty() ? conda_package_in(stored.folder) : recorded) != build.identity) continue;
    if (auto working = if_it_starts({stored.folder, build}, attempt)) return working;
  }
  return std::nullopt;
}

StoredBuild Supplier::admit(const StoredBuild& fresh, const Attempt& attempt) const {
  if (auto copy = copy_in_cache(fresh.build, attempt)) return *copy;
  StoredBuild stored = started(fresh, attempt);
  writer_.keep(stored);  // even if it then finds no device: it can be gigabytes, and a driver may come
  return stored;
}

StoredBuild Supplier::started(StoredBuild stored, const Attempt& attempt) const {
  const bool is_for_another_host = attempt.backend == Backend::cuda && machine_.backend != Backend::cuda;
  stored.build.traits = start_once(stored.engine(), is_for_another_host);
  if (!stored.build.traits) say("This build could not be started here, because there is no NVIDIA driver");
  return stored;
}

std::optional<StoredBuild> Supplier::if_it_starts(const StoredBuild& stored, const Attempt& attempt) const {
  try {
    return started(stored, attempt);
  } catch (const std::runtime_error& error) {
    say(fmt::format("Passing over {}: {}", stored.folder.string(), error.what()));
    return std::nullopt;
  }
}

}  // namespace warmline::workers::install
