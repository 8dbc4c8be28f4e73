#include "workers/batching/composer.hpp"

#include <algorithm>
#include <cstring>

#include "telemetry/metric_names.hpp"
#include "workers/batching/request_fields.hpp"

namespace warmline::workers::batching {
namespace {

using router::ServedLink;

Key hash_of(const BatchingEngine& engine, std::string_view bytes) {
  return sampled_hash(engine.services.hasher, engine.profile().template_id, bytes);
}

Key start_key(const BatchingEngine& engine, Key reply) {
  return Digest(engine.services.hasher).add(engine.profile().template_id).add(reply).key();
}

SharedTokens keep_in_memory(const BatchingEngine& engine, Key reply, Tokens ids, Key hash) {
  auto tokens = std::make_shared<const Tokens>(std::move(ids));
  engine.services.texts.starts.put(start_key(engine, reply),
                                   std::make_shared<const PromptStart>(PromptStart{{}, tokens, hash}),
                                   sizeof(PromptStart) + (tokens->size() * sizeof(Token)));
  return tokens;
}

SharedTokens recall(const BatchingEngine& engine, router::Index::Scope& records, Key reply, Key hash) {
  const auto cached = engine.services.texts.starts.find(start_key(engine, reply));
  if (cached && cached->hash == hash) return cached->tokens;
  const std::optional<std::string> bytes = records.text(reply);
  if (!bytes || bytes->empty() || hash_of(engine, *bytes) != hash) {
    engine.services.metrics.add(metric::cache_failures, {"text"});
    return nullptr;
  }
  Tokens ids(bytes->size() / sizeof(Token));
  std::memcpy(ids.data(), bytes->data(), ids.size() * sizeof(Token));
  return keep_in_memory(engine, reply, std::move(ids), hash);
}

std::optional<Tokens> render_runs(const BatchingEngine& engine, const Conversation& conversation, const Runs& runs,
                                  const Cancelled& cancelled) {
  const Tokenizer tokenizer = engine.tokenizer(cancelled);
  if (!engine.folds_system || !has_late_system(conversation.history.value()))
    return tokenizer.of_chat(conversation, runs);
  return tokenizer.of_chat(conversation, {fold_system_messages(runs)});
}

std::optional<Tokens> render(const BatchingEngine& engine, const Conversation& conversation,
                             const Cancelled& cancelled) {
  if (conversation.history) return render_runs(engine, conversation, served_runs(conversation), cancelled);
  const json::Value prompt = conversation.request->body["prompt"];
  return prompt.is_string() && conversation.request->has_raw_prompt
             ? engine.tokenizer(cancelled).of_text(prompt.escaped(), true)
             : std::nullopt;
}

// The deepest reply whose sampled tokens are stored, with their hash.
std::optional<std::pair<std::size_t, Key>> find_base(const BatchingEngine& engine, const Conversation& conversation) {
  const router::History& history = conversation.history.value();
  const std::optional<std::size_t> last = history.last_generated();
  if (!last) return std::nullopt;
  engine.services.texts.wait_for(history.links()[*last].key);
  for (std::size_t index = *last + 1; index-- > 0;) {
    const ServedLink& link = history.links()[index];
    if (link.role != Role::assistant || !link.stored) continue;
    const std::optional<router::Record> record = index == *last ? conversation.records->find(link.key) : link.record;
    if (record && record->text) return std::pair(index, record->text);
  }
  return std::nullopt;
}

std::optional<Composed> continue_sampled(const BatchingEngine& engine, const Conversation& conversation,
                                         const Cancelled& cancelled) {
  if (!engine.continues(conversation) || !conversation.policy.keep_sampled) return std::nullopt;
  const auto base = find_base(engine, conversation);
  if (!base) return std::nullopt;
  const router::History& history = conversation.history.value();
  const std::vector<ServedLink>& links = history.links();
  const ServedLink& reply = links[base->first];
  const auto opening = static_cast<std::size_t>(std::ranges::find(links, Role::user, &Link::role) - links.begin());
  const SharedTokens sampled =
      opening < base->first ? recall(engine, *conversation.records, reply.key, base->second) : nullptr;
  if (!sampled) return std::nullopt;

  const TokenSplice& joint = engine.found.chat.value().splice;
  const std::string stand_in = splice::stand_in(reply.json, joint.question.text, joint.reply.text);
  Runs runs = history.runs(0, opening);
  runs.push_back(stand_in);
  std::ranges::copy(served_runs(conversation, base->first + 1), std::back_inserter(runs));
  const auto messages =
      std::span(conversation.request->transcript.value().messages()).subspan(reply.first, reply.count);
  const bool has_calls = std::ranges::any_of(messages, [](const Message& message) { return !message.calls.empty(); });

  const std::optional<Tokens> rendering = render_runs(engine, conversation, runs, cancelled);
  std::optional<Tokens> ids = rendering ? joint.join(*sampled, has_calls, *rendering) : std::nullopt;
  if (!ids) return std::nullopt;
  Composed composed;
  composed.ids = std::move(*ids);
  composed.base_reply = reply.key;
  const TokenSpan rest = joint.reply.after(*rendering).value();
  const std::size_t from_end_of_turn = composed.ids.size() - sampled->size() + 1;
  composed.splice = {base->first, served_links(conversation), std::string(bytes_of(rest)),
                     (rest.size() - from_end_of_turn) * sizeof(Token)};
  composed.kept = sampled->size();
  return composed;
}

// What was estimated in bytes is counted from here on. Whoever had the request before a reply also has that reply.
void recount(router::RouteRequest& route, const Composed& composed) {
  const std::size_t estimated = std::max<std::size_t>(route.estimated_tokens, 1);
  for (std::size_t link = 0; link < route.prefixes.size(); ++link) {
    std::size_t& tokens = route.prefixes[link].tokens;
    tokens = tokens * composed.ids.size() / estimated;
    if (composed.base_reply && link <= composed.splice.reply) tokens = std::min(tokens, composed.kept);
    if (composed.base_reply && link + 1 >= composed.splice.reply) tokens = std::max(tokens, composed.kept);
  }
  route.estimated_tokens = composed.ids.size();
  route.is_counted = true;
}

}  // namespace

std::optional<Tokens> served_ids(const BatchingEngine& engine, const Conversation& conversation,
                                 const Cancelled& cancelled) {
  if (const auto faithful = engine.splices.substitute(conversation)) return render(engine, *faithful, cancelled);
  std::optional<Composed> composed = continue_sampled(engine, conversation, cancelled);
  return composed ? std::move(composed->ids) : render(engine, conversation, cancelled);
}

std::optional<std::string> render_messages(const BatchingEngine& engine, const Conversation& conversation,
                                           std::string_view messages, const Cancelled& cancelled) {
  const std::optional<Tokens> ids = render_runs(engine, conversation, {messages}, cancelled);
  return ids ? std::optional(std::string(bytes_of(*ids))) : std::nullopt;
}

Submission compose(const BatchingEngine& engine, Submission submission, const Cancelled& cancelled) {
  if (auto faithful = engine.splices.substitute(*submission.conversation))
    submission.conversation = std::move(faithful);
  std::optional<Composed> composed = continue_sampled(engine, *submission.conversation, cancelled);
  if (composed && !engine.splices.allows(*submission.conversation, composed->splice, cancelled)) {
    submission.conversation = submission.conversation->faithful(engine.services.hasher);
    composed.reset();
  }
  const Conversation& conversation = *submission.conversation;
  const std::size_t context = engine.profile().context;
  if (composed && context > 0 && composed->ids.size() + 1 >= context) {
    composed.reset();
    submission.dropped_hidden_text = true;
  }
  // The blocks of an image have keys that its tokens do not show.
  const bool needs_blocks = engine.follows_events() && !(conversation.history && conversation.history->has_media());
  if (!composed && (needs_blocks || may_overflow(*conversation.request, context))) {
    if (std::optional<Tokens> ids = render(engine, conversation, cancelled)) composed.emplace().ids = std::move(*ids);
  }
  if (!composed) return submission;

  composed->template_id = engine.profile().template_id;
  if (needs_blocks) {
    const std::string salt = engine.salt_for(*conversation.request);
    submission.route.blocks =
        std::make_shared<const std::vector<std::uint64_t>>(router::grid_hashes(composed->ids, salt));
  }
  recount(submission.route, *composed);
  submission.composition = std::make_shared<const Composed>(std::move(*composed));
  return submission;
}

void remember(const BatchingEngine& engine, router::Index::Scope& records, Sampled sampled) {
  const std::string_view bytes = bytes_of(sampled.ids);
  const Key hash = hash_of(engine, bytes);
  const std::size_t keep = sampled.kept * sizeof(Token);
  if (!records.put_sampled(sampled.reply, hash, {sampled.base_reply, keep, std::string(bytes.substr(keep))})) return;
  keep_in_memory(engine, sampled.reply, std::move(sampled.ids), hash);
}

}  // namespace warmline::workers::batching
