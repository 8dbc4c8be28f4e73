#include <algorithm>

#include "workers/remote/tier.hpp"

// The way from the store into the tier.
namespace warmline::workers::remote {
namespace {

constexpr std::uint64_t largest_remote_pack = 32 * config::mib;
constexpr std::size_t packs_at_once = 4;
constexpr std::size_t checks_at_once = 8;
constexpr Seconds life_of_check = std::chrono::minutes(10);

// Fills in the summary's packs and the spots. A block without a place is left out.
void describe_places(const std::vector<std::optional<KnownChunks::Place>>& places, const Layout& layout, Entry& entry) {
  const std::vector<Block> blocks = layout.blocks();
  std::vector<Summary::Use>& packs = entry.summary.packs;
  std::map<Key, std::uint32_t> numbers;
  std::set<std::pair<std::uint32_t, std::uint32_t>> counted;
  for (std::size_t i = 0; i < places.size(); ++i) {
    const std::optional<KnownChunks::Place>& place = places[i];
    if (!place) continue;
    const std::uint32_t number = numbers.try_emplace(place->pack.id, numbers.size()).first->second;
    if (number == packs.size()) packs.push_back({place->pack});
    if (counted.emplace(number, place->offset).second) packs[number].bytes += blocks[i].bytes + Sealer::overhead;
    entry.spots.push_back({number, place->offset});
  }
}

}  // namespace

void Tier::send(const std::string& name, std::string bytes, const Cancelled& cancelled) {
  std::unique_lock lock(mutex_);
  const Seconds start = std::max(rate_free_at_, steady_now());
  rate_free_at_ = start + Seconds(static_cast<double>(bytes.size()) / static_cast<double>(config_.remote_rate));
  lock.unlock();
  pause_until(start, cancelled);
  unswept_bytes_ += bytes.size();
  bucket_.put(name, std::move(bytes), cancelled);
}

Tier::Places Tier::places_of(const std::string& space, const Manifest& manifest, const Cancelled& cancelled) {
  const Seconds now = unix_now();
  const Places places = known_.find(space, manifest.chunks, now);
  Entry draft;
  describe_places(places, manifest.layout, draft);
  // The rest of a pack may be of a conversation that has expired, which a shared prompt must not keep for ever.
  for (const Summary::Use& use : draft.summary.packs) {
    if (use.bytes < use.pack.bytes && now - use.pack.written > ttl_) known_.forget(use.pack.id);
  }

  std::set<std::pair<Seconds, Key>> by_check;
  for (const auto& place : places) {
    if (place) by_check.emplace(place->checked, place->pack.id);
  }
  const auto check = [&](Key pack, const Cancelled& is_over) {
    const bool is_there = bucket_.get(Names::pack(space, pack), {0, 1}, is_over).has_value();
    is_there ? known_.note_checked(pack, now) : known_.forget(pack);
    return is_there;
  };
  // One pack is checked each time, which shows at once if another host has purged them all.
  const bool has_lost_one = !by_check.empty() && !check(by_check.extract(by_check.begin()).value().second, cancelled);
  std::vector<Key> doubted;
  for (const auto& [checked, pack] : by_check) {
    if (has_lost_one || now - checked > life_of_check) doubted.push_back(pack);
  }
  for_each(doubted.size(), checks_at_once, cancelled,
           [&](std::size_t i, const Cancelled& is_over) { check(doubted[i], is_over); });
  return known_.find(space, manifest.chunks, now);
}

void Tier::send_pack(const std::string& space, const ChunkStore::Listed& snapshot, const std::vector<bool>& share,
                     Places& places, const Cancelled& cancelled) {
  const std::vector<Block> blocks = snapshot.manifest.layout.blocks();
  Pack pack{.id = random_key(), .written = unix_now()};
  for (std::size_t i = 0; i < blocks.size(); ++i) pack.bytes += share[i] ? blocks[i].bytes + Sealer::overhead : 0;
  ChunkStore::Reader reader(chunks_, snapshot.domain);
  KnownChunks::Table table;
  std::string chunk;
  std::string sealed;
  sealed.reserve(pack.bytes);
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    if (!share[i]) continue;
    const ChunkHash& hash = snapshot.manifest.chunks[i];
    chunk.resize(blocks[i].bytes);
    reader.read(hash, chunk);
    places[i] = {pack, table.emplace_back(hash, sealed.size()).second};
    sealer_.seal(chunk_context(space, hash), chunk, sealed);
  }
  send(Names::pack(space, pack.id), std::move(sealed), cancelled);
  known_.add(space, pack, table, pack.written);
  known_.note_checked(pack.id, pack.written);
}

// Chunks that the next save will replace get packs of their own, which a sweep can then delete whole.
Tier::Places Tier::send_chunks(const std::string& space, const ChunkStore::Listed& snapshot,
                               const Cancelled& cancelled) {
  const Manifest& manifest = snapshot.manifest;
  Places places = places_of(space, manifest, cancelled);
  if (std::ranges::all_of(places, &Places::value_type::has_value)) return places;
  const Semaphore::Pass alone = sending_.enter(cancelled);
  if (!alone) throw Failure(Failure::Kind::cancelled, "it was called off");
  places = known_.find(space, manifest.chunks, unix_now());

  const std::vector<Block> blocks = manifest.layout.blocks();
  std::map<ChunkHash, std::size_t> first_of;
  std::vector<bool> lasting(blocks.size());
  std::vector<bool> passing(blocks.size());
  for (std::size_t i = 0; i < blocks.size(); ++i)
    (blocks[i].lasts ? lasting : passing)[i] = !places[i] && first_of.try_emplace(manifest.chunks[i], i).second;
  std::vector<std::vector<bool>> shares = shares_of(manifest.layout, lasting, largest_remote_pack);
  std::ranges::move(shares_of(manifest.layout, passing, largest_remote_pack), std::back_inserter(shares));
  for_each(shares.size(), packs_at_once, cancelled,
           [&](std::size_t i, const Cancelled& is_over) { send_pack(space, snapshot, shares[i], places, is_over); });
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    if (!places[i]) places[i] = places[first_of.at(manifest.chunks[i])];
  }
  return places;
}

Tier::Filed Tier::put(Upload upload, const Cancelled& cancelled) {
  sweep_if_due(unix_now(), cancelled);
  Filed filed{names_.entries(upload.trail).front(), upload.alias ? names_.alias(*upload.alias) : ""};
  Entry entry{filed.entry, {upload.used, filed.alias}, std::move(upload.copy)};
  if (const ChunkStore::SharedListed& snapshot = upload.snapshot)
    describe_places(send_chunks(Names::space_of(entry.name), *snapshot, cancelled), snapshot->manifest.layout, entry);
  std::string bytes = entry.seal(sealer_);
  if (bytes.size() > Entry::largest) return upload.replaces;
  send(entry.name, std::move(bytes), cancelled);

  const Filed& old = upload.replaces;
  if (!filed.alias.empty() && (filed.alias != old.alias || filed.entry != old.entry)) {
    std::string sealed;
    sealer_.seal(filed.alias, filed.entry, sealed);
    send(filed.alias, std::move(sealed), cancelled);
  }
  if (!old.alias.empty() && old.alias != filed.alias) bucket_.erase(old.alias, cancelled);
  if (!old.entry.empty() && old.entry != filed.entry) bucket_.erase(old.entry, cancelled);
  return filed;
}

}  // namespace warmline::workers::remote
