#pragma once

#include <cstdint>
#include <future>
#include <optional>
#include <string>

#include "base/waits.hpp"
#include "router/store/fleet_store.hpp"
#include "workers/launch/weights.hpp"

namespace warmline::workers {

// One engine process, as far as its snapshots depend on it.
struct Loaded {
  std::uint64_t worker = 0;
  std::string process;      // a name for it
  bool is_known = false;    // it ran before warmline last started
  std::string behaviour;    // a digest of what it tells, and of its slot files' format
  std::string fingerprint;  // from Identities::first_alike
  Key first_identity;       // that snapshots of format 1 have, if this engine saved them
  Weights weights;

  // By how much its logprobs may differ from those of an engine with the same KV. They vary with how layers are placed
  // on devices. But where its flags cannot be read, nothing else shows a change to those.
  [[nodiscard]] double tolerance() const { return weights.has_all_flags ? 0.25 : 0.001; }
};

// Gives engines the identities of their snapshots. Two processes share one only if their files are the same, or have
// the same content. Each version of a file is hashed once. Thread-safe; calls block on the disk.
class Identities {
 public:
  Identities(router::FleetStore& store, const Hasher& hasher, Pool& pool)
      : store_(store), hasher_(hasher), pool_(pool) {}

  // Forgets the weights if the process was first seen with other files, as it has those still.
  void check_unchanged(Loaded& loaded);

  // The first fingerprint of this kind that was seen on such an engine, and is within the tolerance of this one.
  [[nodiscard]] std::string first_alike(const Loaded& loaded, std::string_view kind, const std::string& fingerprint);

  // A digest of all but the fingerprint, which is equal on any host whose engine can restore its snapshots. Empty if
  // its files cannot be read. Large files are hashed on the pool.
  [[nodiscard]] std::shared_future<std::string> portable(const Loaded& loaded);

  // Without the portable digest, only the same files are recognized. With it, the answer may change.
  [[nodiscard]] Key identity(const Loaded& loaded, const std::string& portable);

 private:
  [[nodiscard]] Key version_of(const Loaded& loaded) const;
  [[nodiscard]] std::optional<Key> inherited(const Loaded& loaded, Key version);
  [[nodiscard]] std::string hash_files(const Loaded& loaded);
  [[nodiscard]] Key content_note(const StampedFile& file) const;

  router::FleetStore& store_;
  const Hasher& hasher_;
  Pool& pool_;
  Semaphore naming_;
  Semaphore reading_;  // large files are read one at a time
};

}  // namespace warmline::workers
