// The index's entries, in rows that are only appended, and in column families that are dropped whole.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include <boost/unordered/unordered_flat_map.hpp>

#include "base/time.hpp"
#include "base/waits.hpp"
#include "router/store/database.hpp"
#include "transcript/keys/recent_values.hpp"

namespace warmline::router {

// What a turn stores goes into one row, which is one write. Each family has a directory in memory from keys to its
// rows, so a key that is not stored costs no read. A record lives as long as the family of its latest entry. The
// spelling and the text of the same key move there when their own family is dropped. Thread-safe.
class Rows {
 public:
  enum class Table : std::uint8_t { record, spelling, text };

  struct Entry {
    Table table = Table::record;
    std::string_view owner;  // the tenant, "/", and the model
    Key key;
    std::uint32_t used_s = 0;  // Unix time, of a record
    std::string_view value;
  };

  // When a family takes no more entries, and when it is dropped.
  struct Limits {
    std::uint64_t max_bytes = 0;
    Seconds ttl{};
  };

  // Records whose last use was at or before these times may be gone, and are in the older half.
  struct Ages {
    std::int64_t dropped_s = -1;
    std::int64_t old_s = -1;
  };

  static constexpr std::uint32_t families_in_budget = 8;

  // Blocks on the disk.
  explicit Rows(Database& database);
  Rows(const Rows&) = delete;
  Rows& operator=(const Rows&) = delete;
  ~Rows();

  // An entry can be read at once. It goes to the newest family, unless another is named.
  void put(const Entry& entry, std::optional<std::uint32_t> family = std::nullopt);
  // Hands all that was put to the database.
  void end_rows();
  [[nodiscard]] std::optional<std::string> get(Table table, std::string_view owner, Key key);

  // These block on the disk.
  // Begins a new family if it is time, and drops the oldest while they have expired or the rows are over the budget.
  // `other_bytes` count against the budget too.
  Ages fit(Limits limits, std::uint64_t other_bytes, Seconds now);
  // Calls `visitor` with the latest entry of each record.
  void visit_records(const std::function<void(const Entry&)>& visitor);
  // Takes the unwanted entries off the disk, and returns how many records that ends.
  std::size_t erase_if(const std::function<bool(const Entry&)>& is_unwanted, const Cancelled& stopping);

 private:
  // A hash of the owner and the key, with the table in its lowest bits. In halves, it leaves no padding beside a row.
  struct Print {
    std::uint32_t high = 0;
    std::uint32_t low = 0;

    [[nodiscard]] Print of(Table table) const { return {high, (low & ~3U) | static_cast<std::uint32_t>(table)}; }
    bool operator==(const Print&) const = default;
    friend std::size_t hash_value(Print print) { return (std::size_t{print.high} << 32U) | print.low; }
  };

  struct Family {
    boost::unordered_flat_map<Print, std::uint32_t> directory;  // to the latest row that has the entry
    std::uint32_t rows = 0;                                     // that the database has. The open one is the next
    std::uint32_t listed_rows = 0;                              // that its stored directory covers
    std::string open_row;
    std::size_t open_entries = 0;
    std::uint32_t oldest_s = UINT32_MAX;  // of its records' times of use
    std::uint32_t newest_s = 0;
  };
  using Families = std::map<std::uint32_t, Family>;  // the oldest first
  using RowVisitor = std::function<bool(std::uint32_t row, std::string_view bytes)>;

  [[nodiscard]] Print print_of(const Entry& entry) const;
  void load(std::uint32_t number);
  void scan(std::uint32_t number, std::uint32_t first_row, const RowVisitor& visitor);
  [[nodiscard]] std::shared_ptr<const std::string> read_row(std::uint32_t number, std::uint32_t row);
  [[nodiscard]] std::vector<std::uint32_t> numbers();
  void store_directory(std::uint32_t number);
  void begin_family_if_due(Limits limits, Seconds now);
  bool drop_oldest();
  [[nodiscard]] bool is_latest(std::uint32_t number, std::uint32_t row, Print print);
  // These need the lock.
  void append(Families::value_type& family, const Entry& entry, Print print);
  void end_row(Families::value_type& family);
  static void note(Family& family, const Entry& entry, Print print, std::uint32_t row);
  [[nodiscard]] Families::value_type* latest_with(Print print);
  [[nodiscard]] Families::value_type* heir_of(Print print);

  Database& database_;
  const Hasher hasher_;
  RecentValues<std::string> recent_rows_;
  Semaphore upkeep_;  // only its holder adds, drops or changes a family other than the newest
  std::mutex mutex_;
  Families families_;
  Ages ages_;
};

}  // namespace warmline::router
