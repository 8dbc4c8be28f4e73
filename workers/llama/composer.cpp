#include "workers/llama/composer.hpp"

#include <algorithm>

#include "telemetry/metric_names.hpp"
#include "transcript/json/text.hpp"
#include "transcript/raw_prompt.hpp"
#include "workers/llama/carrier.hpp"

namespace warmline::workers::llama {
namespace {

using router::ServedLink;

// How far back a reply with a known text is looked for.
constexpr std::size_t max_base_lookups = 8;
constexpr std::size_t default_reply_room = 1024;

bool ends_with(TokenSpan tokens, TokenSpan end) {
  return end.size() <= tokens.size() && std::ranges::equal(tokens.last(end.size()), end);
}

// A text is tokenized whole only if its tokens are few enough to be worth their memory.
std::optional<std::size_t> count_if_too_long(const Client& client, std::string_view text, std::size_t max_tokens,
                                             const CallOptions& options) {
  if (max_tokens == 0 || text.size() <= std::max(Client::piece_bytes, bytes_per_token * max_tokens))
    return std::nullopt;
  const std::size_t count = client.count_tokens(text, max_tokens, options);
  return count - (count / 64) > max_tokens ? std::optional(count) : std::nullopt;
}

Composed compose_raw(const Client& client, json::Value prompt, std::size_t max_tokens, const CallOptions& options) {
  Composed out;
  std::string texts;  // of a list
  for (const json::Value part : prompt) texts += part.escaped();
  out.too_long = count_if_too_long(client, prompt.is_string() ? prompt.escaped() : texts, max_tokens, options);
  if (max_tokens != 0 && prompt.size() > max_tokens) out.too_long = std::max(out.too_long.value_or(0), prompt.size());
  if (out.too_long) return out;
  std::optional<Tokens> ids = ids_in(prompt);
  auto tokens =
      std::make_shared<const Tokens>(ids ? std::move(*ids) : client.tokenize_prompt(prompt.raw(), true, options));
  if (tokens->empty()) throw bad_field("prompt", "must not be empty");
  out.prompt = {.tokens = tokens, .history_end = tokens->size() - 1, .ends_in_prefill = true};
  return out;
}

class Composer {
 public:
  Composer(const LlamaEngine& engine, const Conversation& conversation, std::size_t max_tokens,
           const CallOptions& options)
      : engine_(engine),
        services_(engine.services),
        conversation_(conversation),
        request_(*conversation.request),
        history_(*conversation.history),
        links_(history_.links()),
        max_tokens_(max_tokens),
        options_(options),
        renderer_(engine, conversation, options) {}

  Composed run(bool plainly) {
    renderer_.media().require_readable(plainly, options_);
    out_.prompt.ends_in_prefill = history_.ends_in_prefill();
    out_.prompt.exact = renderer_.media().empty() || renderer_.media().is_counted();
    if (const auto last = history_.last_generated()) {
      services_.texts.wait_for(links_[*last].key);
      out_.expected = links_[*last].record->tokens;
      if (!conversation_.live) learn_habit(links_[*last]);
    }
    const std::optional<std::size_t> base = find_base(links_.size() - 1);
    const std::shared_ptr<const PromptStart> known = base == history_.last_generated() ? out_.base : nullptr;
    if (base && out_.base->hash && conversation_.policy.keep_sampled && fits_options(base)) {
      // Where no carrier fits the last reply as it was sampled, that one reply is rendered again.
      if (plainly || (!splice_after(*base) && !splice_before(*base)))
        services_.metrics.add(metric::cache_failures, {"splice"});
    }
    if (!out_.splice) render_plainly();
    tokenize();
    if (known) {
      out_.expected = known->tokens->size() - 1;
      out_.drifts = !out_.text.starts_with(known->text);
    }
    return std::move(out_);
  }

 private:
  void learn_habit(const ServedLink& reply) {
    const std::optional<std::string> sampled =
        reply.record->replayed ? std::nullopt : conversation_.records->spelling(reply.key);
    if (!sampled || reply.count != 1) return;
    const json::Outline outline = json::Outline::lenient(*sampled);
    if (!outline.root()) return;
    const Key key = habit_key(services_.hasher, conversation_);
    const auto known = services_.texts.habits.find(key);
    ReplayHabit habit = known ? *known : ReplayHabit();
    habit.learn(outline.root(), request_.transcript->messages()[reply.first].value);
    services_.texts.habits.put(key, std::make_shared<const ReplayHabit>(habit), 1);
  }

  // The deepest reply before link `end` whose prompt start is known.
  std::optional<std::size_t> find_base(std::size_t end) {
    std::size_t lookups = 0;
    for (std::size_t i = end; i-- > 0 && lookups < max_base_lookups;) {
      if (!links_[i].record || !links_[i].record->generated) continue;
      ++lookups;
      auto start = conversation_.live ? sampled_start(links_[i])
                                      : services_.texts.starts.find(renderer_.start_key(links_[i].key));
      if (!start) continue;
      out_.base = std::move(start);
      out_.base_reply = links_[i].key;
      return i;
    }
    return std::nullopt;
  }

  // The text that ends in this reply as it was sampled, from memory or else from the index.
  std::shared_ptr<const PromptStart> sampled_start(const ServedLink& reply) {
    const std::optional<router::Record> record =
        conversation_.records->find(reply.key);  // it may have just gained its text
    if (!record || !record->text || !reply.stored) return nullptr;
    const Key key = renderer_.start_key(reply.key);
    if (auto cached = services_.texts.starts.find(key); cached && cached->hash == record->text) return cached;

    std::optional<std::string> text = conversation_.records->text(reply.key);
    const splice::Seam& seam = seam_after(reply);
    const auto end_of_turn =
        text && renderer_.text_hash(*text) == record->text ? seam.end_of_turn(*text) : std::nullopt;
    if (!end_of_turn) {
      services_.metrics.add(metric::cache_failures, {"text"});
      return nullptr;
    }
    SharedTokens tokens = renderer_.tokenize(*text + seam.text.substr(end_of_turn->offset, end_of_turn->size));
    const std::size_t size = text->size() + (tokens->size() * sizeof(Token));
    auto start = std::make_shared<const PromptStart>(PromptStart{std::move(*text), std::move(tokens), record->text});
    services_.texts.starts.put(key, start, size);
    return start;
  }

  [[nodiscard]] const splice::Seam& seam_after(const ServedLink& reply) const {
    const auto messages = std::span(request_.transcript->messages()).subspan(reply.first, reply.count);
    const bool calls = std::ranges::any_of(messages, [](const Message& message) { return !message.calls.empty(); });
    return calls ? renderer_.chat().after_calls : renderer_.chat().after_answer;
  }

  [[nodiscard]] bool fits_options(std::optional<std::size_t> reply) const {
    return reply && engine_.splices.fits_options(conversation_, *reply, out_.base->hash, options_.cancelled);
  }

  bool splice_before(std::size_t reply) {
    const std::optional<std::size_t> earlier = find_base(reply);
    return fits_options(earlier) && splice_after(*earlier);
  }

  // The wanted prompt is the sampled text, then what the template makes of the messages after a stand-in for it.
  bool splice_after(std::size_t reply) {
    Runs runs = renderer_.head();
    const std::string stand_in = splice::stand_in(links_[reply].json);
    runs.push_back(stand_in);
    for (const std::string_view run : history_.runs(reply + 1, links_.size())) runs.push_back(run);
    std::string stub;
    if (if_declined([&] { stub = renderer_.render(runs); })) return false;
    out_.frame = renderer_.frame(stub);
    const splice::Seam& seam = seam_after(links_[reply]);
    const auto end_of_turn = seam.end_of_turn(out_.base->text);
    const auto rest = splice::after(stub, splice::first_sentinel());
    if (!out_.frame || !rest || !end_of_turn ||
        !rest->starts_with(std::string_view(seam.text).substr(0, end_of_turn->offset)))
      return false;

    const std::string_view added = rest->substr(end_of_turn->offset);
    out_.text.clear();
    out_.text.reserve(out_.base->text.size() + added.size());
    out_.text.append(out_.base->text).append(added);
    out_.messages = carry(renderer_, history_, out_.frame->text, out_.text).value_or("");
    if (!out_.messages.empty()) out_.splice = {reply, links_.size(), std::string(*rest), end_of_turn->offset};
    return out_.splice.has_value();
  }

  void render_plainly() {
    const Runs runs = history_.runs();
    out_.messages = renderer_.folded(runs).value_or("");
    out_.text = renderer_.render(runs);
    out_.frame = renderer_.frame(out_.text);
  }

  void tokenize() {
    router::Prompt& prompt = out_.prompt;
    const bool extends = out_.base && out_.text.starts_with(out_.base->text);
    const std::string_view fresh = std::string_view(out_.text).substr(extends ? out_.base->text.size() : 0);
    out_.too_long = count_if_too_long(engine_.client, fresh, max_tokens_, options_);
    if (out_.too_long) {
      if (extends) *out_.too_long += out_.base->tokens->size();
      out_.lacks_room = conversation_.has_hidden_text();
      return;
    }
    prompt.tokens =
        extends ? renderer_.tokenize(out_.text, out_.base->text, *out_.base->tokens) : renderer_.tokenize(out_.text);
    if (prompt.size() == 0) throw declined("the prompt is empty");
    prompt.history_end = prompt.size() - 1;
    if (out_.frame) {
      out_.block_end = common_prefix(out_.frame->block, *prompt.tokens);
      const bool has_tail = out_.text.ends_with(out_.frame->text.tail) && ends_with(*prompt.tokens, out_.frame->tail);
      if (has_tail && !out_.frame->tail.empty()) {
        prompt.history_end = prompt.size() - out_.frame->tail.size();
      } else {
        out_.frame = nullptr;
      }
    }
    const std::size_t context = engine_.profile().context;
    const json::Value limit =
        request_.body["max_completion_tokens"] ? request_.body["max_completion_tokens"] : request_.body["max_tokens"];
    const std::size_t room = std::min(limit.count().value_or(default_reply_room), context / 8);
    out_.lacks_room =
        conversation_.has_hidden_text() && prompt.exact && context != 0 && prompt.size() + room >= context;
  }

  const LlamaEngine& engine_;
  const Services& services_;
  const Conversation& conversation_;
  const Request& request_;
  const router::History& history_;
  const std::vector<ServedLink>& links_;
  std::size_t max_tokens_;
  const CallOptions& options_;
  Renderer renderer_;
  Composed out_;
};

}  // namespace

Composed compose(const LlamaEngine& engine, const Conversation& conversation, std::size_t max_tokens,
                 const CallOptions& options, bool plainly) {
  const Request& request = *conversation.request;
  Composed out;
  if (conversation.history) {
    out = Composer(engine, conversation, max_tokens, options).run(plainly);
  } else if (request.is_infill) {
    const std::size_t most = engine.can.context == 0 ? SIZE_MAX : engine.can.context - 1;
    auto sketch = std::make_shared<const Tokens>(sketch_of(infill_text(request.body, true), most));
    out.prompt = {.tokens = std::move(sketch), .exact = false, .ends_in_prefill = true};
  } else {
    out = compose_raw(engine.client, request.prompt, max_tokens, options);
  }
  out.template_id = engine.can.chat.id;
  return out;
}

void add_begun_reply(const LlamaEngine& engine, const Conversation& conversation, const Reply& begun,
                     const CallOptions& options, Composed& composed) {
  const router::History& history = conversation.history.value();
  const json::Value request = conversation.request->body;
  if (!begun.has_text() || !can_go_on_from_text(conversation.request->transcript.value())) return;
  const Renderer renderer(engine, conversation, options);
  const std::string earlier =
      composed.messages.empty() ? fmt::to_string(fmt::join(history.runs(), ",")) : composed.messages;
  std::string messages;
  std::string text;
  const auto render = [&](std::string_view reasoning) {
    BodyEdits edits;
    edits.continue_last_message();
    messages = earlier + "," + Reply{begun.content, std::string(reasoning)}.message();
    if_declined([&] { text = renderer.render({messages}, edits); });
  };
  render(begun.reasoning);
  // The engine's parser leaves the newline before the closing tag in the reasoning, and its template adds another.
  const std::string_view thought = json::trim_back(begun.reasoning);
  if (!begun.content.empty() && thought != begun.reasoning && text.rfind(begun.reasoning + "\\n") != std::string::npos)
    render(thought);

  if (!text.ends_with(begun.content.empty() ? begun.reasoning : begun.content)) return;
  // An engine that was told not to parse reasoning has left its tags in the text, and would put empty ones before it.
  const bool may_have_tags = begun.reasoning.empty() && json::trim(begun.content).find_first_of("<[") == 0;
  if (may_have_tags && text != composed.text + begun.content) return;
  const SharedTokens tokens = renderer.tokenize(text);
  const std::size_t added = tokens->size() - std::min(tokens->size(), composed.prompt.size());
  const std::size_t sampled =
      begun.reasoning.empty() ? std::min(added, engine.client.tokenize(begun.content, false, options).size()) : added;
  if (!has_output_left(request, sampled)) return;

  composed.resumption = {.has_text = true, .tokens = sampled, .framing_tokens = added - sampled};
  composed.prompt.tokens = tokens;
  composed.prompt.history_end = std::min(composed.prompt.history_end, tokens->size() - 1);
  composed.prompt.ends_in_prefill = true;
  composed.frame = nullptr;
  composed.messages = std::move(messages);
  composed.text = std::move(text);
}

Key habit_key(const Hasher& hasher, const Conversation& conversation) {
  return Digest(hasher).add(conversation.canonical.root).add(conversation.request->caller.user_agent).key();
}

}  // namespace warmline::workers::llama
