#include "router/store/response_index.hpp"

#include <utility>

#include <fmt/format.h>

#include "router/store/codec.hpp"

namespace warmline::router {
namespace {

// A use rewrites only the small head.
struct Head {
  std::string tenant;
  Key key;
  std::string model;
  std::int64_t bytes = 0;
  Seconds used{};

  static std::optional<Head> decode(std::string_view stored) {
    Head h;
    return Decoder(stored)(h.tenant, h.key, h.model, h.bytes, h.used) ? std::optional(h) : std::nullopt;
  }
  [[nodiscard]] std::string encode() const { return Encoder()(tenant, key, model, bytes, used).take(); }
};

// A key is a hash of the tenant too.
std::string heads_prefix() { return fmt::format("{}:head/", Database::text_family); }
std::string head_path(Key key) { return heads_prefix() + key.hex(); }
std::string text_path(Key key) { return fmt::format("{}:text/{}", Database::text_family, key.hex()); }

// There while deleted texts may be on the disk.
constexpr const char* has_deleted_key = "deleted-responses";

void erase_both(Database& database, Key key) {
  database.put(has_deleted_key, "1");
  database.erase(text_path(key));
  database.erase(head_path(key));
}

void scan_heads(Database& database, const std::function<void(const Head&)>& visit) {
  database.scan(heads_prefix(), [&](std::string_view, std::string_view stored) {
    if (const std::optional<Head> head = Head::decode(stored)) visit(*head);
    return true;
  });
}

}  // namespace

std::uint64_t ResponseIndex::bytes() const {
  const std::scoped_lock lock(mutex_);
  std::int64_t all = 0;
  for (const auto& [tenant, own] : bytes_) all += std::max<std::int64_t>(own, 0);
  return all;
}

bool ResponseIndex::has_room(std::string_view tenant, bool shared) const {
  const std::uint64_t all = bytes();
  const std::scoped_lock lock(mutex_);
  const auto own = shared ? bytes_.find(tenant) : bytes_.end();
  return all + (own == bytes_.end() ? 0 : std::max<std::int64_t>(own->second, 0)) < max_bytes_;
}

void ResponseIndex::put(std::string_view tenant, Key key, std::string_view model, std::string_view text, Seconds now) {
  const Head head{std::string(tenant), key, std::string(model), std::ssize(text), now};
  database_.put(head_path(key), head.encode());  // first, so that no crash leaves a text that nothing lists
  database_.put(text_path(key), text);
  const std::scoped_lock lock(mutex_);
  bytes_[head.tenant] += head.bytes;
}

std::optional<std::string> ResponseIndex::find(std::string_view tenant, Key key, Seconds now) {
  std::optional<Head> head = Head::decode(database_.get(head_path(key)).value_or(""));
  if (!head || head->tenant != tenant || now - head->used > ttl_) return std::nullopt;
  std::optional<std::string> text = database_.get(text_path(key));
  if (text && now - std::exchange(head->used, now) > touch_interval(ttl_))
    database_.put(head_path(key), head->encode());
  return text;
}

void ResponseIndex::erase(std::string_view tenant, Key key) {
  const std::optional<Head> head = Head::decode(database_.get(head_path(key)).value_or(""));
  if (!head || head->tenant != tenant) return;
  erase_both(database_, key);
  const std::scoped_lock lock(mutex_);
  bytes_[head->tenant] -= head->bytes;
}

std::size_t ResponseIndex::purge(const Selection& selection) {
  const Semaphore::Pass alone = counting_.enter();
  std::unique_lock lock(mutex_);
  auto corrections = bytes_;  // so that what is put meanwhile stays counted
  lock.unlock();
  std::size_t deleted = 0;
  scan_heads(database_, [&](const Head& head) {
    if (!selection.matches(head.tenant, head.model, head.used)) {
      corrections[head.tenant] -= head.bytes;
      return;
    }
    erase_both(database_, head.key);
    if (++deleted % 50'000 == 0) database_.flush();
  });
  lock.lock();
  for (const auto& [tenant, excess] : corrections) bytes_[tenant] -= excess;
  return deleted;
}

std::size_t ResponseIndex::expire(Seconds now) {
  const std::size_t deleted = purge({.used_before = now - ttl_});
  if (!database_.get(has_deleted_key)) return deleted;
  database_.erase(has_deleted_key);  // first, since another may be deleted during the compaction
  if (!database_.compact_daily(Database::text_family, now)) database_.put(has_deleted_key, "1");
  return deleted;
}

void ResponseIndex::visit(const Selection& selection, const Index::Visitor& visitor) {
  scan_heads(database_, [&](const Head& head) {
    if (selection.matches(head.tenant, head.model, head.used)) visitor(head.tenant, head.model, head.used);
  });
}

}  // namespace warmline::router
