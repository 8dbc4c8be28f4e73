#include "proxy/migration.hpp"

#include <deque>
#include <ranges>
#include <unordered_map>

#include <re2/re2.h>
#include <xxhash.h>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "router/store/codec.hpp"
#include "router/store/response_index.hpp"
#include "router/store/rows.hpp"
#include "telemetry/log.hpp"
#include "transcript/json/document.hpp"
#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"
#include "transcript/keys/canonical.hpp"
#include "workers/model_settings.hpp"
#include "workers/snapshots/manager.hpp"

// Format 1 has a key for each record, spelling and text: "r", "s" or "t", then "/", the tenant, "/", the model, and
// the key's 16 bytes. A stored Response is a blank record with a spelling. A snapshot is one whole file.
namespace warmline::proxy {
namespace {

using router::Database;
using router::Record;
using router::Rows;

constexpr const char* ages_key = "migration";  // there while one is under way
constexpr std::size_t records_in_step = 256;

struct Stored {
  [[nodiscard]] std::string path(char table) const {
    return fmt::format("{}/{}{}", table, owner, router::Encoder()(key).take());
  }
  [[nodiscard]] std::string tenant() const { return owner.substr(0, owner.find('/')); }
  [[nodiscard]] std::string model() const { return owner.substr(owner.find('/') + 1); }

  std::string owner;
  Key key;
  Record record;
};

void scan_records(Database& database, const std::function<void(const Stored&)>& visit) {
  database.scan("r/", [&](std::string_view path, std::string_view value) {
    const std::optional<Record> record = router::decode_record(value);
    if (!record || path.size() < 2 + sizeof(Key)) return true;
    Stored stored{std::string(path.substr(2, path.size() - 2 - sizeof(Key))), {}, *record};
    router::Decoder(path.substr(path.size() - sizeof(Key)))(stored.key);
    visit(stored);
    return true;
  });
}

// In the keys of the first release, each match of a volatile pattern left a sign in a system text. Today it leaves
// none. A key cannot be changed, since all later ones are chained to it, so today's key becomes its alias.
class SignedKeys {
 public:
  SignedKeys(const config::Drift& drift, const Hasher& hasher)
      : hasher_(hasher), today_(workers::drift_rules_of(drift)), reminders_({}, drift.moving_reminders, false) {
    for (const std::string& pattern : drift.volatile_system) patterns_.emplace_back(pattern);
    if (drift.date_lines) patterns_.emplace_back(std::string(date_line_pattern));
  }

  void note(const Stored& stored, const Database& database) {
    const Record& record = stored.record;
    used_.emplace(stored.key, record.used_s);
    if (record.kv == chain(hasher_, stored.key, record.spelling)) return roots_.push_back(stored.key);
    if (record.continued) continued_.push_back(stored.key);
    // A masked text is kept under a record of its own.
    if (record.spelling && !record.generated && !record.replayed) note_text(database.get(stored.path('s')));
  }

  // Nothing names a link's parent, so parents are tried: first through the opening system texts, then all the rest.
  void add_aliases(const std::string& owner, Database& database) {
    constexpr std::size_t most_tries = 500'000'000;  // about ten seconds
    for (std::vector<Key> parents = roots_; !parents.empty();) parents = children_of(parents, owner, database);
    std::erase_if(digests_, [](const auto& both) { return both.first == both.second; });
    if (digests_.size() * continued_.size() <= most_tries)
      return static_cast<void>(children_of(continued_, owner, database));
    log::warn(
        "{}: conversations in which drift.volatile_system matches a system message after the first will be prefilled "
        "once more",
        owner);
  }

 private:
  [[nodiscard]] std::string with_signs(json::Value text) const {
    const std::optional<std::string> masked = reminders_.mask(Role::system, text.escaped());
    std::string plain = json::unescape(masked && !masked->empty() ? *masked : text.escaped());
    for (const RE2& pattern : patterns_) RE2::GlobalReplace(&plain, pattern, "\x01");
    return json::quote(plain);
  }

  [[nodiscard]] std::string content_with_signs(json::Value content) const {
    if (!content.is_array()) return with_signs(content);
    json::Array parts;
    for (const json::Value part : content) parts.raw(part_text(part) ? with_signs(part_text(part)) : part.raw());
    return parts.str();
  }

  [[nodiscard]] Key digest_of(std::string_view messages, const DriftRules& rules) const {
    const json::Document request(fmt::format(R"({{"messages":[{}]}})", messages));
    const Link link = canonicalize(Transcript(request.root(), SIZE_MAX), hasher_, rules, "", "").links.front();
    return link.role == Role::system ? link.digest : Key{};
  }

  void note_text(const std::optional<std::string>& spelling) {
    const json::Document messages = json::Document::of_elements(spelling.value_or(""));
    try {
      const Key today = digest_of(spelling.value_or(""), today_);
      if (!today) return;
      json::Array signed_messages;
      for (const json::Value message : messages.root())
        signed_messages.add(json::Object(message, {"content"}).raw("content", content_with_signs(message["content"])));
      digests_.emplace(digest_of(signed_messages.elements(), reminders_), today);
    } catch (const Error&) {
      return;  // it is no list of messages
    }
  }

  std::vector<Key> children_of(const std::vector<Key>& parents, const std::string& owner, Database& database) {
    std::vector<Key> children;
    for (const Key parent : parents) {
      for (const auto& [with_signs, today] : digests_) {
        const auto child = used_.find(chain(hasher_, parent, with_signs));
        if (child == used_.end()) continue;
        children.push_back(child->first);
        const Stored alias{owner, chain(hasher_, parent, today), {.alias = child->first, .used_s = child->second}};
        // Where two texts have become one, the key goes to the one that was used last.
        const auto [taken, is_free] = used_.emplace(alias.key, alias.record.used_s);
        if (is_free || std::exchange(taken->second, std::max(taken->second, alias.record.used_s)) < alias.record.used_s)
          database.put(alias.path('r'), router::encode_record(alias.record));
      }
    }
    return children;
  }

  const Hasher& hasher_;
  DriftRules today_;
  DriftRules reminders_;
  std::deque<RE2> patterns_;
  std::unordered_map<Key, std::uint32_t, KeyHash> used_;  // by the key of each record
  std::vector<Key> roots_;
  std::vector<Key> continued_;
  std::map<Key, Key> digests_;  // from the one with signs to today's
};

void alias_signed_keys(Database& database, const config::Config& config) {
  const Hasher hasher(database.secret());
  std::map<std::string, SignedKeys> by_owner;
  scan_records(database, [&](const Stored& stored) {
    const auto model = std::ranges::find(config.models, stored.model(), &config::Model::name);
    if (model == config.models.end() || (!model->drift.date_lines && model->drift.volatile_system.empty())) return;
    by_owner.try_emplace(stored.owner, model->drift, hasher).first->second.note(stored, database);
  });
  for (auto& [owner, keys] : by_owner) keys.add_aliases(owner, database);
}

// The times of use that part the records into equal families, so that the budget drops the oldest first.
std::vector<std::uint32_t> family_ages(Database& database) {
  std::vector<std::uint32_t> times;
  scan_records(database, [&](const Stored& stored) { times.push_back(stored.record.used_s); });
  std::ranges::sort(times);
  std::vector<std::uint32_t> ages;
  for (std::size_t part = 1; part < Rows::families_in_budget && !times.empty(); ++part)
    ages.push_back(times[part * times.size() / Rows::families_in_budget]);
  return ages;
}

// The database writes in order, so a key is never erased before the row that replaces it is there.
void move_records(Database& database, const config::Config& config, const std::vector<std::uint32_t>& ages) {
  Rows rows(database);
  router::ResponseIndex responses(database, 0, config.index.ttl);
  std::vector<Stored> moved;
  const std::uint64_t errors = database.errors();
  const auto end_step = [&] {
    rows.end_rows();
    database.wait_while_behind(std::chrono::hours(1));
    if (database.errors() != errors)
      throw std::runtime_error("the store cannot be converted to format 2: make room on its disk, and start again");
    for (const Stored& stored : std::exchange(moved, {})) {
      for (const char table : {'r', 's', 't'}) database.erase(stored.path(table));
    }
  };
  scan_records(database, [&](const Stored& stored) {
    const Record& record = stored.record;
    const std::optional<std::string> spelling = database.get(stored.path('s'));
    const auto family = static_cast<std::uint32_t>(std::ranges::lower_bound(ages, record.used_s) - ages.begin());
    if (spelling && !record.kv) {
      responses.put(stored.tenant(), stored.key, stored.model(), *spelling, Seconds(record.used_s));
    } else {
      if (spelling) rows.put({Rows::Table::spelling, stored.owner, stored.key, 0, *spelling}, family);
      if (const auto text = record.text ? database.get(stored.path('t')) : std::nullopt)
        rows.put({Rows::Table::text, stored.owner, stored.key, 0, *text}, family);
      rows.put({Rows::Table::record, stored.owner, stored.key, record.used_s, router::encode_record(record)}, family);
    }
    moved.push_back(stored);
    if (moved.size() == records_in_step || database.is_behind()) end_step();
  });
  end_step();
}

bool has_checksum(const Descriptor& file, const router::Snapshot& snapshot) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(), XXH3_freeState);
  if (!state) throw std::bad_alloc();
  XXH3_64bits_reset(state.get());
  std::string piece;
  for (std::uint64_t at = 0; at < snapshot.bytes; at += piece.size()) {
    piece.resize(std::min(snapshot.bytes - at, config::mib));
    workers::read_at(file, at, piece);
    XXH3_64bits_update(state.get(), piece.data(), piece.size());
  }
  return XXH3_64bits_digest(state.get()) == snapshot.whole_file_checksum;
}

std::deque<router::Snapshot> most_useful_first(const std::vector<router::Snapshot>& snapshots) {
  router::Catalog catalog(Seconds::max());
  for (const router::Snapshot& snapshot : snapshots) catalog.add(snapshot, {});
  std::deque<router::Snapshot> ranked;
  for (const Key key : catalog.least_useful_first(unix_now())) ranked.push_front(*catalog.find(key));
  return ranked;
}

}  // namespace

void migrate_index(Database& database, const config::Config& config) {
  std::vector<std::uint32_t> ages;
  const bool is_begun = router::Decoder(database.get(ages_key).value_or(""))(ages);
  if (!is_begun) ages = family_ages(database);
  if (ages.empty()) return;
  log::info("converting the index to format 2");
  if (!is_begun) alias_signed_keys(database, config);
  database.put(ages_key, router::Encoder()(ages).take());
  move_records(database, config, ages);
  for (const char* table : {"r/", "s/", "t/"}) {
    database.scan(table, [&](std::string_view path, std::string_view) {
      database.erase(path);
      return true;
    });
  }
  database.compact(Database::main_family);
  database.erase(ages_key);
}

void migrate_snapshots(workers::SnapshotStore& store, Database& database, const Hasher& hasher) {
  const auto path_of = [&](Key key) { return store.files.path(workers::SnapshotFiles::Kind::whole, key); };
  std::vector<router::Snapshot> old = router::FleetStore(database, hasher).snapshots();
  std::erase_if(old, [&](const router::Snapshot& snapshot) { return !workers::plain_size(path_of(snapshot.key)); });
  if (!old.empty()) log::info("converting {} snapshots to format 2", old.size());
  for (std::deque<router::Snapshot> left = most_useful_first(old); !left.empty(); left.pop_front()) {
    const router::Snapshot& snapshot = left.front();
    // Format 1 could fill a disk with dead states, and a conversion needs room for its chunks.
    const std::uint64_t needed = snapshot.bytes + workers::SnapshotStore::disk_reserve;
    std::uint64_t within_reach = store.files.free_bytes();
    for (const router::Snapshot& other : left | std::views::drop(1)) within_reach += other.bytes;
    while (left.size() > 1 && within_reach >= needed && store.files.free_bytes() < needed) {
      log::warn("snapshot {} is deleted: the disk is full", left.back().key.hex());
      store.discard(left.back().key);
      left.pop_back();
    }
    try {
      const Descriptor file = workers::open_plain(path_of(snapshot.key), O_RDONLY);
      if (workers::plain_size(path_of(snapshot.key)) != snapshot.bytes || !has_checksum(file, snapshot)) {
        log::warn("snapshot {} is deleted: its size or its checksum is wrong", snapshot.key.hex());
        store.discard(snapshot.key);
        continue;
      }
      workers::store_file(store, snapshot, file, std::nullopt);
      if (database.sync_within(std::chrono::minutes(1))) ::unlink(path_of(snapshot.key).c_str());
    } catch (const std::runtime_error& error) {
      log::warn("snapshot {} was not converted, and the next start will try again: {}", snapshot.key.hex(),
                error.what());
    }
  }
}

}  // namespace warmline::proxy
