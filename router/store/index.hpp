#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/time.hpp"
#include "base/waits.hpp"
#include "router/history/record.hpp"
#include "router/store/database.hpp"

namespace warmline::router {

// The prompt text that ends in a reply: the first `keep` bytes of an earlier reply's text, then `added`.
struct TextDelta {
  Key base;
  std::size_t keep = 0;
  std::string added;
};

// Which stored things a purge is about. An empty field matches everything.
struct Selection {
  std::optional<std::string> tenant;
  std::optional<std::string> model;
  std::optional<Seconds> used_before;

  [[nodiscard]] bool matches(std::string_view item_tenant, std::string_view item_model, Seconds used) const;
};

// A use is written down at most this often, so that a turn does not rewrite its whole history.
inline Seconds touch_interval(Seconds ttl) { return std::min<Seconds>(std::chrono::minutes(10), ttl / 16); }

// The stored form of a record.
[[nodiscard]] std::string encode_record(const Record& record);
[[nodiscard]] std::optional<Record> decode_record(std::string_view bytes);

// Transcript records with their spellings and texts, in the database, with the recent records in memory. A spelling
// or text lives as long as the record of the same key. Thread-safe.
class Index {
 public:
  class Scope;
  using Visitor = std::function<void(std::string_view tenant, std::string_view model, Seconds used)>;

  // It blocks on the disk, as do all of the calls below.
  Index(Database& database, std::uint64_t max_bytes, Seconds ttl);
  Index(const Index&) = delete;
  Index& operator=(const Index&) = delete;
  ~Index();

  // Drops what has expired, and the least recently used if the store is over its budget. Call it a few times a second.
  void trim(Seconds now);
  // Returns how many records it took off the disk.
  std::size_t purge(const Selection& selection, const Cancelled& stopping = [] { return false; });
  void visit(const Selection& selection, const Visitor& visitor);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// One tenant's part of the index for one model, as of one moment. What is put can be read at once, and is written as
// one row when the scope ends.
class Index::Scope final : public Records {
 public:
  Scope(Index& index, std::string_view tenant, std::string_view model, Seconds now);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() override;

  std::optional<Record> find(Key key) override;
  void find_run(const std::function<Key(const Record*)>& next) override;
  std::optional<std::string> spelling(Key key) override;
  std::shared_ptr<const std::string> checked_spelling(Key key, Key hash, const Hasher& hasher) override;
  void put(Key key, const Record& record) override;
  void put_spelling(Key key, std::string_view messages) override;

  void put_text(Key reply, const TextDelta& delta);
  // Stores the text, and its `hash` in the reply's record, with the digest of the template options that rendered it.
  // False if the record is gone, or keeps an earlier text.
  bool put_sampled(Key reply, Key hash, const TextDelta& delta, std::optional<Key> options = {});
  // Joins the deltas. The caller checks the result against the record's `text`.
  std::optional<std::string> text(Key reply);

 private:
  [[nodiscard]] bool needs_touch(const Record& record) const;
  [[nodiscard]] Seconds age(const Record& record) const { return Seconds(now_s_) - Seconds(record.used_s); }

  State& index_;
  std::string owner_;
  std::uint64_t salt_;
  std::uint32_t now_s_;
  std::atomic<bool> has_put_ = false;
};

}  // namespace warmline::router
