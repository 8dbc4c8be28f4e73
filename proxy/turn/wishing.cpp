#include "proxy/turn/wishing.hpp"

#include <algorithm>

#include "proxy/clock.hpp"
#include "proxy/report/metric_names.hpp"
#include "transcript/dialects/chat_writer.hpp"
#include "workers/llama_engine.hpp"

namespace warmline::proxy {
namespace {

constexpr auto render_timeout = std::chrono::minutes(2);

void set_affinity(router::Wish& wish, const router::History& history) {
  bool past_head = false;
  for (const router::ServedLink& link : history.links()) {
    if (!link.record) break;
    past_head = past_head || link.role != Role::system;
    if (link.record->worker == 0) continue;
    wish.affinity = link.record->worker;
    wish.continues = past_head;
  }
}

// What a worker that manages its own cache is judged by, since its tokens cannot be had.
void estimate_prefixes(router::Wish& wish, const router::History& history) {
  std::size_t tokens = history.tools().size() / bytes_per_token;
  wish.prefixes.reserve(history.links().size());
  for (const router::ServedLink& link : history.links()) {
    tokens += link.media ? image_tokens : 1 + (link.json.size() / bytes_per_token);
    Key key = wish.scope;
    wish.prefixes.push_back({key += link.kv, tokens});
  }
  wish.estimated_tokens = tokens;
}

// The engines that could render for this request: its conversation's own first, then the rest in turn.
std::vector<Backend*> renderers(Core& core, const Request& request, const router::Wish& wish) {
  static std::atomic<std::size_t> turn = 0;
  std::vector<Backend*> found = core.fleet.backends(*request.model);
  std::erase_if(found, [&](const Backend* backend) {
    return !backend->up || backend->probed()->engine() == nullptr || std::ranges::count(wish.avoid, backend->index) > 0;
  });
  if (found.empty()) return found;
  const auto own = wish.continues ? std::ranges::find(found, wish.affinity, &Backend::id) : found.end();
  std::ranges::rotate(found,
                      own != found.end() ? own : found.begin() + static_cast<std::ptrdiff_t>(turn++ % found.size()));
  return found;
}

// Runs `use` on the first engine that answers. False if none can do it.
bool with_engine(Core& core, const Request& request, const std::vector<Backend*>& backends,
                 const std::function<void(const Probed&)>& use) {
  for (Backend* backend : backends) {
    const std::shared_ptr<const Probed> probed = backend->probed();
    if (probed->engine() == nullptr) continue;  // another kind of server has just taken its address
    try {
      use(*probed);
      return true;
    } catch (const workers::TransportError& error) {
      if (error.kind == workers::TransportError::Kind::cancelled) throw client_gone();
      core.fleet.mark_down(*backend, error.what());
      if (error.is_death()) core.retries.note_death(request.identity(core), unix_now());
      if (core.retries.refuses(request.identity(core), unix_now())) throw kills_workers();
    } catch (const workers::EngineError& error) {
      // It would refuse the request itself in the same words, and no slot need be given up to hear them.
      if (error.reply.status == 400 || error.reply.status == 500)
        throw worker_error(error.reply.status, error.reply.body);
      core.metrics.add(metric::cache_failures, {"render"});
    }
  }
  return false;
}

void compose_conversation(Core& core, Request& request, const Probed& probed, const workers::CallOptions& options,
                          Wanted& wanted) {
  wanted.composed = compose(core, request, probed, options);
  if (!wanted.composed.overflows) return;
  const Composed live = std::move(wanted.composed);
  request.drop_hidden_text(core);
  wanted.composed = compose(core, request, probed, options);
  wanted.composed.base = live.base;
  wanted.composed.base_reply = live.base_reply;
  wanted.composed.expected = live.expected;
  wanted.dropped_hidden_text = wanted.composed.text != live.text;
}

void compose_completion(const Request& request, const Probed& probed, const workers::CallOptions& options,
                        Composed& composed) {
  Tokens tokens = probed.engine()->tokenize(request.chat["prompt"].escaped(), true, options);
  if (tokens.empty()) throw bad_field("prompt", "must not be empty");
  const std::size_t history_end = tokens.size() - 1;
  composed.template_id = probed.profile.chat.id;
  composed.prompt = {
      .tokens = std::make_shared<const Tokens>(std::move(tokens)), .history_end = history_end, .ends_in_prefill = true};
}

// A worker with another template would read other tokens than the plan was made for.
void fit_to_fleet(Core& core, const Request& request, Wanted& wanted) {
  const router::Prompt& prompt = wanted.wish.prompt;
  bool fits = !prompt.exact;
  std::size_t largest = 0;
  for (const Backend* backend : core.fleet.backends(*request.model)) {
    const std::shared_ptr<const Probed> probed = backend->probed();
    if (!probed) continue;
    if (probed->engine() != nullptr && probed->profile.chat.id != wanted.composed.template_id) {
      wanted.wish.avoid.push_back(backend->index);
      continue;
    }
    largest = std::max(largest, probed->profile.context);
    fits = fits || probed->profile.context == 0 || prompt.size() < probed->profile.context;
  }
  if (!fits) throw overflow_error(prompt.size(), largest);
}

}  // namespace

bool needs_engine(const Request& request) {
  return request.model->has_engine && (request.history || request.route == Route::completions);
}

Wanted make_wish(Core& core, Request& request, const std::vector<std::size_t>& avoid,
                 const std::function<bool()>& cancelled) {
  Wanted wanted{.wish = {.model = request.model->index, .scope = request.scope, .avoid = avoid}};
  wanted.dropped_hidden_text = request.live && !request.keeps_sampled;
  router::Wish& wish = wanted.wish;
  wish.tenant = std::hash<std::string>()(request.tenant);
  wish.whole_worker = request.model->has_engine && request.wants_several;
  wish.estimated_tokens = request.body.size() / bytes_per_token;
  if (request.history) {
    set_affinity(wish, *request.history);
    estimate_prefixes(wish, *request.history);
  }
  if (!needs_engine(request) || (wish.whole_worker && !request.history)) return wanted;

  const workers::CallOptions options{render_timeout, cancelled};
  const std::vector<Backend*> engines = renderers(core, request, wish);
  const bool composed = with_engine(core, request, engines, [&](const Probed& probed) {
    request.history ? compose_conversation(core, request, probed, options, wanted)
                    : compose_completion(request, probed, options, wanted.composed);
  });
  if (!composed) {
    // Without its tokens, a request cannot be trusted with a slot's cache.
    wish.whole_worker =
        wish.whole_worker || std::ranges::any_of(engines, [](const Backend* backend) { return backend->up.load(); });
    return wanted;
  }
  wish.prompt = wanted.composed.prompt;
  wish.block_end = wanted.composed.block_end;
  fit_to_fleet(core, request, wanted);
  return wanted;
}

std::size_t count_tokens(Core& core, Request& request, const std::function<bool()>& cancelled) {
  Composed composed;
  with_engine(core, request, renderers(core, request, {}),
              [&](const Probed& probed) { composed = compose(core, request, probed, {render_timeout, cancelled}); });
  if (composed.prompt.tokens && composed.prompt.exact) return composed.prompt.size();
  std::size_t tokens = request.history->tools().size() / bytes_per_token;
  for (const Message& message : request.transcript->messages()) {
    std::size_t bytes = message.value.raw().size();
    for (const json::Value part : message.content) {
      if (!part_text(part)) bytes = bytes - part.raw().size() + (image_tokens * bytes_per_token);
    }
    tokens += 1 + (bytes / bytes_per_token);
  }
  return tokens;
}

std::optional<std::size_t> count_text_tokens(Core& core, const Request& request, std::string_view text,
                                             const std::function<bool()>& cancelled) {
  std::optional<std::size_t> count;
  with_engine(core, request, renderers(core, request, {}), [&](const Probed& probed) {
    count = probed.engine()->tokenize(text, false, {render_timeout, cancelled}).size();
  });
  return count;
}

}  // namespace warmline::proxy
