#include "workers/splice_guard.hpp"

#include <algorithm>
#include <limits>

#include <fmt/ranges.h>

#include "base/clock.hpp"
#include "base/scope_exit.hpp"
#include "telemetry/log.hpp"
#include "telemetry/metric_names.hpp"
#include "transcript/json/document.hpp"
#include "transcript/splice.hpp"

namespace warmline::workers {
namespace {

// An engine renders this much in about 10 ms.
constexpr std::size_t short_history_bytes = 64 * config::kib;

// Checks take at most this share of the time, counted over a minute.
constexpr double checking_share = 0.1;
constexpr double checking_window_s = 60;

bool is_short(const router::History& history) {
  std::size_t bytes = 0;
  for (const router::ServedLink& link : history.links()) bytes += link.json.size();
  return bytes <= short_history_bytes;
}

std::string messages_of(const router::History& history, std::size_t first, std::size_t end) {
  return fmt::to_string(fmt::join(history.runs(first, end), ","));
}

}  // namespace

// The index keeps the verdict over restarts. It is the tenant's own, so no client can end another's continuation.
Key SpliceGuard::verdict_key(const Conversation& conversation) const {
  Digest key(engine_.services.hasher);
  key.add("splice differs").add(engine_.profile().template_id).add(conversation.canonical.options);
  return key.add(static_cast<std::uint64_t>(conversation.request->has_tools())).key();
}

std::shared_ptr<Conversation> SpliceGuard::substitute(const Conversation& conversation) const {
  if (!conversation.live || !conversation.records->find(verdict_key(conversation))) return nullptr;
  return conversation.faithful(engine_.services.hasher);
}

void SpliceGuard::step_aside(const Conversation& conversation) const {
  conversation.records->put(verdict_key(conversation), {});
  engine_.services.metrics.add(metric::cache_failures, {"splice_check"});
  log::warn(
      "worker {}: the chat template rewrites earlier messages, so conversations like that of request {} get faithful "
      "continuation from now on, and the model may not see its earlier reasoning",
      engine_.endpoint->name, conversation.request->caller.id);
}

bool SpliceGuard::fits_options(const Conversation& conversation, std::size_t reply, Key hash,
                               const Cancelled& cancelled) const {
  const router::History& history = conversation.history.value();
  const std::optional<std::string> other = history.other_options(history.links()[reply], hash);
  if (!other || other->empty()) return !other;
  const json::Value request = conversation.request->body;
  const std::string messages =
      fmt::format("{},{},{}", messages_of(history, 0, reply), splice::message("assistant", markers_.reply.text),
                  splice::message("user", "a"));
  const auto before_reply = [&](json::Value options) {
    const json::Document body(with_options(request, options));
    std::string text = render_(conversation, body.root(), messages, cancelled).value_or("");
    const std::size_t end = text.rfind(markers_.reply.rendered);
    text.resize(end == std::string::npos ? 0 : end);
    return text;
  };
  const std::string then = before_reply(json::Document(*other).root());
  return !then.empty() && then == before_reply(json::Document(options_of(request)).root());
}

// Nothing if the engine does not render the whole history.
std::optional<bool> SpliceGuard::ends_alike(const Conversation& conversation, const Splice& splice,
                                            const Cancelled& cancelled) const {
  const auto whole = render_(conversation, conversation.request->body,
                             messages_of(conversation.history.value(), 0, splice.end), cancelled);
  if (!whole) return std::nullopt;
  return whole->ends_with(std::string_view(splice.rest).substr(splice.added));
}

bool SpliceGuard::allows(const Conversation& conversation, const Splice& splice, const Cancelled& cancelled) const {
  // Some templates have a system text of their own for as long as the conversation has none.
  const std::vector<router::ServedLink>& links = conversation.history.value().links();
  const auto first_system =
      static_cast<std::size_t>(std::ranges::find(links, Role::system, &Link::role) - links.begin());
  if (first_system > splice.reply && first_system < splice.end && differs(conversation, splice)) {
    step_aside(conversation);
    return false;
  }
  if (!is_short(conversation.history.value())) return true;
  const std::optional<bool> is_alike = ends_alike(conversation, splice, cancelled);
  if (is_alike == false) step_aside(conversation);
  return is_alike == true;
}

bool SpliceGuard::differs(const Conversation& conversation, const Splice& splice) const {
  const Cancelled stopping = [this] { return engine_.services.pool.is_stopping(); };
  const router::History& history = conversation.history.value();
  if (!is_short(history) && ends_alike(conversation, splice, stopping) == false) return true;
  const splice::Cut cut{messages_of(history, 0, splice.reply), std::string(history.links()[splice.reply].json),
                        messages_of(history, splice.reply + 1, splice.end)};
  const auto render = [&](std::string_view messages) {
    return render_(conversation, conversation.request->body, messages, stopping);
  };
  const auto keeps = [&] { return splice::keeps_history(render, markers_, cut, splice.rest); };
  if (keeps()) return false;
  return !keeps();  // a template may print the time, which can change between two renderings
}

void SpliceGuard::check_later(std::shared_ptr<const Conversation> conversation, Splice splice) const {
  const double now = unix_now().count();
  double due = next_check_s_;
  if (due > now || !next_check_s_.compare_exchange_strong(due, std::numeric_limits<double>::infinity())) return;
  engine_.services.pool.post([this, kept_alive = engine_.shared_from_this(), conversation = std::move(conversation),
                              splice = std::move(splice), since = std::max(due, now - checking_window_s)] {
    const Stopwatch watch;
    const ScopeExit booking([&] { next_check_s_ = since + (watch.seconds() / checking_share); });
    try {
      if (differs(*conversation, splice)) step_aside(*conversation);
    } catch (const Error&) {
      return;  // the engine is away, and a later turn is checked in place of this one
    }
  });
}

}  // namespace warmline::workers
