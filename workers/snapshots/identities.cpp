#include "workers/snapshots/identities.hpp"

#include <algorithm>
#include <deque>
#include <memory>
#include <sstream>
#include <vector>

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/clock.hpp"
#include "base/descriptor.hpp"
#include "config/config.hpp"
#include "workers/snapshots/fingerprint.hpp"

namespace warmline::workers {
namespace {

// So much is hashed in a few milliseconds, since the engine has just read it.
constexpr std::uint64_t small_files_bytes = 64 * config::mib;

// Empty if the file cannot be read, changes meanwhile, or warmline is stopping.
std::string hash_content(const StampedFile& file, const Pool& pool) {
  const Descriptor fd(::open(file.path.c_str(), O_RDONLY | O_CLOEXEC));
  const std::unique_ptr<XXH3_state_t, XXH_errorcode (*)(XXH3_state_t*)> state(XXH3_createState(), XXH3_freeState);
  if (!fd || !state) return {};
  XXH3_128bits_reset(state.get());
  std::vector<char> buffer(config::mib);
  for (std::uint64_t left = file.bytes; left > 0;) {
    const ssize_t count = ::read(fd.get(), buffer.data(), std::min<std::uint64_t>(buffer.size(), left));
    if (count <= 0 || pool.is_stopping()) return {};
    XXH3_128bits_update(state.get(), buffer.data(), static_cast<std::size_t>(count));
    left -= static_cast<std::uint64_t>(count);
  }
  const XXH128_hash_t hash = XXH3_128bits_digest(state.get());
  return file.is_unchanged() ? Key{hash.high64, hash.low64}.hex() : "";
}

}  // namespace

// Stands for the very files that were loaded, or else for the process.
Key Identities::version_of(const Loaded& loaded) const {
  Digest version(hasher_);
  version.add("version").add(loaded.behaviour).add(loaded.fingerprint);
  version.add(loaded.weights.settings).add(loaded.weights.local_settings);
  for (const StampedFile& file : loaded.weights.files) version.add(file.stamp);
  return version.add(loaded.weights.files.empty() ? loaded.process : "").key();
}

Key Identities::content_note(const StampedFile& file) const {
  return Digest(hasher_).add("content").add(file.stamp).key();
}

void Identities::check_unchanged(Loaded& loaded) {
  const Key name = Digest(hasher_).add("first seen").add(loaded.worker).key();
  std::string stamps = loaded.process + "\n";
  for (const StampedFile& file : loaded.weights.files) stamps += file.stamp;
  const std::string first = store_.note(name);
  if (!first.starts_with(loaded.process + "\n")) return store_.put_note(name, stamps);
  if (first != stamps) loaded.weights = {};
}

std::string Identities::first_alike(const Loaded& loaded, std::string_view kind, const std::string& fingerprint) {
  constexpr std::size_t most_remembered = 32;
  const Key name = Digest(hasher_).add(kind).add(loaded.behaviour).add(loaded.weights.settings).key();
  const Semaphore::Pass alone = naming_.enter();
  std::istringstream lines(store_.note(name));
  std::deque<std::string> known;
  for (std::string line; std::getline(lines, line); known.push_back(line)) {
    if (are_alike(line, fingerprint, loaded.tolerance())) return line;
  }
  if (known.size() == most_remembered) known.pop_front();
  known.push_back(fingerprint);
  store_.put_note(name, fmt::to_string(fmt::join(known, "\n")));
  return fingerprint;
}

std::string Identities::hash_files(const Loaded& loaded) {
  const Hasher same_everywhere("warmline weights");
  Digest all(same_everywhere);
  all.add(loaded.behaviour).add(loaded.weights.settings);
  for (const StampedFile& file : loaded.weights.files) {
    std::string hash = store_.note(content_note(file));
    if (hash.empty()) {
      hash = hash_content(file, pool_);
      if (hash.empty()) return {};
      store_.put_note(content_note(file), hash);
    }
    all.add(hash);
  }
  return loaded.weights.files.empty() ? "" : all.key().hex();
}

std::shared_future<std::string> Identities::portable(const Loaded& loaded) {
  std::uint64_t unread = 0;
  for (const StampedFile& file : loaded.weights.files)
    unread += store_.note(content_note(file)).empty() ? file.bytes : 0;
  const auto job = std::make_shared<std::packaged_task<std::string()>>([this, loaded] { return hash_files(loaded); });
  std::shared_future<std::string> result = job->get_future();
  if (unread <= small_files_bytes) {
    (*job)();
  } else {
    pool_.post([this, job] {
      const Semaphore::Pass alone = reading_.enter();
      (*job)();
    });
  }
  return result;
}

// Snapshots of format 1 have an identity without the files' versions. It goes to the first version that
// asks, unless some of those snapshots are older than that version, and so may be another's.
std::optional<Key> Identities::inherited(const Loaded& loaded, Key version) {
  const Key old = loaded.first_identity;
  if (const std::string heir = store_.note(old); !heir.empty())
    return heir == version.hex() ? std::optional(old) : std::nullopt;
  Seconds since = loaded.weights.files.empty() && !loaded.is_known ? unix_now() : Seconds();
  for (const StampedFile& file : loaded.weights.files) since = std::max(since, file.changed);
  std::vector<router::Snapshot> saved = store_.snapshots();
  std::erase_if(saved, [&](const router::Snapshot& snapshot) { return snapshot.identity != old; });
  const bool inherits = !saved.empty() && std::ranges::min(saved, {}, &router::Snapshot::used).used >= since;
  store_.put_note(old, inherits ? version.hex() : "none");
  return inherits ? std::optional(old) : std::nullopt;
}

// The first version with some content gives its identity to all copies.
Key Identities::identity(const Loaded& loaded, const std::string& portable) {
  const Key version = version_of(loaded);
  const Semaphore::Pass alone = naming_.enter();
  const std::optional<Key> old = inherited(loaded, version);
  if (portable.empty()) return old.value_or(version);
  const Key content =
      Digest(hasher_).add("weights").add(portable).add(loaded.fingerprint).add(loaded.weights.local_settings).key();
  const std::optional<Key> known = Key::from_hex(store_.note(content));
  const Key identity = old.value_or(known.value_or(version));
  if (identity != known) store_.put_note(content, identity.hex());
  return identity;
}

}  // namespace warmline::workers
