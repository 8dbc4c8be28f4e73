#include "router/store/rows.hpp"

#include <algorithm>
#include <charconv>
#include <ranges>
#include <set>

#include <fmt/format.h>

#include "router/store/codec.hpp"

namespace warmline::router {
namespace {

// A row is read whole, and searched from its start.
constexpr std::size_t largest_row = std::size_t{1} << 20U;
constexpr std::size_t most_entries_in_row = 1024;
constexpr std::size_t cached_row_bytes = std::size_t{8} << 20U;
constexpr std::size_t cached_row_overhead = 192;  // bytes
// An entry counts as at least this much of the budget, which keeps the directories to a few percent of it.
constexpr std::uint64_t least_entry_bytes = 512;

std::string family_name(std::uint32_t number) { return fmt::format("{}{:08x}", Database::appended_families, number); }
std::string directory_key(std::uint32_t number) { return family_name(number) + ":directory"; }
// There until a family has been compacted after an erasure, which a stop can cut short.
std::string erased_key(std::uint32_t number) { return "erased/" + family_name(number); }
std::string rows_prefix(std::uint32_t number) { return family_name(number) + ":row"; }
std::string row_key(std::uint32_t number, std::uint32_t row) {
  return fmt::format("{}{:08x}:row{:08x}", Database::appended_families, number, row);
}

std::uint32_t number_at_end(std::string_view name) {
  std::uint32_t number = 0;
  std::from_chars(name.end() - std::min<std::size_t>(name.size(), 8), name.end(), number, 16);
  return number;
}

void encode(const Rows::Entry& entry, std::string& row) {
  Encoder out(std::move(row));
  row = out(entry.table, entry.key, entry.used_s, entry.owner, entry.value).take();
}

void for_each_entry(std::string_view row, const auto& visit) {
  Decoder in(row);
  for (Rows::Entry entry; in(entry.table, entry.key, entry.used_s, entry.owner, entry.value);) visit(entry);
}

// Without those that a later entry of the row replaces.
std::vector<Rows::Entry> last_entries(std::string_view row) {
  std::vector<Rows::Entry> entries;
  std::map<std::tuple<Key, Rows::Table, std::string_view>, std::size_t> places;
  for_each_entry(row, [&](const Rows::Entry& entry) {
    const auto [place, is_new] = places.try_emplace({entry.key, entry.table, entry.owner}, entries.size());
    (is_new ? entries.emplace_back() : entries[place->second]) = entry;
  });
  return entries;
}

std::optional<std::string> last_value(std::string_view row, const Rows::Entry& wanted) {
  std::optional<std::string_view> found;
  for_each_entry(row, [&](const Rows::Entry& entry) {
    if (entry.key == wanted.key && entry.table == wanted.table && entry.owner == wanted.owner) found = entry.value;
  });
  return std::optional<std::string>(found);
}

// An expired text stays on the disk for this long at most. A long time to live still has a few dozen families.
Seconds span_of(Seconds ttl) { return std::clamp<Seconds>(std::chrono::hours(24), ttl / 32, ttl / 8); }

}  // namespace

Rows::Rows(Database& database) : database_(database), hasher_(database.secret()), recent_rows_(cached_row_bytes) {
  for (const std::string& name : database.families()) {
    if (name.starts_with(Database::appended_families)) load(number_at_end(name));
  }
  if (families_.empty()) families_[0];
}

Rows::~Rows() {
  for (const std::uint32_t number : numbers()) store_directory(number);
}

// The stored directory spares reading the rows that it covers.
void Rows::load(std::uint32_t number) {
  Family& family = families_[number];
  std::vector<Print> prints;
  std::vector<std::uint32_t> rows;
  const std::string stored = database_.get(directory_key(number)).value_or("");
  if (!Decoder(stored)(family.rows, family.oldest_s, family.newest_s, prints, rows) || prints.size() != rows.size()) {
    family = {};
    prints.clear();
  }
  family.listed_rows = family.rows;
  family.directory.reserve(prints.size());
  for (std::size_t i = 0; i < prints.size(); ++i) family.directory.emplace(prints[i], rows[i]);
  scan(number, family.rows, [&](std::uint32_t row, std::string_view bytes) {
    for_each_entry(bytes, [&](const Entry& entry) { note(family, entry, print_of(entry), row); });
    family.rows = row + 1;
    return true;
  });
}

// Not for the newest family while turns run: only that one changes without the upkeep's holder.
void Rows::store_directory(std::uint32_t number) {
  std::unique_lock lock(mutex_);
  Family& family = families_.at(number);
  end_row(*families_.find(number));
  if (std::exchange(family.listed_rows, family.rows) == family.rows) return;
  lock.unlock();
  std::vector<Print> prints;
  std::vector<std::uint32_t> rows;
  for (const auto& [print, row] : family.directory) {
    prints.push_back(print);
    rows.push_back(row);
  }
  database_.put(directory_key(number), Encoder()(family.rows, family.oldest_s, family.newest_s, prints, rows).take());
  database_.wait_while_behind(std::chrono::minutes(1));
}

Rows::Print Rows::print_of(const Entry& entry) const {
  const std::uint64_t hash = Digest(hasher_).add(entry.owner).add(entry.key).key().low;
  return Print{static_cast<std::uint32_t>(hash >> 32U), static_cast<std::uint32_t>(hash)}.of(entry.table);
}

void Rows::note(Family& family, const Entry& entry, Print print, std::uint32_t row) {
  family.directory[print] = row;
  if (entry.table != Table::record) return;
  family.oldest_s = std::min(family.oldest_s, entry.used_s);
  family.newest_s = std::max(family.newest_s, entry.used_s);
}

void Rows::append(Families::value_type& family, const Entry& entry, Print print) {
  Family& to = family.second;
  if (to.open_row.size() + entry.value.size() > largest_row || to.open_entries == most_entries_in_row) end_row(family);
  encode(entry, to.open_row);
  ++to.open_entries;
  note(to, entry, print, to.rows);
}

void Rows::end_row(Families::value_type& family) {
  auto& [number, own] = family;
  if (std::exchange(own.open_entries, 0) == 0) return;
  database_.put(row_key(number, own.rows++), own.open_row);
  own.open_row.clear();
  if (number != families_.rbegin()->first || own.open_row.capacity() > 2 * largest_row) own.open_row.shrink_to_fit();
}

void Rows::put(const Entry& entry, std::optional<std::uint32_t> family) {
  const Print print = print_of(entry);
  const std::scoped_lock lock(mutex_);
  append(family ? *families_.try_emplace(*family).first : *families_.rbegin(), entry, print);
}

void Rows::end_rows() {
  const std::scoped_lock lock(mutex_);
  for (Families::value_type& family : families_) end_row(family);
}

Rows::Families::value_type* Rows::latest_with(Print print) {
  for (Families::value_type& family : families_ | std::views::reverse) {
    if (family.second.directory.contains(print)) return &family;
  }
  return nullptr;
}

bool Rows::is_latest(std::uint32_t number, std::uint32_t row, Print print) {
  const std::scoped_lock lock(mutex_);
  const Families::value_type* latest = latest_with(print);
  return latest != nullptr && latest->first == number && latest->second.directory.at(print) == row;
}

std::shared_ptr<const std::string> Rows::read_row(std::uint32_t number, std::uint32_t row) {
  const Key name{number, row};
  if (auto known = recent_rows_.find(name)) return known;
  auto bytes = std::make_shared<const std::string>(database_.get(row_key(number, row)).value_or(""));
  if (!bytes->empty()) recent_rows_.put(name, bytes, bytes->size() + cached_row_overhead);
  return bytes;
}

std::optional<std::string> Rows::get(Table table, std::string_view owner, Key key) {
  const Entry wanted{table, owner, key};
  const Print print = print_of(wanted);
  std::unique_lock lock(mutex_);
  const Families::value_type* family = latest_with(print);
  if (family == nullptr) return std::nullopt;
  const std::uint32_t number = family->first;
  const std::uint32_t row = family->second.directory.at(print);
  if (row == family->second.rows) return last_value(family->second.open_row, wanted);
  lock.unlock();
  return last_value(*read_row(number, row), wanted);
}

void Rows::scan(std::uint32_t number, std::uint32_t first_row, const RowVisitor& visitor) {
  const auto visit = [&](std::string_view key, std::string_view bytes) { return visitor(number_at_end(key), bytes); };
  database_.scan(rows_prefix(number), visit, row_key(number, first_row));
}

std::vector<std::uint32_t> Rows::numbers() {
  const std::scoped_lock lock(mutex_);
  std::vector<std::uint32_t> all;
  for (const auto& [number, family] : families_) all.push_back(number);
  return all;
}

void Rows::begin_family_if_due(Limits limits, Seconds now) {
  const std::uint32_t number = numbers().back();
  const std::uint64_t stored_bytes = database_.size_bytes(family_name(number));
  {
    const std::scoped_lock lock(mutex_);
    const Family& newest = families_.at(number);
    const std::uint64_t bytes = std::max(stored_bytes, newest.directory.size() * least_entry_bytes);
    const bool is_due =
        bytes > limits.max_bytes / families_in_budget || now - Seconds(newest.oldest_s) > span_of(limits.ttl);
    if (newest.directory.empty() || !is_due) return;
    families_[number + 1];
  }
  store_directory(number);
  database_.empty_log();
}

// For a spelling or a text in the oldest family: the later family that has its record, unless one has it already.
Rows::Families::value_type* Rows::heir_of(Print print) {
  const Families::value_type* oldest = &*families_.begin();
  Families::value_type* heir = latest_with(print.of(Table::record));
  return heir != oldest && latest_with(print) == oldest ? heir : nullptr;
}

bool Rows::drop_oldest() {
  const auto& [number, family] = *families_.begin();
  std::set<std::uint32_t> needed_rows;
  for (const auto& [print, row] : family.directory) {
    if (print == print.of(Table::record)) continue;
    const std::scoped_lock lock(mutex_);
    if (heir_of(print) != nullptr) needed_rows.insert(row);
  }
  for (const std::uint32_t row : needed_rows) {
    const std::shared_ptr<const std::string> bytes = read_row(number, row);
    for (const Entry& entry : last_entries(*bytes)) {
      const Print print = print_of(entry);
      const std::scoped_lock lock(mutex_);
      Families::value_type* heir = heir_of(print);
      if (heir != nullptr && family.directory.at(print) == row) append(*heir, entry, print);
    }
    database_.wait_while_behind(std::chrono::minutes(1));
  }
  end_rows();
  if (!database_.drop(family_name(number))) return false;
  database_.erase(erased_key(number));
  std::unique_lock lock(mutex_);
  const auto dropped = families_.extract(families_.begin());
  lock.unlock();
  ages_.dropped_s = std::max<std::int64_t>(ages_.dropped_s, dropped.mapped().newest_s);
  return true;
}

Rows::Ages Rows::fit(Limits limits, std::uint64_t other_bytes, Seconds now) {
  const Semaphore::Pass alone = upkeep_.enter();
  begin_family_if_due(limits, now);
  while (true) {
    const std::uint64_t stored_bytes = other_bytes + database_.size_bytes(Database::appended_families);
    std::unique_lock lock(mutex_);
    std::uint64_t entries = 0;
    for (const auto& [number, family] : families_) entries += family.directory.size();
    const std::uint64_t bytes = std::max(stored_bytes, entries * least_entry_bytes);
    if (families_.size() == 1) return ages_;
    // The newest family is yet to grow.
    const bool is_full = bytes > limits.max_bytes - (limits.max_bytes / families_in_budget / 2);
    if (!is_full && now - Seconds(families_.begin()->second.newest_s) <= limits.ttl) {
      const auto middle = std::next(families_.begin(), (std::ssize(families_) / 2) - 1);
      if (bytes > limits.max_bytes / 2) ages_.old_s = middle->second.newest_s;
      return ages_;
    }
    lock.unlock();
    if (!drop_oldest()) return ages_;
  }
}

void Rows::visit_records(const std::function<void(const Entry&)>& visitor) {
  const Semaphore::Pass alone = upkeep_.enter();
  end_rows();
  for (const std::uint32_t number : numbers()) {
    scan(number, 0, [&](std::uint32_t row, std::string_view bytes) {
      for (const Entry& entry : last_entries(bytes)) {
        if (entry.table == Table::record && is_latest(number, row, print_of(entry))) visitor(entry);
      }
      return true;
    });
  }
}

std::size_t Rows::erase_if(const std::function<bool(const Entry&)>& is_unwanted, const Cancelled& stopping) {
  const Semaphore::Pass alone = upkeep_.enter();
  end_rows();
  std::size_t ended = 0;
  for (const std::uint32_t number : numbers()) {
    bool has_changed = false;
    scan(number, 0, [&](std::uint32_t row, std::string_view bytes) {
      std::string kept;
      std::vector<Print> erased;
      for_each_entry(bytes, [&](const Entry& entry) {
        is_unwanted(entry) ? erased.push_back(print_of(entry)) : encode(entry, kept);
      });
      if (erased.empty()) return !stopping();
      if (!std::exchange(has_changed, true)) {
        database_.put(erased_key(number), "1");
        database_.erase(directory_key(number));
      }
      kept.empty() ? database_.erase(row_key(number, row)) : database_.put(row_key(number, row), kept);
      database_.wait_while_behind(std::chrono::minutes(1));
      const std::scoped_lock lock(mutex_);
      Family& family = families_.at(number);
      family.listed_rows = 0;
      for (const Print print : erased) {
        const auto found = family.directory.find(print);
        if (found == family.directory.end() || found->second != row) continue;
        ended += print == print.of(Table::record) && latest_with(print)->first == number ? 1 : 0;
        family.directory.erase(found);
      }
      return !stopping();
    });
    if (!database_.get(erased_key(number))) continue;
    if (number != numbers().back()) store_directory(number);
    if (database_.compact(family_name(number))) database_.erase(erased_key(number));
  }
  recent_rows_.clear();
  return ended;
}

}  // namespace warmline::router
