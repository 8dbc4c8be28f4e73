#include "proxy/hosts/uploader.hpp"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "base/scope_exit.hpp"
#include "router/queue/deferral.hpp"
#include "router/store/codec.hpp"
#include "telemetry/log.hpp"

namespace warmline::proxy {
namespace {

using workers::remote::Tier;

constexpr std::size_t uploads_at_once = 4;
constexpr std::size_t snapshots_at_once = 2;  // they take long, and must leave room for the text of the others
// Between a conversation's uploads that bring no snapshot. Each costs a few requests, and its whole text.
constexpr Seconds longest_transcript_interval{10};
constexpr Seconds retry_interval{1};
constexpr Seconds longest_upload_backoff{60};
constexpr const char* uploaded_key = "remote-uploaded";

std::size_t shared_with(const Offered& offered, const router::RouteRequest& route) {
  return offered.snapshot ? common_prefix(*offered.snapshot->tokens, *route.prompt.tokens) : 0;
}

// The tokens of a conversation that this host has beyond the first `saved`.
std::size_t unsaved_tokens(const Model& model, const router::RouteRequest& route, std::size_t saved) {
  const std::size_t held = model.scheduler->held_tokens(route);
  return router::is_own_state(route, held) ? held - std::min(held, saved) : 0;
}

}  // namespace

// A stop notes up to what time all was sent, and to which tier.
Uploader::Uploader(const RemoteParts& parts, Tier& tier) : parts_(parts), tier_(tier) {
  Key place;
  Seconds sent_until{};
  router::Decoder(parts.database.get(uploaded_key).value_or(""))(place, sent_until);
  parts.database.erase(uploaded_key);
  if (place != parts.cluster.hasher(parts.config.remote)) return;
  for (const SharedRecent& turn : parts.recent.select([&](const auto& each) { return each.used < sent_until; }))
    conversations_.emplace(turn->tail(), std::make_shared<Progress>(Progress{turn, {turn->tail()}}));
}

void Uploader::follow_turns() {
  const std::vector<SharedRecent> turns =
      parts_.recent.select([&](const RecentConversation& turn) { return turn.tokens >= parts_.config.min_tokens; });
  const std::scoped_lock lock(mutex_);
  std::map<Key, SharedProgress> earlier = std::exchange(conversations_, {});
  for (const SharedRecent& turn : turns) conversations_.insert(earlier.extract(turn->tail()));
  for (const SharedRecent& turn : turns) {
    SharedProgress& progress = conversations_[turn->tail()];
    for (auto link = turn->links.rbegin(); !progress && !earlier.empty() && link != turn->links.rend(); ++link) {
      if (auto before = earlier.extract(*link)) progress = std::move(before.mapped());
    }
    if (!progress) progress = std::make_shared<Progress>();
    progress->turn = turn;
  }
}

// Only conversations that are in slots can get a new snapshot, so these are few.
void Uploader::look_for_snapshots() {
  std::vector<std::pair<SharedProgress, Progress>> watched;
  std::unique_lock lock(mutex_);
  for (const auto& [tail, progress] : conversations_) {
    if (progress->sent.unsaved && !progress->is_under_way) watched.emplace_back(progress, *progress);
  }
  lock.unlock();
  for (const auto& [progress, seen] : watched) {
    const router::RouteRequest& route = *seen.sent.unsaved;
    const SharedModel model = parts_.fleet.find_model(seen.turn->model);
    const std::size_t unsaved = model ? unsaved_tokens(*model, route, seen.sent.saved) : 0;
    const bool is_saved = model && shared_with(best_snapshot(parts_.catalog, *model, route), route) > seen.sent.saved;
    const std::scoped_lock again(mutex_);
    if (progress->sent.unsaved != seen.sent.unsaved) continue;
    progress->has_new_snapshot = is_saved;
    progress->lacks_much = unsaved > router::few_tokens;
    if (unsaved == 0) progress->sent.unsaved = nullptr;
  }
}

void Uploader::step() {
  const Cancelled cancelled = tier_.until_purge([this] { return parts_.pool.is_stopping(); });
  follow_turns();
  look_for_snapshots();
  for (std::size_t wanted = std::min(backlog(), uploads_at_once); jobs_ < wanted && tier_.is_up(); --wanted) {
    ++jobs_;
    parts_.pool.post([this, cancelled] {
      const ScopeExit end([this] { --jobs_; });
      upload_while_due(false, cancelled);
    });
  }
}

void Uploader::flush(const Cancelled& is_late) {
  follow_turns();
  look_for_snapshots();
  if (!tier_.is_up()) tier_.look(is_late);
  run_together(parts_.pool, uploads_at_once, [&] { upload_while_due(true, is_late); });
  Seconds sent_until = unix_now();
  std::size_t left = 0;
  const std::scoped_lock lock(mutex_);
  for (const auto& [tail, progress] : conversations_) {
    if (!progress->is_behind()) continue;
    sent_until = std::min(sent_until, progress->turn->used);
    ++left;
  }
  if (left > 0) log::warn("the remote tier lacks the latest state of {} conversations", left);
  parts_.database.put(uploaded_key, router::Encoder()(parts_.cluster.hasher(parts_.config.remote), sent_until).take());
}

std::size_t Uploader::backlog() const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::count_if(conversations_ | std::views::values, [](const SharedProgress& progress) {
    return progress->is_behind() || progress->lacks_much || progress->is_under_way;
  });
}

// The one whose last upload is longest ago. At a shutdown, the one that was used last, and each only once.
Uploader::SharedProgress Uploader::take_next(bool is_last_call) {
  const Seconds now = steady_now();
  const auto rank = [&](const Progress& each) { return is_last_call ? -each.turn->used : each.next_transcript; };
  std::set<std::string> without_engine;
  for (const SharedModel& model : parts_.fleet.all_models()) {
    if (std::ranges::none_of(*model->workers(), &Worker::is_up) || is_hashing_weights(*model))
      without_engine.insert(model->name());
  }
  const auto sends_snapshot = [](const SharedProgress& each) { return each->is_under_way && each->has_new_snapshot; };
  const std::scoped_lock lock(mutex_);
  const bool takes_snapshot =
      std::cmp_less(std::ranges::count_if(conversations_ | std::views::values, sends_snapshot), snapshots_at_once);
  SharedProgress next;
  for (const auto& [tail, progress] : conversations_) {
    if ((progress->has_new_snapshot && !takes_snapshot) || without_engine.contains(progress->turn->model)) continue;
    const Seconds due = std::max(
        {paused_until_, progress->next_try, progress->has_new_snapshot ? Seconds() : progress->next_transcript});
    const bool may_go = is_last_call ? progress->next_try != Seconds::max() : now >= due;
    if (may_go && progress->is_behind() && !progress->is_under_way && (!next || rank(*progress) < rank(*next)))
      next = progress;
  }
  if (next) next->is_under_way = true;
  return next;
}

void Uploader::upload_while_due(bool is_last_call, const Cancelled& cancelled) {
  while (const SharedProgress progress = tier_.is_up() && !cancelled() ? take_next(is_last_call) : nullptr) {
    std::unique_lock lock(mutex_);
    const SharedRecent turn = progress->turn;
    const Sent before = progress->sent;
    lock.unlock();
    std::optional<Sent> sent;
    try {
      sent = upload(*turn, before, cancelled);
    } catch (const std::runtime_error& error) {
      if (!cancelled()) note_failure(error);
    }
    lock.lock();
    progress->is_under_way = false;
    if (!sent) {
      progress->next_try = is_last_call ? Seconds::max() : steady_now() + std::max(retry_interval, backoff_);
      continue;
    }
    progress->sent = std::move(*sent);
    progress->has_new_snapshot = false;
    progress->lacks_much = progress->sent.unsaved != nullptr;  // until the next step has looked
    progress->next_transcript = steady_now() + std::min<Seconds>(parts_.config.save_idle, longest_transcript_interval);
  }
}

void Uploader::note_failure(const std::runtime_error& error) {
  const auto* failure = dynamic_cast<const workers::remote::Failure*>(&error);
  if (failure == nullptr) return parts_.snapshots.store()->discard_broken();  // the tier is not to blame
  if (failure->kind == workers::remote::Failure::Kind::unreachable) return tier_.mark_down(error.what());
  const std::scoped_lock lock(mutex_);
  if (backoff_ == Seconds()) log::warn("conversations are not reaching the remote tier: {}", error.what());
  if (steady_now() < paused_until_) return;
  backoff_ = std::clamp(2 * backoff_, retry_interval, longest_upload_backoff);
  paused_until_ = steady_now() + backoff_;
}

// For a conversation that has come from elsewhere, or from before a restart. Its entry tells which chunks are there.
bool Uploader::has_better(Tier::Upload& upload, const ConversationCopy& copy, const Cancelled& cancelled) {
  const std::optional<Tier::Found> found = tier_.find(upload.trail, false, cancelled);
  const std::optional<ConversationCopy> theirs = found ? copy_in(found->entry) : std::nullopt;
  if (!theirs) return false;
  upload.replaces = {found->entry.name, found->entry.summary.alias};
  if (const auto manifest = workers::Manifest::decode(theirs->snapshot.manifest)) tier_.learn(found->entry, *manifest);
  // As after a recovery, which may not have brought the snapshot.
  return theirs->messages == copy.messages && theirs->reply == copy.reply &&
         theirs->snapshot.position > copy.snapshot.position;
}

std::optional<Uploader::Sent> Uploader::upload(const RecentConversation& turn, Sent sent, const Cancelled& cancelled) {
  sent = {turn.tail(), std::move(sent.filed), sent.snapshot};
  const SharedModel model = parts_.fleet.find_model(turn.model);
  if (!model) return sent;
  parts_.texts.wait_for(turn.reply);
  std::optional<ConversationCopy> copy =
      uses_remote_tier(*model) ? parts_.copier.copy(turn, *model, false) : std::nullopt;
  if (!copy) return sent;

  Tier::Upload upload{.used = turn.used, .replaces = sent.filed.value_or(Tier::Filed())};
  router::RouteRequest route;
  try {
    upload.trail = parts_.trail_of(*parts_.copier.read(*copy, model)->request, *model);
    route = parts_.copier.next_prompt(*copy, model, false, cancelled).route;
  } catch (const Error& error) {
    if (error.fault() == Fault::cancelled || error.is_worth_retrying() || error.status() == 503) return std::nullopt;
    if (upload.trail.requests.empty()) return sent;
  }
  route.continues = true;
  const Offered offered = route.prompt.tokens ? best_snapshot(parts_.catalog, *model, route) : Offered();
  const Key key = offered.snapshot ? offered.snapshot->key : Key{};
  parts_.catalog.pin(key);
  const ScopeExit unpin([&] { parts_.catalog.unpin(key); });
  // Another's text would outlive that one's purge.
  const bool is_own = key && (key == sent.snapshot ||
                              holds_only_own_text(*offered.snapshot->tokens, *route.prompt.tokens, copy->token_count));
  if (is_own && offered.snapshot->bytes <= tier_.largest_snapshot() && offered.engine->portable_identity() != "")
    upload.snapshot = attach(offered, parts_.snapshots, *copy);
  sent.snapshot = upload.snapshot ? key : Key{};
  if (turn.front.owner) upload.alias = {turn.model, turn.front.owner, turn.front.opening, turn.front.request};
  sent.saved = shared_with(offered, route);
  if (unsaved_tokens(*model, route, sent.saved) > 0) sent.unsaved = std::make_shared<const router::RouteRequest>(route);

  if (!sent.filed && has_better(upload, *copy, cancelled)) {
    sent.filed = upload.replaces;
    return sent;
  }
  upload.copy = copy->encode();
  sent.filed = tier_.put(std::move(upload), cancelled);
  const std::scoped_lock lock(mutex_);
  if (std::exchange(backoff_, Seconds()) > Seconds()) log::info("conversations reach the remote tier again");
  return sent;
}

}  // namespace warmline::proxy
