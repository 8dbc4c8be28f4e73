#include "router/store/index.hpp"

#include <algorithm>
#include <map>

#include "router/caches/generations.hpp"
#include "router/store/codec.hpp"
#include "router/store/key_filter.hpp"
#include "transcript/keys/recent_values.hpp"

namespace warmline::router {
namespace {

// A path is a table's letter, "/", the tenant, "/", the model, and the key's 16 bytes.
constexpr char records_table = 'r';
constexpr char spellings_table = 's';
constexpr char texts_table = 't';

constexpr const char* expired_since_key = "expired-since";

constexpr std::size_t cached_records = 200'000;
constexpr std::size_t cached_spelling_bytes = std::size_t{64} << 20U;
constexpr std::size_t spelling_entry_bytes = 192;
// A use is written down at most this often, so that a turn does not rewrite its whole history.
constexpr Seconds max_touch_interval = std::chrono::minutes(10);
constexpr double budget_share_kept = 0.8;
constexpr std::size_t max_text_deltas = 100'000;

// The records in memory are kept apart by tenant and model, as they are on disk.
std::uint64_t salt_of(std::string_view prefix) { return std::hash<std::string_view>()(prefix); }
Key salted(Key key, std::uint64_t salt) { return {key.high ^ salt, key.low}; }

template <typename Codec, typename R>
decltype(auto) fields(Codec&& codec, R& r) {
  return std::forward<Codec>(codec)(r.kv, r.spelling, r.reasoning, r.reply, r.alias, r.text, r.worker, r.tools,
                                    r.options, r.slot, r.process, r.depth, r.tokens, r.used_s, r.generated, r.replayed,
                                    r.has_reasoning, r.continued, r.cut, added_later, r.ordered);
}

std::optional<Record> decode(std::string_view bytes) {
  Record record;
  return fields(Decoder(bytes), record) ? std::optional(record) : std::nullopt;
}

std::pair<std::string_view, std::string_view> tenant_and_model(std::string_view path) {
  const std::string_view names = path.substr(2, path.size() - 2 - sizeof(Key));
  const std::size_t slash = names.find('/');
  return {names.substr(0, slash), names.substr(slash + 1)};
}

bool selects(const Selection& selection, std::string_view path, const Record& record) {
  const auto [tenant, model] = tenant_and_model(path);
  return selection.matches(tenant, model, Seconds(record.used_s));
}

// Calls `visit(path, record)` for each stored record, until `stopping`. A record that cannot be read is blank.
void scan_records(Database& database, const std::function<bool()>& stopping, const auto& visit) {
  database.scan(std::string{records_table, '/'}, [&](std::string_view path, std::string_view value) {
    visit(path, decode(value).value_or(Record{}));
    return !stopping();
  });
}

}  // namespace

bool Selection::matches(std::string_view item_tenant, std::string_view item_model, Seconds used) const {
  return (!tenant || *tenant == item_tenant) && (!model || *model == item_model) &&
         (!used_before || used < *used_before);
}

struct Index::Cache {
  KeyFilter written;  // since the start
  Generations<Record> records{cached_records};
  RecentValues<std::string> spellings{cached_spelling_bytes};  // by their hash, so that none is ever stale
};

Index::Index(Database& database, std::uint64_t max_bytes, Seconds ttl)
    : database_(database),
      max_bytes_(max_bytes),
      ttl_(ttl),
      touch_interval_(std::min(max_touch_interval, ttl / 16)),
      cache_(std::make_unique<Cache>()) {}

Index::~Index() = default;

std::optional<Record> Index::cached(Key key) {
  const std::scoped_lock lock(mutex_);
  const Record* record = cache_->records.find(key);
  return record != nullptr ? std::optional(*record) : std::nullopt;
}

void Index::cache(Key key, const Record& record, bool replace) {
  const std::scoped_lock lock(mutex_);
  if (replace) cache_->written.add(key);
  if (replace || cache_->records.peek(key) == nullptr) cache_->records[key] = record;
}

void Index::erase(std::string_view path) {
  for (const char table : {records_table, spellings_table, texts_table})
    database_.erase(table + std::string(path.substr(1)));
  Key key;
  Decoder(path.substr(path.size() - sizeof key))(key);
  key = salted(key, salt_of(path.substr(1, path.size() - 1 - sizeof key)));
  const std::scoped_lock lock(mutex_);
  cache_->records.erase(key);
}

std::size_t Index::purge(const Selection& selection, const std::function<bool()>& stopping) {
  std::size_t deleted = 0;
  scan_records(database_, stopping, [&](std::string_view path, const Record& record) {
    if (!selects(selection, path, record)) return;
    erase(path);
    if (++deleted % 50'000 == 0) database_.flush();
  });
  if (deleted != 0) cache_->spellings.clear();
  if (selection.used_before) return deleted;
  // A turn that was under way during an earlier purge may have left a spelling or a text without its record.
  for (const char table : {spellings_table, texts_table}) {
    database_.scan(std::string{table, '/'}, [&](std::string_view path, std::string_view) {
      if (selects(selection, path, {})) erase(path);
      return !stopping();
    });
  }
  return deleted;
}

void Index::visit(const Selection& selection,
                  const std::function<void(std::string_view, std::string_view, Seconds)>& visitor) {
  scan_records(database_, never, [&](std::string_view path, const Record& record) {
    const auto [tenant, model] = tenant_and_model(path);
    if (selects(selection, path, record)) visitor(tenant, model, Seconds(record.used_s));
  });
}

std::size_t Index::expire(Seconds now, const std::function<bool()>& stopping) {
  const std::size_t deleted = purge({.used_before = now - ttl_}, stopping);
  // Only a full compaction takes deleted texts off the disk, and it writes all the others again. So it waits a day.
  Seconds first_deleted{};
  if (!Decoder(database_.get(expired_since_key).value_or(""))(first_deleted)) {
    if (deleted != 0) database_.put(expired_since_key, Encoder()(now).take());
  } else if (now - first_deleted >= std::chrono::hours(24)) {
    database_.compact();
    if (!stopping()) database_.erase(expired_since_key);
  }
  return deleted;
}

std::size_t Index::fit_budget(const std::function<bool()>& stopping) {
  if (database_.size_bytes() <= max_bytes_) return 0;
  database_.compact();
  if (stopping()) return 0;
  const auto size = static_cast<double>(database_.size_bytes());
  const double excess = 1 - (budget_share_kept * static_cast<double>(max_bytes_) / size);
  if (excess <= 0) return 0;

  std::map<std::uint32_t, std::size_t> by_use;
  double to_delete = 0;
  scan_records(database_, stopping, [&](std::string_view, const Record& record) {
    ++by_use[record.used_s];
    to_delete += excess;
  });
  Seconds cutoff{};
  for (auto at = by_use.begin(); at != by_use.end() && to_delete > 0; ++at) {
    to_delete -= static_cast<double>(at->second);
    cutoff = Seconds(at->first + 1);
  }
  const std::size_t deleted = purge({.used_before = cutoff}, stopping);
  database_.compact();
  return deleted;
}

Index::Scope::Scope(Index& index, std::string_view tenant, std::string_view model, Seconds now)
    : index_(index),
      prefix_(std::string("/").append(tenant).append("/").append(model)),
      salt_(salt_of(prefix_)),
      now_s_(static_cast<std::uint32_t>(now.count())) {}

std::string Index::Scope::path(char table, Key key) const {
  std::string out(1 + prefix_.size() + sizeof key, table);
  prefix_.copy(&out[1], prefix_.size());
  std::memcpy(&out[1 + prefix_.size()], &key, sizeof key);
  return out;
}

std::optional<Record> Index::Scope::find(Key key) {
  std::optional<Record> record = index_.cached(salted(key, salt_));
  if (!record) {
    const std::optional<std::string> stored = index_.database_.get(path(records_table, key));
    record = stored ? decode(*stored) : std::nullopt;
    if (!record) return std::nullopt;
    index_.cache(salted(key, salt_), *record, false);
  }
  if (age(*record) > index_.ttl_) return std::nullopt;
  if (age(*record) > index_.touch_interval_) put(key, *record);
  return record;
}

void Index::Scope::find_run(const std::function<Key(const Record*)>& next) {
  const std::scoped_lock lock(index_.mutex_);
  for (Key key = next(nullptr); key;) {
    const Record* record = index_.cache_->records.find(salted(key, salt_));
    if (record == nullptr || age(*record) > index_.touch_interval_) return;
    key = next(record);
  }
}

std::optional<Record> Index::Scope::find_fresh(Key key) {
  std::unique_lock lock(index_.mutex_);
  if (!index_.cache_->written.may_contain(salted(key, salt_))) return std::nullopt;
  lock.unlock();
  return find(key);
}

void Index::Scope::put(Key key, const Record& record) {
  Record used = record;
  used.used_s = now_s_;
  index_.cache(salted(key, salt_), used, true);
  Encoder bytes(sizeof used);
  fields(bytes, used);
  index_.database_.put(path(records_table, key), bytes.take());
}

void Index::Scope::erase(Key key) { index_.erase(path(records_table, key)); }

std::optional<std::string> Index::Scope::spelling(Key key) { return index_.database_.get(path(spellings_table, key)); }

std::shared_ptr<const std::string> Index::Scope::checked_spelling(Key key, Key hash, const Hasher& hasher) {
  RecentValues<std::string>& recent = index_.cache_->spellings;
  if (auto known = recent.find(salted(hash, salt_))) return known;
  auto stored = Records::checked_spelling(key, hash, hasher);
  if (stored) recent.put(salted(hash, salt_), stored, spelling_entry_bytes + stored->size());
  return stored;
}

void Index::Scope::put_spelling(Key key, std::string_view messages) {
  index_.database_.put(path(spellings_table, key), messages);
}

void Index::Scope::put_text(Key reply, const TextDelta& delta) {
  index_.database_.put(path(texts_table, reply), Encoder()(delta.base, delta.keep, delta.added).take());
}

bool Index::Scope::put_sampled(Key reply, Key hash, const TextDelta& delta) {
  std::optional<Record> record = find(reply);
  // Later turns were built on the earlier text of a reply that has been continued.
  if (!record || (record->continued && record->text && record->text != hash)) return false;
  put_text(reply, delta);
  record->text = hash;
  put(reply, *record);
  return true;
}

std::optional<std::string> Index::Scope::text(Key reply) {
  std::vector<TextDelta> deltas;
  for (Key at = reply; at; at = deltas.back().base) {
    if (deltas.size() == max_text_deltas) return std::nullopt;
    const std::optional<std::string> stored = index_.database_.get(path(texts_table, at));
    TextDelta& delta = deltas.emplace_back();
    if (!stored || !Decoder(*stored)(delta.base, delta.keep, delta.added)) return std::nullopt;
  }
  std::string text;
  for (; !deltas.empty(); deltas.pop_back()) {
    if (deltas.back().keep > text.size()) return std::nullopt;
    text.erase(deltas.back().keep).append(deltas.back().added);
  }
  return text;
}

}  // namespace warmline::router
