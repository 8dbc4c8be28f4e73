#include "router/store/index.hpp"

#include <mutex>

#include "router/caches/generations.hpp"
#include "router/store/codec.hpp"
#include "router/store/rows.hpp"

namespace warmline::router {
namespace {

using Table = Rows::Table;

constexpr std::size_t cached_records = 200'000;
constexpr std::size_t cached_spelling_bytes = std::size_t{64} << 20U;
constexpr std::size_t spelling_entry_bytes = 192;
constexpr std::size_t max_text_deltas = 100'000;

// The records in memory are kept apart by tenant and model, as they are on disk.
std::uint64_t salt_of(std::string_view owner) { return std::hash<std::string_view>()(owner); }
Key salted(Key key, std::uint64_t salt) { return {key.high ^ salt, key.low}; }

template <typename Codec, typename R>
decltype(auto) fields(Codec&& codec, R& r) {
  return std::forward<Codec>(codec)(r.kv, r.spelling, r.reasoning, r.reply, r.alias, r.text, r.worker, r.tools,
                                    r.options, r.slot, r.process, r.depth, r.tokens, r.used_s, r.generated, r.replayed,
                                    r.has_reasoning, r.continued, r.cut, added_later, r.ordered, r.branches);
}

std::pair<std::string_view, std::string_view> tenant_and_model(std::string_view owner) {
  const std::size_t slash = owner.find('/');
  return {owner.substr(0, slash), owner.substr(slash + 1)};
}

}  // namespace

std::string encode_record(const Record& record) {
  Encoder bytes(sizeof record);
  return fields(bytes, record).take();
}

std::optional<Record> decode_record(std::string_view bytes) {
  Record record;
  return fields(Decoder(bytes), record) ? std::optional(record) : std::nullopt;
}

bool Selection::matches(std::string_view item_tenant, std::string_view item_model, Seconds used) const {
  return (!tenant || *tenant == item_tenant) && (!model || *model == item_model) &&
         (!used_before || used < *used_before);
}

struct Index::State {
  State(Database& store, Rows::Limits given) : database(store), limits(given), rows(store) {}

  // Needs the lock. A record that may have been dropped from the disk has to be looked for there.
  const Record* cached(Key key) {
    const Record* record = records.find(key);
    return record != nullptr && record->used_s > ages.dropped_s ? record : nullptr;
  }

  std::optional<Record> stored(std::string_view owner, Key key) {
    const std::optional<std::string> bytes = rows.get(Table::record, owner, key);
    return bytes ? decode_record(*bytes) : std::nullopt;
  }

  Database& database;
  const Rows::Limits limits;
  const Seconds touch_after = touch_interval(limits.ttl);
  Rows rows;
  RecentValues<std::string> spellings{cached_spelling_bytes};  // by their hash, so that none is ever stale
  std::mutex mutex;
  Generations<Record> records{cached_records};
  Rows::Ages ages;
};

Index::Index(Database& database, std::uint64_t max_bytes, Seconds ttl)
    : state_(std::make_unique<State>(database, Rows::Limits{max_bytes, ttl})) {}

Index::~Index() = default;

void Index::trim(Seconds now) {
  const Rows::Ages ages = state_->rows.fit(state_->limits, state_->database.size_bytes(Database::main_family), now);
  const std::scoped_lock lock(state_->mutex);
  state_->ages = ages;
}

std::size_t Index::purge(const Selection& selection, const Cancelled& stopping) {
  const auto is_selected = [&](const Rows::Entry& entry) {
    const auto [tenant, model] = tenant_and_model(entry.owner);
    if (!selection.matches(tenant, model, Seconds(entry.table == Table::record ? entry.used_s : 0))) return false;
    if (!selection.used_before) return true;
    return Seconds(state_->stored(entry.owner, entry.key).value_or(Record{}).used_s) < *selection.used_before;
  };
  const std::size_t deleted = state_->rows.erase_if(is_selected, stopping);
  state_->spellings.clear();
  const std::scoped_lock lock(state_->mutex);
  state_->records = Generations<Record>(cached_records);
  return deleted;
}

void Index::visit(const Selection& selection, const Visitor& visitor) {
  state_->rows.visit_records([&](const Rows::Entry& record) {
    const auto [tenant, model] = tenant_and_model(record.owner);
    if (selection.matches(tenant, model, Seconds(record.used_s))) visitor(tenant, model, Seconds(record.used_s));
  });
}

Index::Scope::Scope(Index& index, std::string_view tenant, std::string_view model, Seconds now)
    : index_(*index.state_),
      owner_(std::string(tenant).append("/").append(model)),
      salt_(salt_of(owner_)),
      now_s_(static_cast<std::uint32_t>(now.count())) {}

Index::Scope::~Scope() {
  if (has_put_) index_.rows.end_rows();
}

// Needs the lock. A full store may drop the older half of its records long before the usual interval is over.
bool Index::Scope::needs_touch(const Record& record) const {
  return age(record) > index_.touch_after || (record.used_s <= index_.ages.old_s && record.used_s < now_s_);
}

std::optional<Record> Index::Scope::find(Key key) {
  std::unique_lock lock(index_.mutex);
  const Record* known = index_.cached(salted(key, salt_));
  if (known == nullptr) {
    lock.unlock();
    const std::optional<Record> stored = index_.stored(owner_, key);
    if (!stored) return std::nullopt;
    lock.lock();
    known = index_.cached(salted(key, salt_));  // a put may have come meanwhile
    if (known == nullptr) known = &(index_.records[salted(key, salt_)] = *stored);
  }
  const Record record = *known;
  const bool is_due = needs_touch(record);
  lock.unlock();
  if (age(record) > index_.limits.ttl) return std::nullopt;
  if (is_due) put(key, record);
  return record;
}

void Index::Scope::find_run(const std::function<Key(const Record*)>& next) {
  const std::scoped_lock lock(index_.mutex);
  for (Key key = next(nullptr); key;) {
    const Record* record = index_.cached(salted(key, salt_));
    if (record == nullptr || needs_touch(*record)) return;
    key = next(record);
  }
}

void Index::Scope::put(Key key, const Record& record) {
  Record used = record;
  used.used_s = now_s_;
  has_put_ = true;
  index_.rows.put({Table::record, owner_, key, now_s_, encode_record(used)});
  const std::scoped_lock lock(index_.mutex);
  index_.records[salted(key, salt_)] = used;
}

std::optional<std::string> Index::Scope::spelling(Key key) { return index_.rows.get(Table::spelling, owner_, key); }

std::shared_ptr<const std::string> Index::Scope::checked_spelling(Key key, Key hash, const Hasher& hasher) {
  if (auto known = index_.spellings.find(salted(hash, salt_))) return known;
  auto stored = Records::checked_spelling(key, hash, hasher);
  if (stored) index_.spellings.put(salted(hash, salt_), stored, spelling_entry_bytes + stored->size());
  return stored;
}

void Index::Scope::put_spelling(Key key, std::string_view messages) {
  has_put_ = true;
  index_.rows.put({Table::spelling, owner_, key, 0, messages});
}

void Index::Scope::put_text(Key reply, const TextDelta& delta) {
  has_put_ = true;
  index_.rows.put({Table::text, owner_, reply, 0, Encoder()(delta.base, delta.keep, delta.added).take()});
}

bool Index::Scope::put_sampled(Key reply, Key hash, const TextDelta& delta, std::optional<Key> options) {
  std::optional<Record> record = find(reply);
  // Later turns were built on the earlier text of a reply that has been continued.
  if (!record || (record->continued && record->text && record->text != hash)) return false;
  put_text(reply, delta);
  record->text = hash;
  if (options) record->options = options->low;
  put(reply, *record);
  return true;
}

std::optional<std::string> Index::Scope::text(Key reply) {
  std::vector<TextDelta> deltas;
  for (Key at = reply; at; at = deltas.back().base) {
    if (deltas.size() == max_text_deltas) return std::nullopt;
    const std::optional<std::string> stored = index_.rows.get(Table::text, owner_, at);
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
