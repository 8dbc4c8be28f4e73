#include "proxy/hosts/recent_conversations.hpp"

#include <algorithm>
#include <map>
#include <ranges>

#include "base/clock.hpp"
#include "config/config.hpp"
#include "router/store/codec.hpp"
#include "transcript/json/writer.hpp"
#include "transcript/worker_body.hpp"

namespace warmline::proxy {
namespace {

constexpr const char* recent_key = "recent";
constexpr std::size_t most_recent = 4096;
constexpr std::size_t most_recent_bytes = 32 * config::mib;
constexpr std::size_t longest_options = 64 * config::kib;
constexpr std::size_t links_searched = 16;  // for the earlier turn, from the end
constexpr std::size_t most_common_heads = 4;

template <typename Codec, typename Turn>
decltype(auto) recent_fields(Codec& codec, Turn& t) {
  return codec(t.tenant, t.model, t.options, t.root, t.links, t.masked, t.head, t.reply, t.tokens, t.worker, t.used,
               t.front);
}

std::size_t bytes_of(const RecentConversation& turn) {
  return sizeof turn + turn.options.size() + (turn.links.size() * sizeof(Key)) +
         (turn.masked.size() * sizeof turn.masked[0]);
}

}  // namespace

std::shared_ptr<RecentConversation> RecentConversation::of(const workers::Conversation& conversation,
                                                           const std::string& model, std::uint64_t worker) {
  const workers::Request& request = *conversation.request;
  const router::History& history = conversation.history.value();
  const std::size_t count = history.links().size() - (history.ends_in_prefill() ? 1 : 0);
  auto turn = std::make_shared<RecentConversation>(RecentConversation{
      .tenant = request.caller.tenant,
      .model = model,
      .options = json::Object(request.body, {"messages", "tools", "stream", "stream_options", begun_field}).members(),
      .root = conversation.canonical.root,
      .head = history.head_size(),
      .worker = worker,
      .used = unix_now(),
      .front = request.caller.front_keys});
  if (turn->options.size() > longest_options || count == 0) return nullptr;
  turn->links.reserve(count);
  for (const router::ServedLink& link : history.links() | std::views::take(count)) {
    if (link.masked) turn->masked.push_back({turn->links.size(), link.answer});
    turn->links.push_back(link.key);
  }
  return turn;
}

Key RecentConversation::text_key(const Hasher& hasher, std::size_t link) const {
  if (link >= links.size()) return link == links.size() ? reply : Key{};
  const auto hidden = std::ranges::lower_bound(masked, link, {}, &Masked::link);
  if (hidden == masked.end() || hidden->link != link) return links[link];
  return router::anchor_key(hasher, link, hidden->answer ? hidden->answer : reply);
}

RecentConversations::RecentConversations(router::Database& database) : database_(database) {
  const std::string stored = database.get(recent_key).value_or("");
  database.erase(recent_key);
  router::Decoder in(stored);
  for (RecentConversation turn; recent_fields(in, turn) && !turn.links.empty();)
    note(std::make_shared<const RecentConversation>(turn));
}

void RecentConversations::save() const {
  const std::scoped_lock lock(mutex_);
  router::Encoder out;
  for (const auto& [turn] : std::views::reverse(turns_.latest_first())) recent_fields(out, *turn);
  if (turns_.count() > 0) database_.put(recent_key, out.take());
}

void RecentConversations::note(SharedRecent turn) {
  const std::scoped_lock lock(mutex_);
  turns_.remove(turn->tail());
  for (const Key link : std::views::reverse(turn->links) | std::views::take(links_searched)) turns_.remove(link);
  const std::size_t bytes = bytes_of(*turn);
  turns_.add({std::move(turn)}, bytes);
  while (turns_.count() > most_recent || turns_.size() > most_recent_bytes) turns_.remove_oldest();
}

void RecentConversations::forget(const RecentConversation& turn) {
  const std::scoped_lock lock(mutex_);
  turns_.remove(turn.tail());
}

void RecentConversations::purge(const router::Selection& selection) {
  const auto is_selected = [&](const RecentConversation& turn) {
    return selection.matches(turn.tenant, turn.model, turn.used);
  };
  for (const SharedRecent& turn : select(is_selected)) forget(*turn);
}

bool RecentConversations::is_latest(const RecentConversation& turn) const {
  const std::scoped_lock lock(mutex_);
  return turns_.peek(turn.tail()) != nullptr;
}

std::vector<SharedRecent> RecentConversations::select(
    const std::function<bool(const RecentConversation&)>& wanted) const {
  std::vector<SharedRecent> found;
  const std::scoped_lock lock(mutex_);
  for (const auto& [turn] : turns_.latest_first()) {
    if (wanted(*turn)) found.push_back(turn);
  }
  std::ranges::stable_sort(found, std::greater(), [](const SharedRecent& turn) { return turn->used; });
  return found;
}

// Keys are made under a tenant's name and a model's, so no other's conversation can match.
SharedRecent RecentConversations::departed_by(const workers::Conversation& conversation) const {
  const router::History& history = conversation.history.value();
  const std::size_t known = history.known();
  const auto shares_start = [&](const SharedRecent& turn) {
    if (known <= history.head_size()) return true;
    const Key last_known = history.links()[known - 1].key;
    return known <= turn->links.size() ? turn->links[known - 1] == last_known : turn->reply == last_known;
  };
  const std::scoped_lock lock(mutex_);
  const Entry* named = turns_.peek(history.departed_reply());
  if (named != nullptr && shares_start(named->turn)) return named->turn;
  if (known <= history.head_size()) return nullptr;  // a system prompt alone tells no conversation
  for (const auto& [turn] : turns_.latest_first()) {
    if (shares_start(turn)) return turn;
  }
  return nullptr;
}

std::vector<SharedRecent> RecentConversations::with_common_heads(const std::vector<SharedRecent>& turns) {
  std::map<Key, std::vector<SharedRecent>> by_head;
  for (const SharedRecent& turn : turns) {
    if (turn->head > 0) by_head[turn->links[turn->head - 1]].push_back(turn);
  }
  std::multimap<std::size_t, SharedRecent, std::greater<>> by_users;
  for (const auto& [head, users] : by_head) {
    if (users.size() > 1) by_users.emplace(users.size(), users.front());
  }
  std::vector<SharedRecent> common;
  for (const auto& [users, turn] : by_users | std::views::take(most_common_heads)) common.push_back(turn);
  return common;
}

}  // namespace warmline::proxy
