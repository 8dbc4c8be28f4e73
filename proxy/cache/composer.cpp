#include "proxy/cache/composer.hpp"

#include <algorithm>

#include "proxy/report/metric_names.hpp"
#include "transcript/json/text.hpp"
#include "workers/llama_engine.hpp"

namespace warmline::proxy {
namespace {

using router::ServedLink;

// How far back a reply with a known text is looked for.
constexpr std::size_t max_base_lookups = 8;
constexpr std::size_t default_reply_room = 1024;

bool ends_with(TokenSpan tokens, TokenSpan end) {
  return end.size() <= tokens.size() && std::ranges::equal(tokens.last(end.size()), end);
}

class Composer {
 public:
  Composer(Core& core, Request& request, const Probed& probed, const workers::CallOptions& options)
      : core_(core),
        request_(request),
        history_(*request.history),
        links_(history_.links()),
        probed_(probed),
        renderer_(core, request, probed, options) {}

  Composed run() {
    out_.template_id = renderer_.chat().id;
    out_.prompt.ends_in_prefill = history_.ends_in_prefill();
    if (const auto last = history_.last_generated()) {
      core_.texts.wait_for(links_[*last].key);
      out_.expected = links_[*last].record->tokens;
      if (!request_.live) learn_habit(links_[*last]);
    }
    const std::optional<std::size_t> base = find_base();
    if (history_.has_media()) {
      draw_sketch();
    } else {
      out_.spliced =
          base && out_.base->hash && request_.keeps_sampled && !history_.ends_in_prefill() && splice_after(*base);
      if (!out_.spliced) render_plainly();
      tokenize();
      if (base && base == history_.last_generated()) out_.expected = out_.base->tokens->size() - 1;
    }
    return std::move(out_);
  }

 private:
  void learn_habit(const ServedLink& reply) {
    const std::optional<std::string> sampled =
        reply.record->replayed ? std::nullopt : request_.records->spelling(reply.key);
    if (!sampled || reply.count != 1) return;
    const json::Outline outline = json::Outline::lenient(*sampled);
    if (!outline.root()) return;
    const Key key = habit_key(core_, request_);
    const auto known = core_.texts.habits.find(key);
    ReplayHabit habit = known ? *known : ReplayHabit();
    habit.learn(outline.root(), request_.transcript->messages()[reply.first].value);
    core_.texts.habits.put(key, std::make_shared<const ReplayHabit>(habit), 1);
  }

  std::optional<std::size_t> find_base() {
    const auto first_media = static_cast<std::size_t>(std::ranges::find_if(links_, &Link::media) - links_.begin());
    std::size_t lookups = 0;
    for (std::size_t i = std::min(first_media, links_.size() - 1); i-- > 0 && lookups < max_base_lookups;) {
      if (!links_[i].record || !links_[i].record->generated) continue;
      ++lookups;
      out_.base =
          request_.live ? sampled_start(links_[i]) : core_.texts.starts.find(renderer_.start_key(links_[i].key));
      if (!out_.base) continue;
      out_.base_reply = links_[i].key;
      return i;
    }
    return std::nullopt;
  }

  // The text that ends in this reply as it was sampled, from memory or else from the index.
  std::shared_ptr<const PromptStart> sampled_start(const ServedLink& reply) {
    const std::optional<router::Record> record = request_.records->find(reply.key);  // it may have just gained its text
    if (!record || !record->text || !reply.stored) return nullptr;
    const Key key = renderer_.start_key(reply.key);
    if (auto cached = core_.texts.starts.find(key); cached && cached->hash == record->text) return cached;

    std::optional<std::string> text = request_.records->text(reply.key);
    const splice::Seam& seam = seam_after(reply);
    const auto end_of_turn =
        text && renderer_.text_hash(*text) == record->text ? seam.end_of_turn(*text) : std::nullopt;
    if (!end_of_turn) {
      core_.metrics.add(metric::cache_failures, {"text"});
      return nullptr;
    }
    SharedTokens tokens = renderer_.tokenize(*text + seam.text.substr(end_of_turn->offset, end_of_turn->size));
    const std::size_t size = text->size() + (tokens->size() * sizeof(Token));
    auto start = std::make_shared<const PromptStart>(PromptStart{std::move(*text), std::move(tokens), record->text});
    core_.texts.starts.put(key, start, size);
    return start;
  }

  [[nodiscard]] const splice::Seam& seam_after(const ServedLink& reply) const {
    const auto messages = std::span(request_.transcript->messages()).subspan(reply.first, reply.count);
    const bool calls = std::ranges::any_of(messages, [](const Message& message) { return !message.calls.empty(); });
    return calls ? renderer_.chat().after_calls : renderer_.chat().after_answer;
  }

  // The wanted prompt is the sampled text, then what the template makes of the messages after a stand-in for it.
  bool splice_after(std::size_t reply) {
    Runs runs = renderer_.head();
    const std::string stand_in = splice::stand_in(links_[reply].json);
    runs.push_back(stand_in);
    for (const std::string_view run : history_.runs(reply + 1, links_.size())) runs.push_back(run);
    std::string stub;
    try {
      stub = renderer_.render(runs);
    } catch (const workers::EngineError&) {
      return failed_splice();
    }
    out_.frame = renderer_.frame(stub);
    const splice::Seam& seam = seam_after(links_[reply]);
    const auto end_of_turn = seam.end_of_turn(out_.base->text);
    const auto rest = out_.frame
                          ? splice::after(std::string_view(stub).substr(common_prefix(stub, out_.frame->text.head)),
                                          splice::first_mark)
                          : std::nullopt;
    if (!rest || !end_of_turn || !rest->starts_with(std::string_view(seam.text).substr(0, end_of_turn->offset)))
      return failed_splice();

    const std::string_view added = rest->substr(end_of_turn->offset);
    out_.text.reserve(out_.base->text.size() + added.size());
    out_.text.append(out_.base->text).append(added);
    const auto carrier = out_.frame->text.carrier(out_.text);
    if (!carrier || (renderer_.chat().trims_content && json::trim(*carrier) != *carrier)) return failed_splice();
    runs = renderer_.head();
    const std::string message = splice::message("user", *carrier);
    runs.push_back(message);
    if (auto folded = runs.size() > 1 && history_.head_size() > 1 ? renderer_.folded(runs) : std::nullopt) {
      out_.messages = std::move(*folded);
    } else {
      for (const std::string_view run : runs) out_.messages.append(out_.messages.empty() ? "" : ",").append(run);
    }
    return true;
  }

  bool failed_splice() {
    core_.metrics.add(metric::cache_failures, {"splice"});
    return false;
  }

  void render_plainly() {
    const Runs runs = history_.runs();
    out_.messages = renderer_.folded(runs).value_or("");
    out_.text = renderer_.render(runs);
    out_.frame = renderer_.frame(out_.text);
  }

  void tokenize() {
    router::Prompt& prompt = out_.prompt;
    prompt.tokens =
        out_.base ? renderer_.tokenize(out_.text, out_.base->text, *out_.base->tokens) : renderer_.tokenize(out_.text);
    if (prompt.size() == 0) throw workers::EngineError("the prompt is empty");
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
    const std::size_t context = probed_.profile.context;
    const json::Value limit =
        request_.chat["max_completion_tokens"] ? request_.chat["max_completion_tokens"] : request_.chat["max_tokens"];
    const std::size_t room = std::min(limit.count().value_or(default_reply_room), context / 8);
    out_.overflows =
        request_.keeps_sampled && history_.last_generated() && context != 0 && prompt.size() + room >= context;
  }

  void draw_sketch() {
    out_.messages = renderer_.folded(history_.runs()).value_or("");
    out_.prompt.exact = false;
    out_.prompt.tokens = sketch(history_, out_);
    out_.prompt.history_end = out_.prompt.size();
  }

  Core& core_;
  Request& request_;
  const router::History& history_;
  const std::vector<ServedLink>& links_;
  const Probed& probed_;
  Renderer renderer_;
  Composed out_;
};

}  // namespace

Composed compose(Core& core, Request& request, const Probed& probed, const workers::CallOptions& options) {
  return Composer(core, request, probed, options).run();
}

SharedTokens sketch(const router::History& history, const Composed& composed, Key reply) {
  // A reply must come out alike however it is spelled, and an image's bytes say little about its tokens.
  constexpr std::size_t reply_tokens = 128;
  Tokens tokens = composed.base ? *composed.base->tokens : Tokens();
  const auto add = [&](Key key, std::size_t count) {
    tokens.insert(tokens.end(), count, -1 - static_cast<Token>(key.low >> 33U));
  };
  bool past_base = !composed.base;
  for (const ServedLink& link : history.links()) {
    const std::size_t text_tokens = 1 + (link.json.size() / bytes_per_token);
    if (past_base)
      add(link.key, link.role == Role::assistant ? reply_tokens : (link.media ? image_tokens : text_tokens));
    past_base = past_base || link.key == composed.base_reply;
  }
  if (reply) add(reply, reply_tokens);
  return std::make_shared<const Tokens>(std::move(tokens));
}

Key habit_key(const Core& core, const Request& request) {
  return Digest(core.hasher).add(request.canonical.root).add(request.user_agent).key();
}

}  // namespace warmline::proxy
