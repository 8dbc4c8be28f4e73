#include <algorithm>

#include "base/scope_exit.hpp"
#include "workers/remote/tier.hpp"

// The way from the tier into an engine's file.
namespace warmline::workers::remote {
namespace {

constexpr std::uint64_t least_range = 1 * config::mib;
// Memory that is touched for the first time costs more than decrypting into it. So ranges stay below the size that
// malloc maps anew each time, and a fetch has many more of them than are under way at once.
constexpr std::uint64_t largest_range = 6 * config::mib;
constexpr std::size_t least_ranges = 128;
constexpr std::uint64_t bytes_for_each_connection = 16 * config::mib;
constexpr std::size_t least_connections = 4;
constexpr std::uint64_t largest_transposed_share = 32 * config::mib;
constexpr double guessed_seconds_per_byte = 1 / 200e6;
// A smaller and quicker fetch shows the time of a request, and not the speed of the link.
constexpr std::uint64_t least_timed_bytes = 8 * config::mib;
constexpr Seconds least_timed{1};
// A tier that was too slow is not fetched from, so only a new try can show that this has passed.
constexpr Seconds life_of_bad_speed = std::chrono::minutes(30);
constexpr Seconds life_of_stall = std::chrono::minutes(1);

struct Division {
  std::uint64_t share_bytes = 0;  // that are fetched and written together
  std::size_t at_once = 0;
};

// A transposed cache has thousands of columns, and each takes a system call in every share. So it gets few and large
// ones.
Division divide(const Layout& layout, std::uint64_t bytes, std::size_t most_at_once) {
  if (std::ranges::any_of(layout.tables, is_transposed))
    return {std::clamp(bytes / (4 * least_connections), least_range, largest_transposed_share),
            std::clamp<std::size_t>(bytes / (4 * largest_transposed_share), least_connections, most_at_once / 2)};
  return {std::clamp(bytes / least_ranges, least_range, largest_range),
          std::clamp<std::size_t>(bytes / bytes_for_each_connection, least_connections, most_at_once)};
}

}  // namespace

std::vector<bool> Tier::not_in_store(const ChunkStore::Listed& snapshot) const {
  const std::vector<ChunkHash>& hashes = snapshot.manifest.chunks;
  std::vector<bool> lacks = chunks_.lacking(snapshot);
  std::set<ChunkHash> lacked;
  for (std::size_t i = 0; i < hashes.size(); ++i) {
    if (lacks[i]) lacked.insert(hashes[i]);
    lacks[i] = lacked.contains(hashes[i]);
  }
  return lacks;
}

Seconds Tier::time_to_fetch(const ChunkStore::Listed& snapshot) const {
  const auto bytes = static_cast<double>(bytes_of(snapshot.manifest.layout, not_in_store(snapshot)));
  const std::scoped_lock lock(mutex_);
  const double learned = seconds_per_byte_.measured() ? seconds_per_byte_.value() : guessed_seconds_per_byte;
  const bool is_old = steady_now() > speed_expires_;
  return Seconds(bytes * (is_old ? std::min(learned, guessed_seconds_per_byte) : learned));
}

// Blocks that follow one another in a pack come in one request.
void Tier::fetch_share(const Entry& entry, const Manifest& manifest, const std::vector<bool>& share,
                       const Descriptor& file, const Cancelled& cancelled) {
  const std::string space = Names::space_of(entry.name);
  const std::vector<Block> blocks = manifest.layout.blocks();
  std::string fetched;
  std::string_view rest;
  write_blocks(file, manifest.layout, share, [&](std::size_t block, std::span<char> bytes) {
    const Entry::Spot spot = entry.spots[block];
    const Key pack = entry.summary.packs[spot.pack].pack.id;
    if (rest.empty()) {
      Range range{spot.offset};
      for (std::size_t i = block; i < blocks.size() && range.size < largest_range; ++i) {
        if (!share[i]) continue;
        if (entry.spots[i].pack != spot.pack || entry.spots[i].offset != range.offset + range.size) break;
        range.size += blocks[i].bytes + Sealer::overhead;
      }
      std::optional<std::string> got = bucket_.get(Names::pack(space, pack), range, cancelled);
      if (!got) {
        known_.forget(pack);
        throw Failure(Failure::Kind::damaged, "a pack of it has been deleted");
      }
      rest = fetched = std::move(*got);
    }
    const std::string_view sealed = rest.substr(0, bytes.size() + Sealer::overhead);
    rest.remove_prefix(sealed.size());
    if (sealer_.open(chunk_context(space, manifest.chunks[block]), sealed, bytes)) return;
    known_.forget(pack);
    delete_damaged(Names::pack(space, pack), cancelled);
  });
}

void Tier::fetch(const Entry& entry, const ChunkStore::Listed& snapshot, const Descriptor& file,
                 const Cancelled& cancelled) {
  const Manifest& manifest = snapshot.manifest;
  if (entry.spots.size() != manifest.chunks.size()) delete_damaged(entry.name, cancelled);
  std::vector<bool> wanted = not_in_store(snapshot);
  const Division division = divide(manifest.layout, bytes_of(manifest.layout, wanted), most_connections);
  std::vector<std::vector<bool>> shares = shares_of(manifest.layout, wanted, division.share_bytes);
  const std::size_t remote_shares = shares.size();
  wanted.flip();
  std::ranges::move(shares_of(manifest.layout, wanted, largest_transposed_share), std::back_inserter(shares));

  const Stopwatch watch;
  std::atomic<std::uint64_t> fetched = 0;
  const std::size_t sharing_at_start = ++fetches_;
  const ScopeExit learn_speed([&] {
    const auto sharing = static_cast<double>(std::max(sharing_at_start, fetches_--));  // the link
    const bool has_stalled = fetched < least_timed_bytes;
    if (remote_shares == 0 || (has_stalled && Seconds(watch.seconds()) < least_timed)) return;
    const std::scoped_lock lock(mutex_);
    if (steady_now() > speed_expires_) seconds_per_byte_ = router::Ratio();
    seconds_per_byte_.add(watch.seconds() / sharing, static_cast<double>(std::max(fetched.load(), least_range)));
    speed_expires_ = steady_now() + (has_stalled ? life_of_stall : life_of_bad_speed);
  });
  for_each(shares.size(), division.at_once, cancelled, [&](std::size_t i, const Cancelled& is_over) {
    const Semaphore::Pass pass = receiving_.enter(is_over);
    if (!pass || is_over()) throw Failure(Failure::Kind::cancelled, "it was called off");
    if (i < remote_shares) {
      fetch_share(entry, manifest, shares[i], file, is_over);
      fetched += bytes_of(manifest.layout, shares[i]);
      return;
    }
    ChunkStore::Reader reader(chunks_, snapshot.domain);
    write_blocks(file, manifest.layout, shares[i],
                 [&](std::size_t block, std::span<char> bytes) { reader.read(manifest.chunks[block], bytes); });
  });
}

}  // namespace warmline::workers::remote
