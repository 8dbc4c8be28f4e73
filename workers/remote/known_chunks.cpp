#include "workers/remote/known_chunks.hpp"

#include <algorithm>
#include <bit>

#include "router/store/codec.hpp"

namespace warmline::workers::remote {
namespace {

constexpr std::string_view known_table = "remote-pack/";

std::string known_key(Key pack) { return std::string(known_table) + pack.hex(); }

Key space_key(const std::string& space) { return std::bit_cast<std::array<Key, 2>>(hash_chunk(space))[0]; }

Key chunk_key(Key space, const ChunkHash& hash) { return space += std::bit_cast<std::array<Key, 2>>(hash)[0]; }

}  // namespace

KnownChunks::KnownChunks(router::Database& database, std::size_t most_chunks)
    : database_(database), most_chunks_(most_chunks) {
  std::vector<Known> stored;
  database.scan(known_table, [&](std::string_view key, std::string_view value) {
    Known known;
    const bool is_whole = router::Decoder(value)(known.space, known.pack, known.table, known.used);
    is_whole ? stored.push_back(std::move(known)) : database.erase(key);
    return true;
  });
  std::ranges::sort(stored, {}, &Known::used);
  for (const Known& each : stored) {
    Known& known = packs_[each.pack.id] = {each.space, each.pack, {}, each.used};
    for (const Packed& packed : each.table) enter(known, packed);
  }
}

std::vector<std::optional<KnownChunks::Place>> KnownChunks::find(const std::string& space,
                                                                 std::span<const ChunkHash> hashes, Seconds now) {
  const Key within = space_key(space);
  std::vector<std::optional<Place>> places(hashes.size());
  const std::scoped_lock lock(mutex_);
  for (std::size_t i = 0; i < hashes.size(); ++i) {
    const auto found = chunks_.find(chunk_key(within, hashes[i]));
    if (found == chunks_.end()) continue;
    Known& known = *found->second.known;
    known.used = now;
    places[i] = {known.pack, found->second.offset, known.checked};
  }
  return places;
}

// A chunk that is in two packs counts in the one that was added last.
void KnownChunks::enter(Known& known, Packed packed) {
  Holder& holder = chunks_[packed.chunk];
  if (holder.known == &known) return;
  holder = {&known, static_cast<std::uint32_t>(packed.offset)};
  known.table.push_back(packed);
  ++count_;
}

void KnownChunks::add(const std::string& space, const Pack& pack, const Table& table, Seconds now) {
  const Key within = space_key(space);
  const std::scoped_lock lock(mutex_);
  Known& known = packs_.try_emplace(pack.id, Known{space, pack}).first->second;
  known.used = now;
  const std::size_t before = count_;
  for (const auto& [hash, offset] : table) enter(known, {chunk_key(within, hash), offset});
  if (count_ > before) database_.put(known_key(pack.id), router::Encoder()(space, pack, known.table, now).take());
  while (count_ > most_chunks_)
    remove(std::ranges::min_element(packs_, {}, [](const auto& entry) { return entry.second.used; })->first);
}

void KnownChunks::note_checked(Key pack, Seconds now) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = packs_.find(pack); found != packs_.end()) found->second.checked = now;
}

void KnownChunks::remove(Key pack) {
  const auto removed = packs_.extract(pack);
  if (!removed) return;
  for (const Packed& packed : removed.mapped().table) {
    const auto found = chunks_.find(packed.chunk);
    if (found != chunks_.end() && found->second.known == &removed.mapped()) chunks_.erase(found);
  }
  count_ -= removed.mapped().table.size();
  database_.erase(known_key(pack));
}

void KnownChunks::forget(Key pack) {
  const std::scoped_lock lock(mutex_);
  remove(pack);
}

void KnownChunks::forget_if(const std::function<bool(const std::string&, Seconds)>& is_unwanted) {
  const std::scoped_lock lock(mutex_);
  for (auto at = packs_.begin(); at != packs_.end();) {
    const auto& [id, known] = *at++;
    if (is_unwanted(known.space, known.used)) remove(id);
  }
}

}  // namespace warmline::workers::remote
