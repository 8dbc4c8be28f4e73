#include "router/store/view_store.hpp"

#include <algorithm>

#include "router/store/codec.hpp"

namespace warmline::router {
namespace {

constexpr std::string_view table = "v/";
constexpr Seconds max_view_touch_interval = std::chrono::minutes(10);

std::string path_of(Key id) { return std::string(table) + id.hex(); }

template <typename Codec, typename E>
decltype(auto) edit_fields(Codec& codec, E& e) {
  return codec(e.turn, e.link, e.ordinal, e.source, e.served, e.original, e.kept, e.excerpts, e.tokens);
}

}  // namespace

ViewStore::ViewStore(Database& database) : database_(database), hasher_(database.secret()) {
  database_.scan(table, [&](std::string_view path, std::string_view bytes) {
    Head head;
    paging::View view;
    if (decode(bytes, head, view) && path == path_of(view.back().turn)) {
      remember(std::move(head), view);
    } else {
      database_.erase(std::string(path));
    }
    return true;
  });
}

// A record is a checksum, then what it covers.
void ViewStore::write(const Head& head, const paging::View& view) {
  Encoder out;
  out(head.tenant, head.model, head.used, head.ttl, view.size());
  for (const paging::Edit& edit : view) edit_fields(out, edit);
  const std::string bytes = out.take();
  database_.put(path_of(view.back().turn), Encoder()(hasher_(bytes)).take() + bytes);
}

bool ViewStore::decode(std::string_view bytes, Head& head, paging::View& view) const {
  Decoder in(bytes);
  Key checksum;
  std::size_t count = 0;
  if (!in(checksum) || checksum != hasher_(bytes.substr(sizeof checksum))) return false;
  if (!in(head.tenant, head.model, head.used, head.ttl, count)) return false;
  while (view.size() < count) {
    if (!edit_fields(in, view.emplace_back())) return false;
  }
  return count > 0;
}

void ViewStore::remember(Head head, const paging::View& view) {
  const Key id = view.back().turn;
  for (const paging::Edit& edit : view) {
    if (!head.turns.empty() && head.turns.back() == edit.turn) continue;
    head.turns.push_back(edit.turn);
    holders_.emplace(edit.turn, id);
  }
  head.written = head.used;
  heads_.emplace(id, std::move(head));
}

void ViewStore::erase(Key id) {
  const auto head = heads_.extract(id);
  if (!head) return;
  for (const Key turn : head.mapped().turns) {
    const auto [first, last] = holders_.equal_range(turn);
    holders_.erase(std::find_if(first, last, [&](const auto& holder) { return holder.second == id; }));
  }
  database_.erase(path_of(id));
}

bool ViewStore::knows(std::span<const Key> keys) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(keys, [&](Key key) { return holders_.contains(key); });
}

ViewStore::Found ViewStore::find(const Scope& scope, std::span<const Key> keys) {
  Found found;
  std::unique_lock lock(mutex_);
  for (auto key = keys.rbegin(); key != keys.rend();) {
    const auto holder = holders_.find(*key);
    if (holder == holders_.end()) {
      ++key;
      continue;
    }
    const Key id = holder->second;
    lock.unlock();  // event loops ask `knows`, and must not wait for the disk
    const std::string bytes = database_.get(path_of(id)).value_or("");
    lock.lock();
    if (!heads_.contains(id)) continue;
    Head& head = heads_.at(id);
    Head stored;
    paging::View view;
    if (scope.now - head.used > scope.ttl) {
      erase(id);
    } else if (!decode(bytes, stored, view) || view.back().turn != id) {
      found.broken = true;
      erase(id);
    } else {
      head.used = scope.now;
      head.ttl = scope.ttl;
      if (scope.now - head.written > std::min(max_view_touch_interval, scope.ttl / 16)) {
        head.written = scope.now;
        write(head, view);
      }
      while (!view.empty() && view.back().turn != *key) view.pop_back();
      found.view = std::move(view);
      break;
    }
  }
  return found;
}

void ViewStore::put(const Scope& scope, const paging::View& view) {
  const std::scoped_lock lock(mutex_);
  // A view that ends at one of these turns is an earlier stage of this one.
  for (const paging::Edit& edit : view) erase(edit.turn);
  Head head{std::string(scope.tenant), std::string(scope.model), scope.now, scope.ttl};
  write(head, view);
  remember(std::move(head), view);
  fit_cap(scope, view.back().turn);
}

void ViewStore::fit_cap(const Scope& scope, Key newest) {
  std::vector<std::pair<Seconds, Key>> others;
  for (const auto& [id, head] : heads_) {
    if (id != newest && head.tenant == scope.tenant && head.model == scope.model) others.emplace_back(head.used, id);
  }
  std::ranges::sort(others, std::greater());
  for (; !others.empty() && others.size() >= scope.max_views; others.pop_back()) erase(others.back().second);
}

void ViewStore::end(std::span<const Key> keys) {
  const std::scoped_lock lock(mutex_);
  for (const Key key : keys) {
    while (holders_.contains(key)) erase(holders_.find(key)->second);
  }
}

std::size_t ViewStore::erase_where(const std::function<bool(const Head&)>& unwanted) {
  const std::scoped_lock lock(mutex_);
  const std::size_t before = heads_.size();
  for (auto next = heads_.begin(); next != heads_.end();) {
    const auto& [id, head] = *next++;
    if (unwanted(head)) erase(id);
  }
  return before - heads_.size();
}

std::size_t ViewStore::purge(const Selection& selection) {
  return erase_where([&](const Head& head) { return selection.matches(head.tenant, head.model, head.used); });
}

std::size_t ViewStore::count(const Selection& selection) const {
  const std::scoped_lock lock(mutex_);
  std::size_t selected = 0;
  for (const auto& [id, head] : heads_) selected += selection.matches(head.tenant, head.model, head.used) ? 1 : 0;
  return selected;
}

std::size_t ViewStore::expire(Seconds now) {
  return erase_where([&](const Head& head) { return now - head.used > head.ttl; });
}

std::size_t ViewStore::size() const {
  const std::scoped_lock lock(mutex_);
  return heads_.size();
}

}  // namespace warmline::router
