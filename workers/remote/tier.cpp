#include "workers/remote/tier.hpp"

#include <algorithm>

#include "telemetry/log.hpp"
#include "telemetry/metric_names.hpp"

// Finding a conversation, and what the tier's other parts share.
namespace warmline::workers::remote {
namespace {

constexpr std::size_t most_listed_kin = 3000;
// More than a few that open alike are separate conversations, as under a prompt with examples.
constexpr std::size_t most_kin = 4;
constexpr Seconds least_time_down{1};
constexpr Seconds most_time_down{60};

}  // namespace

struct Tier::Picked {
  std::string name;
  std::string bytes;
  bool is_own = true;
};

std::shared_ptr<Objects> objects_at(std::string_view remote) {
  const config::RemotePlace place = config::parse_remote(remote);
  return place.bucket.empty() ? objects_in_folder(place.path)
                              : objects_in_s3(config::s3_access(place.bucket, config::process_env), place.path);
}

Tier::Tier(const config::Config& config, std::shared_ptr<Objects> objects, router::Database& database,
           ChunkStore& chunks, Metrics& metrics, Pool& pool)
    : config_(config.snapshots),
      ttl_(std::min(config.snapshots.ttl, config.index.ttl)),
      sealer_(config.cluster.secret),
      bucket_(std::move(objects), names_.root(), metrics),
      known_(database),
      chunks_(chunks),
      metrics_(metrics),
      pool_(pool) {}

// A tier that fails again soon after it was back is left alone for longer each time.
void Tier::mark_down(std::string_view cause) {
  const std::scoped_lock lock(mutex_);
  const Seconds now = steady_now();
  if (is_up_.exchange(false)) {
    log::warn("the remote tier is out of use for now: {}", cause);
  } else if (now < next_look_) {
    return;
  }
  const bool is_again = now - std::exchange(went_down_, now) < 5 * most_time_down;
  time_down_ = std::clamp(is_again ? 2 * time_down_ : Seconds(), least_time_down, most_time_down);
  next_look_ = now + time_down_;
}

Cancelled Tier::until_purge(Cancelled also) const {
  const std::scoped_lock lock(mutex_);
  return [is_purging = is_purging_, other = std::move(also)] { return *is_purging || (other && other()); };
}

void Tier::for_each(std::size_t count, std::size_t at_once, const Cancelled& cancelled,
                    const std::function<void(std::size_t, const Cancelled&)>& work) {
  std::atomic<std::size_t> next = 0;
  std::atomic<bool> has_failed = false;
  const Cancelled is_over = [&] { return has_failed || (cancelled && cancelled()); };
  run_together(pool_, std::min(count, at_once), [&] {
    try {
      for (std::size_t i = next++; i < count && !has_failed; i = next++) work(i, is_over);
    } catch (const std::runtime_error&) {
      if (!has_failed.exchange(true)) throw;
    }
  });
}

void Tier::delete_damaged(const std::string& name, const Cancelled& cancelled) {
  metrics_.add(metric::remote_operations, {"get", "damaged"});
  bucket_.erase(name, cancelled);
  throw Failure(Failure::Kind::damaged, fmt::format("its object {} was damaged, and is deleted", name));
}

// The tier mostly has a conversation as of the request before, and one GET then spares the listing.
std::optional<Tier::Picked> Tier::pick(const std::vector<std::string>& names, bool takes_kin,
                                       const Cancelled& cancelled) {
  const auto read = [&](const std::string& name, bool is_own) -> std::optional<Picked> {
    std::optional<std::string> bytes = bucket_.get(name, {0, Entry::largest}, cancelled);
    return bytes ? std::optional(Picked{name, std::move(*bytes), is_own}) : std::nullopt;
  };
  if (std::optional<Picked> likeliest = read(names.at(names.size() > 1 ? 1 : 0), true)) return likeliest;
  if (names.size() == 1 && !takes_kin) return std::nullopt;
  std::vector<Object> kin = bucket_.list(Names::family_of(names[0]), cancelled, most_listed_kin);
  std::erase_if(kin, [&](const Object& object) { return object.name.size() != names[0].size(); });  // drafts
  std::ranges::sort(kin, {}, &Object::name);
  for (const std::string& name : names) {
    if (std::ranges::binary_search(kin, name, {}, &Object::name)) return read(name, true);
  }
  if (!takes_kin || kin.empty() || kin.size() > most_kin) return std::nullopt;
  return read(std::ranges::max(kin, {}, &Object::modified).name, false);
}

std::optional<Tier::Found> Tier::open_entry(const Picked& picked, const Cancelled& cancelled) {
  std::optional<Entry> entry = Entry::open(sealer_, picked.name, picked.bytes);
  if (!entry) delete_damaged(picked.name, cancelled);
  if (unix_now() - entry->summary.used > ttl_) return std::nullopt;
  return Found{std::move(*entry), picked.is_own};
}

std::optional<Tier::Found> Tier::find(const Trail& trail, bool takes_kin, const Cancelled& cancelled) {
  const std::optional<Picked> picked = pick(names_.entries(trail), takes_kin, cancelled);
  return picked ? open_entry(*picked, cancelled) : std::nullopt;
}

// A front's latest request may not have got as far as the tier, and the front knows no earlier one.
std::optional<Tier::Found> Tier::find(const Alias& alias, const Cancelled& cancelled) {
  const std::optional<Picked> picked = pick({names_.alias(alias)}, true, cancelled);
  if (!picked) return std::nullopt;
  const std::optional<std::string> name = sealer_.open(picked->name, picked->bytes);
  if (!name) delete_damaged(picked->name, cancelled);
  std::optional<Picked> named = pick({*name}, false, cancelled);
  if (!named) return std::nullopt;
  named->is_own = picked->is_own;
  return open_entry(*named, cancelled);
}

void Tier::learn(const Entry& entry, const Manifest& manifest) {
  if (entry.spots.size() != manifest.chunks.size()) return;
  std::vector<KnownChunks::Table> tables(entry.summary.packs.size());
  for (std::size_t i = 0; i < entry.spots.size(); ++i)
    tables[entry.spots[i].pack].emplace_back(manifest.chunks[i], entry.spots[i].offset);
  for (std::size_t i = 0; i < tables.size(); ++i)
    known_.add(Names::space_of(entry.name), entry.summary.packs[i].pack, tables[i], unix_now());
}

}  // namespace warmline::workers::remote
