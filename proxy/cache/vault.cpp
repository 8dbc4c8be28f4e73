#include "proxy/cache/vault.hpp"

#include <algorithm>

#include "proxy/clock.hpp"
#include "proxy/report/log.hpp"
#include "proxy/report/metric_names.hpp"
#include "workers/llama_engine.hpp"

namespace warmline::proxy {
namespace {

using router::Router;
using router::Snapshot;

// Left free, so that snapshots never starve the index or the logs.
constexpr std::uint64_t disk_reserve = 64 * config::mib;
const workers::CallOptions file_call{.timeout = std::chrono::minutes(10)};

void require_same_engine(const Backend& backend, const Probed& probed) {
  if (!backend.still_runs(probed)) {
    throw workers::TransportError(workers::TransportError::Kind::unreachable, "its engine has restarted");
  }
}

}  // namespace

Vault::Vault(const config::Config& config, const Hasher& hasher, router::FleetStore& store, Dispatcher& dispatcher,
             Metrics& metrics)
    : hasher_(hasher),
      store_(store),
      dispatcher_(dispatcher),
      metrics_(metrics),
      max_bytes_(config.snapshots.max_size) {
  if (!config.snapshots.enabled) return;
  files_.emplace(config.snapshots.dir, hasher("deployment").hex().substr(0, 8));
  load(config);
}

void Vault::load(const config::Config& config) {
  for (Snapshot& snapshot : store_.snapshots()) {
    const Key key = snapshot.key;
    const auto model = std::ranges::find(config.models, snapshot.model, &config::Model::name);
    const bool whole = files_->size_of(key.hex()) == snapshot.bytes;
    const bool kept = whole && dispatcher_.with_router([&](Router& router) {
      const auto index = static_cast<std::size_t>(model - config.models.begin());
      return router.catalog().add(std::move(snapshot),
                                  model == config.models.end() ? router::ResumeRules() : router.rules(index));
    });
    if (!kept) store_.erase_snapshot(key);
  }
  trim();
  const auto is_indexed = [&](std::string_view hex) {
    return dispatcher_.with_router(
        [&](Router& router) { return router.catalog().find(Key::from_hex(hex).value_or(Key{})) != nullptr; });
  };
  const std::size_t strays = files_->sweep(is_indexed, std::chrono::ceil<std::chrono::seconds>(config.snapshots.ttl));
  if (strays > 0) log::info("removed {} stray snapshot files", strays);
}

workers::SnapshotSizes& Vault::sizes_of(const Probed& probed) {
  const workers::SlotProfile& slot = probed.profile.slot;
  return sizes_.try_emplace(probed.identity, slot.state_bytes, slot.token_bytes, probed.checkpoints).first->second;
}

bool Vault::has_room(const Probed& probed, std::size_t tokens) {
  const std::scoped_lock lock(mutex_);
  return fits(sizes_of(probed), tokens);
}

bool Vault::fits(const workers::SnapshotSizes& sizes, std::size_t tokens) {
  if (sizes.least(tokens) > max_bytes_) {
    report_failed_save("too_large", "one is larger than snapshots.max_size");
    return false;
  }
  std::uint64_t needed = sizes.most(tokens) + disk_reserve;
  for (const auto& [key, bytes] : saving_) needed += bytes;
  if (files_->free_bytes() >= needed) return true;
  report_failed_save("disk_full", "the disk is full");
  return false;
}

void Vault::report_failed_save(std::string_view outcome, std::string_view cause) {
  metrics_.add(metric::snapshot_operations, {"save", outcome});
  if (!failing_.exchange(true)) log::warn("snapshots are not being saved: {}", cause);
}

void Vault::save(const Backend& backend, const Probed& probed, const router::SlotLease& slot, std::size_t position,
                 router::MarkKind kind) {
  const router::Frontier& frontier = slot.frontier;
  const TokenSpan tokens = TokenSpan(*frontier.tokens).first(position + backend.model.rules.lookahead());
  const Key key = Digest(hasher_)
                      .add(frontier.scope)
                      .add(probed.identity)
                      .add(router::hash_tokens(hasher_, tokens))
                      .add(position)
                      .key();
  {
    const std::scoped_lock lock(mutex_);
    const bool present = dispatcher_.with_router([&](Router& router) { return router.catalog().find(key) != nullptr; });
    if (present || saving_.contains(key) || !fits(sizes_of(probed), position)) return;
    saving_.emplace(key, sizes_of(probed).most(position));
  }
  const std::shared_ptr<void> done(nullptr, [&](void*) {
    const std::scoped_lock lock(mutex_);
    saving_.erase(key);
  });
  write(backend, probed, slot.slot,
        {.key = key,
         .scope = frontier.scope,
         .identity = probed.identity,
         .tenant = frontier.tenant,
         .model = backend.model.config.name,
         .tokens = std::make_shared<const Tokens>(tokens.begin(), tokens.end()),
         .position = position,
         .kind = kind,
         .used = unix_now()});
}

void Vault::write(const Backend& backend, const Probed& probed, std::size_t slot, Snapshot snapshot) {
  const Stopwatch watch;
  const std::string staging = files_->staging_name();
  workers::Moved moved;
  try {
    moved = probed.engine()->save(slot, staging, snapshot.position, file_call);
    require_same_engine(backend, probed);
    const workers::SnapshotFiles::Published file = files_->publish(staging, snapshot.key.hex(), moved.bytes);
    snapshot.bytes = file.bytes;
    snapshot.checksum = file.checksum;
  } catch (const std::runtime_error& error) {
    files_->remove(staging);
    report_failed_save("failed", error.what());
    if (dynamic_cast<const workers::TransportError*>(&error) != nullptr) throw;
    return;
  }
  {
    const std::scoped_lock lock(mutex_);
    sizes_of(probed).observe(snapshot.position, snapshot.bytes);
  }
  if (files_->free_bytes() < disk_reserve) {
    files_->remove(files_->file_name(snapshot.key.hex()));
    report_failed_save("disk_full", "the disk is full");
    return;
  }

  store_.put_snapshot(snapshot);
  const bool added = dispatcher_.with_router([&](Router& router) {
    if (!router.catalog().add(snapshot, backend.model.rules)) return false;
    router.catalog().pin(snapshot.key);  // older ones make room for it
    return true;
  });
  if (!added) {
    store_.erase_snapshot(snapshot.key);
    files_->remove(files_->file_name(snapshot.key.hex()));
    report_failed_save("too_large", "one is larger than snapshots.max_size");
    return;
  }
  trim();
  dispatcher_.change([&](Router& router) {
    router.catalog().unpin(snapshot.key);
    router.observe_file(backend.index, {snapshot.position, router::Seconds(watch.seconds() - moved.waited_s)});
  });
  failing_ = false;
  metrics_.add(metric::snapshot_operations, {"save", "ok"});
  metrics_.add(metric::snapshot_seconds, {"save"}, watch.seconds());
  metrics_.add(metric::snapshot_traffic, {"save"}, static_cast<double>(snapshot.bytes));
}

std::optional<router::Reason> Vault::restore(const Backend& backend, const Probed& probed, std::size_t slot,
                                             const Snapshot& snapshot, const std::function<void()>& scrub) {
  const Stopwatch watch;
  const std::string hex = snapshot.key.hex();
  const auto failure = [&](router::Reason reason, std::string_view cause) {
    log::warn("snapshot {} is deleted: {}", hex, cause);
    metrics_.add(metric::snapshot_operations,
                 {"restore", reason == router::Reason::snapshot_damaged ? "damaged" : "failed"});
    discard(snapshot.key);
    return reason;
  };
  if (!files_->verify(hex, {snapshot.bytes, snapshot.checksum})) {
    return failure(router::Reason::snapshot_damaged, "its file is missing or fails its checksum");
  }
  // Waiting for a busy engine says nothing of the disk, and would make a prefill look cheaper than a restore.
  const Stopwatch scrubbing;
  scrub();
  require_same_engine(backend, probed);
  double waited_s = scrubbing.seconds();
  try {
    waited_s += probed.engine()->restore(slot, files_->file_name(hex), snapshot.position, file_call).waited_s;
  } catch (const workers::EngineError& error) {
    return failure(router::Reason::restore_failed, error.what());
  }
  const auto used = dispatcher_.with_router([&](Router& router) {
    router.observe_file(backend.index, {snapshot.position, router::Seconds(watch.seconds() - waited_s)});
    router.catalog().resumed(snapshot.key, unix_now());
    const Snapshot* found = router.catalog().find(snapshot.key);
    return found == nullptr ? std::nullopt : std::optional(*found);
  });
  if (used) store_.put_snapshot(*used);
  metrics_.add(metric::snapshot_operations, {"restore", "ok"});
  metrics_.add(metric::snapshot_seconds, {"restore"}, watch.seconds());
  metrics_.add(metric::snapshot_traffic, {"restore"}, static_cast<double>(snapshot.bytes));
  return std::nullopt;
}

void Vault::discard(Key key) {
  dispatcher_.with_router([&](Router& router) { router.catalog().discard(key); });
  store_.erase_snapshot(key);
}

void Vault::trim() {
  if (!files_) return;
  const std::scoped_lock lock(mutex_);
  for (const Key key : dispatcher_.with_router([](Router& router) { return router.catalog().trim(unix_now()); })) {
    if (saving_.contains(key)) continue;  // its file is being written anew
    store_.erase_snapshot(key);
    files_->remove(files_->file_name(key.hex()));
    metrics_.add(metric::snapshot_operations, {"delete", "ok"});
  }
}

std::size_t Vault::purge(const router::Selection& selection) {
  std::size_t count = 0;
  for (const Snapshot& snapshot : dispatcher_.with_router([](Router& router) { return router.catalog().list(); })) {
    if (!selection.matches(snapshot.tenant, snapshot.model, snapshot.used)) continue;
    discard(snapshot.key);
    ++count;
  }
  trim();
  return count;
}

}  // namespace warmline::proxy
