#include "workers/install/supplier.hpp"

#include <set>
#include <stdexcept>

#include <fmt/format.h>

namespace warmline::workers::install {
namespace {

// The build of conda-forge that the whole test suite runs on.
constexpr const char* tested_conda_build = "b9222";

bool has_passed(const std::optional<Tried>& tried) { return tried && tried->verdict == Verdict::passed; }

}  // namespace

std::optional<Tried> Supplier::obtain(const Attempt& attempt) {
  std::optional<Tried> tried;
  if (!attempt.origin) {
    tried = try_cached(attempt);
  } else if (attempt.origin == Origin::makers) {
    tried = try_makers(attempt);
  } else if (attempt.origin == Origin::conda_forge) {
    tried = try_conda_forge(attempt);
  } else {
    tried = consider(fmt::format("the {} build from source", name_of(attempt.backend)), attempt,
                     [&] { return admit(install_from_source(request_.source, attempt.backend, machine_, writer_)); });
  }
  return has_passed(tried) ? tried : std::nullopt;
}

std::optional<Tried> Supplier::try_cached(const Attempt& attempt) {
  for (const StoredBuild& stored : cache_.builds()) {
    if (stored.build.backend != attempt.backend || (!plan_.version.empty() && !stored.build.is(plan_.version)))
      continue;
    const std::string label = fmt::format("{} in the cache", stored.folder.filename().string());
    if (auto tried = consider(label, attempt, [&] { return started(stored); }); has_passed(tried)) return tried;
  }
  return std::nullopt;
}

std::optional<Tried> Supplier::try_makers(const Attempt& attempt) {
  auto newest = consider(fmt::format("the makers' {} build", name_of(attempt.backend)), attempt,
                         [&] { return from_makers(release(plan_.version), attempt.backend); });
  if (!newest || has_passed(newest) || !plan_.goes_back_to) return newest;
  return try_earlier_releases(attempt, *newest);
}

std::optional<Tried> Supplier::try_earlier_releases(const Attempt& attempt, const Tried& newest) {
  std::vector<std::string> versions;
  try {
    versions = fetch_earlier_releases(newest.stored.build.release);
  } catch (const std::runtime_error& error) {
    pass_over("an earlier release", attempt.backend, error.what());
  }
  // A toolkit that the driver cannot run is not worth another download.
  std::set<std::optional<Toolkit>> unfit;
  if (newest.verdict == Verdict::unfit_toolkit) unfit.insert(toolkit_in(newest.stored.build.identity));
  for (const std::string& version : versions) {
    const std::string label = fmt::format("the makers' {} build of {}", name_of(attempt.backend), version);
    try {
      const Release& offered = release(version).archives;
      if (!plan_.may_go_back_to(offered.tag)) break;
      if (unfit.contains(toolkit_in(choose_archives(offered, attempt.backend, machine_).front().name))) continue;
    } catch (const std::runtime_error& error) {
      pass_over(label, attempt.backend, error.what());
      continue;
    }
    auto tried = consider(label, attempt, [&] { return from_makers(release(version), attempt.backend); });
    if (has_passed(tried)) return tried;
    if (tried && tried->verdict == Verdict::unfit_toolkit) unfit.insert(toolkit_in(tried->stored.build.identity));
  }
  return std::nullopt;
}

std::optional<Tried> Supplier::try_conda_forge(const Attempt& attempt) {
  const std::string_view backend = name_of(attempt.backend);
  auto newest = consider(fmt::format("the {} build from conda-forge", backend), attempt,
                         [&] { return from_conda_forge(plan_.version, attempt.backend); });
  if (!newest || has_passed(newest) || newest->stored.build.is(tested_conda_build) ||
      !plan_.may_go_back_to(tested_conda_build))
    return newest;
  return consider(fmt::format("the {} build {} from conda-forge", backend, tested_conda_build), attempt,
                  [&] { return from_conda_forge(tested_conda_build, attempt.backend); });
}

std::optional<Tried> Supplier::consider(const std::string& label, const Attempt& attempt,
                                        const std::function<StoredBuild()>& get) {
  StoredBuild stored;
  try {
    stored = get();
  } catch (const std::runtime_error& error) {
    pass_over(label, attempt.backend, error.what());
    writer_.discard_unfinished();
    return std::nullopt;
  }
  const std::vector<Gpu> gpus = list_gpus(stored.engine());
  if (attempt.needs_gpu && gpus.empty()) {
    pass_over(label, attempt.backend, "it finds no device, so check the driver");
    return std::nullopt;
  }
  if (!stored.build.traits) {
    say("This build cannot be tried here, because there is no NVIDIA driver. Run `warmline engine check` on its GPU");
    return Tried{stored};
  }
  if (!trials_.contains(stored.folder)) {
    say("Trying " + describe(stored.build));
    trials_[stored.folder] = try_engine(stored.engine(), gpus);
  }
  const Trial& trial = trials_[stored.folder];
  if (trial.verdict == Verdict::undecided)
    throw std::runtime_error(fmt::format("cannot try {}: {}. Nothing was changed", label, trial.finding));
  if (trial.passed()) {
    say("Accepted: " + trial.finding);
  } else {
    pass_over(label, attempt.backend, trial.finding);
  }
  return Tried{stored, trial.verdict, !gpus.empty()};
}

void Supplier::pass_over(const std::string& label, Backend backend, std::string_view cause) {
  const std::string problem = fmt::format("{}: {}", label, cause);
  say("Cannot use " + problem);
  if (backend != Backend::cpu) gpu_problems_.push_back(problem);
}

const MakersRelease& Supplier::release(const std::string& version) {
  if (!releases_.contains(version) && !release_errors_.contains(version)) {
    try {
      releases_.emplace(version, resolve_release(version, writer_.work()));
    } catch (const std::runtime_error& error) {
      release_errors_[version] = error.what();
    }
  }
  if (!releases_.contains(version)) throw std::runtime_error(release_errors_[version]);
  return releases_[version];
}

StoredBuild Supplier::from_makers(const MakersRelease& offered, Backend backend) const {
  const auto archives = choose_archives(offered.archives, backend, machine_);
  const Build build = makers_build(offered, backend, archives);
  if (auto copy = copy_in_cache(build)) return *copy;
  const StoredBuild fresh{writer_.new_folder(build), build};
  unpack_archives(archives, fresh.folder, writer_.work());
  return admit(fresh);
}

StoredBuild Supplier::from_conda_forge(const std::string& version, Backend backend) const {
  const bool is_numbered = version.starts_with('v');
  const std::string tag = is_numbered && releases_.contains(version) ? releases_.at(version).archives.tag : version;
  if (tag.starts_with('v')) {
    throw std::runtime_error(fmt::format("it has only build numbers, and that of {} is not known", version));
  }
  StoredBuild fresh = install_from_conda_forge(tag, backend, machine_, writer_);
  if (is_numbered) fresh.build.release = version;
  return admit(fresh);
}

// A copy that no longer starts is damaged, so a new one may be stored.
std::optional<StoredBuild> Supplier::copy_in_cache(const Build& build) const {
  if (build.identity.empty()) return std::nullopt;
  for (const StoredBuild& stored : cache_.builds()) {
    const std::string& recorded = stored.build.identity;
    if ((recorded.empty() ? conda_package_in(stored.folder) : recorded) != build.identity) continue;
    try {
      return started({stored.folder, build});
    } catch (const std::runtime_error& error) {
      say(fmt::format("Passing over {}: {}", stored.folder.string(), error.what()));
    }
  }
  return std::nullopt;
}

StoredBuild Supplier::admit(const StoredBuild& fresh) const {
  if (auto copy = copy_in_cache(fresh.build)) return *copy;
  StoredBuild stored = started(fresh);
  writer_.keep(stored);
  return stored;
}

StoredBuild Supplier::started(StoredBuild stored) const {
  stored.build.traits = start_once(stored.engine(), is_for_another_host(request_, machine_));
  return stored;
}

}  // namespace warmline::workers::install
