#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/time.hpp"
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

// Transcript records with their spellings and texts, in the database, with the recent records in memory. A spelling
// or text lives as long as the record of the same key. Thread-safe.
class Index {
 public:
  class Scope;

  Index(Database& database, std::uint64_t max_bytes, Seconds ttl);
  Index(const Index&) = delete;
  Index& operator=(const Index&) = delete;
  ~Index();

  // These block on the disk. They return how many records they deleted.
  std::size_t purge(const Selection& selection, const std::function<bool()>& stopping = never);
  std::size_t expire(Seconds now, const std::function<bool()>& stopping = never);
  // Deletes the least recently used records if the store is over its budget.
  std::size_t fit_budget(const std::function<bool()>& stopping = never);
  // Calls `visitor` for each selected record. It blocks on the disk.
  void visit(const Selection& selection,
             const std::function<void(std::string_view tenant, std::string_view model, Seconds used)>& visitor);

 private:
  struct Cache;

  static bool never() { return false; }
  std::optional<Record> cached(Key key);
  void cache(Key key, const Record& record, bool replace);
  void erase(std::string_view path);

  Database& database_;
  std::uint64_t max_bytes_;
  Seconds ttl_;
  Seconds touch_interval_;
  std::mutex mutex_;
  std::unique_ptr<Cache> cache_;
};

// One tenant's part of the index for one model, as of one moment.
class Index::Scope final : public Records {
 public:
  Scope(Index& index, std::string_view tenant, std::string_view model, Seconds now);

  std::optional<Record> find(Key key) override;
  void find_run(const std::function<Key(const Record*)>& next) override;
  std::optional<Record> find_fresh(Key key) override;
  std::optional<std::string> spelling(Key key) override;
  std::shared_ptr<const std::string> checked_spelling(Key key, Key hash, const Hasher& hasher) override;
  void put(Key key, const Record& record) override;
  void put_spelling(Key key, std::string_view messages) override;
  void erase(Key key);

  void put_text(Key reply, const TextDelta& delta);
  // Stores the text, and its `hash` in the reply's record. False if the record is gone, or keeps an earlier text.
  bool put_sampled(Key reply, Key hash, const TextDelta& delta);
  // Joins the deltas. The caller checks the result against the record's `text`.
  std::optional<std::string> text(Key reply);

 private:
  [[nodiscard]] std::string path(char table, Key key) const;
  [[nodiscard]] Seconds age(const Record& record) const { return Seconds(now_s_) - Seconds(record.used_s); }

  Index& index_;
  std::string prefix_;
  std::uint64_t salt_;
  std::uint32_t now_s_;
};

}  // namespace warmline::router
