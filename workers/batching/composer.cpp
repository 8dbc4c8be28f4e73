#include "workers/batching/composer.hpp"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "telemetry/metric_names.hpp"
#include "transcript/raw_prompt.hpp"
#include "transcript/splice.hpp"
#include "workers/batching/request_fields.hpp"
#include "workers/batching/template_probe.hpp"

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
                                  const Cancelled& cancelled, bool continues_last = false, json::Value body = {}) {
  const Tokenizer tokenizer = engine.tokenizer(cancelled);
  if (!engine.folds_system || !has_late_system(conversation.history.value()))
    return tokenizer.of_chat(conversation, runs, continues_last, body);
  return tokenizer.of_chat(conversation, {fold_system_messages(runs)}, continues_last, body);
}

std::optional<Tokens> render(const BatchingEngine& engine, const Conversation& conversation,
                             const Cancelled& cancelled) {
  if (conversation.history) return render_runs(engine, conversation, served_runs(conversation), cancelled);
  const json::Value prompt = conversation.request->prompt;
  return prompt.is_string() ? engine.tokenizer(cancelled).of_text(prompt.escaped(), true) : ids_in(prompt);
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
  if (!base || !engine.splices.fits_options(conversation, base->first, base->second, cancelled)) return std::nullopt;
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
  composed.replaces_prompt = true;
  const TokenSpan rest = joint.reply.after(*rendering).value();
  const std::size_t from_end_of_turn = composed.ids.size() - sampled->size() + 1;
  composed.splice = {base->first, served_links(conversation), std::string(bytes_of(rest)),
                     (rest.size() - from_end_of_turn) * sizeof(Token)};
  composed.kept = sampled->size();
  return composed;
}

// Whether the template has opened the reasoning for the model.
bool ends_in_open_reasoning(TokenSpan prompt, const ReasoningTags& tags) {
  constexpr std::size_t reach = 4;
  const auto end = std::views::reverse(prompt) | std::views::take(reach);
  const auto last = std::ranges::find_first_of(end, tags.ids);
  return last != end.end() && *last == tags.ids.front();
}

// Makes the prompt end in the reply that a client has begun to get, if the engine can go on from that.
void add_begun_reply(const BatchingEngine& engine, const Conversation& conversation, const Reply& begun,
                     const Cancelled& cancelled, Composed& composed) {
  const json::Value request = conversation.request->body;
  if (!begun.has_text() || !can_go_on_from_text(conversation.request->transcript.value())) return;
  const Tokenizer tokenizer = engine.tokenizer(cancelled);
  const Protocol& protocol = *engine.traits.protocol;
  const bool takes_ids = engine.found.takes_ids && allows_prompt_ids(conversation, protocol);
  Resumption resumption{.has_text = true};
  std::string text;
  if (!begun.reasoning.empty()) {
    const std::optional<ReasoningTags> tags = find_reasoning_tags(tokenizer);
    if (!tags) return;
    text = fmt::format("{}{}{}", ends_in_open_reasoning(composed.ids, *tags) ? "" : tags->open, begun.reasoning,
                       begun.content.empty() ? "" : tags->close);
    resumption.reasoning_tokens = tokenizer.of_text(text).value_or(Tokens()).size();
    if (begun.content.empty() && !protocol.parses_begun_message) resumption.end_of_reasoning = tags->ids.back();
  }
  text += begun.content;
  const std::optional<Tokens> added = tokenizer.of_text(text);
  if (!added || !has_output_left(request, added->size())) return;
  Tokens ids = composed.ids;
  ids.insert(ids.end(), added->begin(), added->end());

  // A template may trim that message, or take its reasoning out.
  const std::string message = splice::message("assistant", text);
  Runs runs = served_runs(conversation);
  runs.push_back(message);
  if (!takes_ids && render_runs(engine, conversation, runs, cancelled, true) != ids) return;

  resumption.tokens = added->size();
  if (takes_ids) resumption.prompt_tokens = ids.size();
  composed.resumption = resumption;
  composed.ids = std::move(ids);
  composed.replaces_prompt = takes_ids;
  if (!takes_ids || protocol.parses_begun_message) composed.begun_message = message;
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
                                           json::Value body, std::string_view messages, const Cancelled& cancelled) {
  const std::optional<Tokens> ids = render_runs(engine, conversation, {messages}, cancelled, false, body);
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
  if (!composed && (needs_blocks || submission.begun || may_overflow(*conversation.request, context))) {
    if (std::optional<Tokens> ids = render(engine, conversation, cancelled)) composed.emplace().ids = std::move(*ids);
  }
  if (!composed) return submission;

  if (submission.begun) add_begun_reply(engine, conversation, *submission.begun, cancelled, *composed);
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
  if (!records.put_sampled(sampled.reply, hash, {sampled.base_reply, keep, std::string(bytes.substr(keep))},
                           sampled.options))
    return;
  keep_in_memory(engine, sampled.reply, std::move(sampled.ids), hash);
}

}  // namespace warmline::workers::batching
