#include "workers/llama/next_start.hpp"

#include "telemetry/metric_names.hpp"
#include "transcript/json/writer.hpp"

namespace warmline::workers::llama {
namespace {

// A busy engine answers /slots only between batches.
const CallOptions patiently{.timeout = std::chrono::minutes(2)};

class NextStart {
 public:
  NextStart(const LlamaEngine& engine, const Answered& turn)
      : engine_(engine),
        turn_(turn),
        conversation_(*turn.conversation),
        composed_(*turn.composed),
        renderer_(engine, conversation_, patiently) {}

  std::optional<PromptStart> sampled(SlotRef slot) {
    if (!turn_.reply.usage.completion) return std::nullopt;
    // The slot has the start of a resumed reply as a part of its prompt.
    const Reply own = composed_.resumption.has_text ? Reply{.usage = turn_.reply.usage} : turn_.reply;
    const auto generated = engine_.client.generated(slot, renderer_.media().after_last(composed_.text), own, patiently);
    const splice::Seam& seam = turn_.reply.calls.empty() ? renderer_.chat().after_answer : renderer_.chat().after_calls;
    const auto end_of_turn = generated ? seam.end_of_turn(*generated) : std::nullopt;
    if (!end_of_turn) return std::nullopt;

    PromptStart start =
        cut(composed_.text + *generated + seam.text.substr(end_of_turn->offset, end_of_turn->size), end_of_turn->size);
    start.hash = renderer_.text_hash(start.text);
    const bool extends = composed_.base && composed_.base->hash;
    const std::size_t keep = extends ? common_prefix(composed_.base->text, start.text) : 0;
    const router::TextDelta delta{extends ? composed_.base_reply : Key{}, keep, start.text.substr(keep)};
    if (!conversation_.records->put_sampled(turn_.key, start.hash, delta, conversation_.canonical.options))
      return std::nullopt;
    return start;
  }

  // Renders the history as the next turn will bring it, up to the first thing that cannot be known.
  std::optional<PromptStart> predicted() {
    const auto habit = conversation_.live
                           ? nullptr
                           : engine_.services.texts.habits.find(habit_key(engine_.services.hasher, conversation_));
    std::string next = (habit ? habit->replay(turn_.reply) : turn_.reply).message();
    for (const ReplyCall& call : turn_.reply.calls) {
      next += "," + json::Object()
                        .text("role", "tool")
                        .escaped("tool_call_id", call.id)
                        .text("content", splice::second_sentinel())
                        .str();
    }
    if (turn_.reply.calls.empty()) next += "," + splice::message("user", splice::second_sentinel());
    const router::History& history = *conversation_.history;
    Runs runs = history.runs(0, history.links().size() - (history.ends_in_prefill() ? 1 : 0));
    runs.push_back(next);

    std::string text = renderer_.render_turn(runs);
    const std::size_t mark = text.find(splice::second_sentinel());
    const auto special =
        mark == std::string::npos ? std::nullopt : renderer_.last_special(std::string_view(text).substr(0, mark));
    if (!special) return std::nullopt;
    text.resize(special->offset + special->size);
    return cut(std::move(text), special->size);
  }

  // The prompt with the words of a reply that ran out of tokens, if they are likely to be just what the slot holds.
  [[nodiscard]] SharedTokens with_cut_reply() const {
    const Tokens words = engine_.client.tokenize(turn_.reply.content, false, patiently);
    if (words.size() != turn_.reply.usage.completion) return nullptr;
    Tokens tokens = *composed_.prompt.tokens;
    tokens.insert(tokens.end(), words.begin(), words.end());
    return std::make_shared<const Tokens>(std::move(tokens));
  }

  void remember(PromptStart start) const {
    const std::size_t size = start.text.size() + (start.tokens->size() * sizeof(Token));
    engine_.services.texts.starts.put(renderer_.start_key(turn_.key),
                                      std::make_shared<const PromptStart>(std::move(start)), size);
  }

 private:
  // `text` ends in a special token of this size. Up to the generation prompt, its tokens are usually known.
  [[nodiscard]] PromptStart cut(std::string text, std::size_t special_size) const {
    const std::string_view prompt = composed_.text;
    const router::Prompt& asked = composed_.prompt;
    SharedTokens tokens =
        composed_.frame  ? renderer_.tokenize(text, prompt.substr(0, prompt.size() - composed_.frame->text.tail.size()),
                                              TokenSpan(*asked.tokens).first(asked.history_end + 1))
        : composed_.base ? renderer_.tokenize(text, composed_.base->text, *composed_.base->tokens)
                         : renderer_.tokenize(text);
    text.resize(text.size() - special_size);
    return {std::move(text), std::move(tokens)};
  }

  const LlamaEngine& engine_;
  const Answered& turn_;
  const Conversation& conversation_;
  const Composed& composed_;
  Renderer renderer_;
};

void expect(router::Frontier& frontier, const router::Prompt& asked, const PromptStart& start) {
  if (!asked.exact) return frontier.expects(start.tokens, false, start.tokens->size());
  const std::size_t shared = common_prefix(*asked.tokens, *start.tokens);
  // The sampled ids are not known. If the text encodes to as many, they are taken to be the same.
  const bool same_ids = start.hash && shared == asked.size() && frontier.length == start.tokens->size() - 1;
  frontier.expects(start.tokens, true, same_ids ? *frontier.length : shared);
}

// Most clients replay a cut reply, so it is worth saving too. For one that drops it, the engine has to rewind.
void keep_cut_reply(const LlamaEngine& engine, const NextStart& next, router::Lease& lease) {
  const router::WorkerShape shape = engine.endpoint->scheduler->worker(lease.grant.worker).shape;
  if (shape.restored_rewind != router::Rewind::free || engine.constraints().has_resume_rules) return;
  if (const SharedTokens tokens = next.with_cut_reply())
    lease.grant.slot->frontier.expects(tokens, true, tokens->size() - 1);
}

}  // namespace

void learn_next_start(const LlamaEngine& engine, const Answered& turn, router::Lease& lease) {
  std::optional<router::SlotLease>& slot = lease.grant.slot;
  const router::Prompt& asked = turn.composed->prompt;
  try {
    NextStart next(engine, turn);
    if (!turn.reply.complete()) return keep_cut_reply(engine, next, lease);
    std::optional<PromptStart> start;
    if (turn.conversation->live) {
      start = next.sampled({.index = slot ? slot->index : SlotRef::any});
      if (!start) engine.services.metrics.add(metric::cache_failures, {"sampled_text"});
    }
    if (!start && slot) start = next.predicted();
    if (!start) return;
    if (slot) expect(slot->frontier, asked, *start);
    next.remember(std::move(*start));
  } catch (const std::runtime_error&) {
    engine.services.metrics.add(metric::cache_failures, {"next_start"});
  }
}

}  // namespace warmline::workers::llama
