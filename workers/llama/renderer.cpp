#include "workers/llama/renderer.hpp"

#include <algorithm>

#include "transcript/dialects/loose_tools.hpp"
#include "transcript/worker_body.hpp"

namespace warmline::workers::llama {

Key tools_key(const LlamaEngine& engine, const Conversation& conversation) {
  Digest key(engine.services.hasher);
  key.add(conversation.scope).add(engine.can.chat.id);
  return key.add(conversation.canonical.tools).add(conversation.request->loaded_tools).key();
}

Renderer::Renderer(const LlamaEngine& engine, const Conversation& conversation, CallOptions options, json::Value body)
    : engine_(engine),
      services_(engine.services),
      request_(*conversation.request),
      body_(body ? body : request_.body),
      template_options_(conversation.canonical.options),
      history_(*conversation.history),
      options_(std::move(options)),
      media_(engine, conversation),
      tools_key_(tools_key(engine, conversation)) {}

Key Renderer::start_key(Key reply) const { return Digest(services_.hasher).add(reply).add(chat().id).key(); }

Key Renderer::text_hash(std::string_view text) const { return sampled_hash(services_.hasher, chat().id, text); }

std::optional<std::string> Renderer::folded(const Runs& runs) const {
  const auto is_late_system = [](const Message& message) { return message.role == Role::system; };
  const std::vector<Message>& messages = request_.transcript->messages();
  if (!chat().refuses_late_system || std::none_of(messages.begin() + 1, messages.end(), is_late_system))
    return std::nullopt;
  return fold_system_messages(runs);
}

std::string Renderer::render(const Runs& runs, BodyEdits edits) const {
  const std::optional<std::string> joined = folded(runs);
  const Runs messages = joined ? Runs{*joined} : runs;
  edits.messages = messages;
  edits.tools = history_.tools();
  // These change no prompt, and the engine refuses some of their combinations.
  for (const std::string_view field : {"stream", "stream_options", "logprobs", "top_logprobs"}) edits.remove(field);
  edits.fit_effort(body_, chat().options);
  return media_.named(render_body(worker_body(body_, edits).str()), messages);
}

std::string Renderer::render_turn(const Runs& runs) const {
  BodyEdits edits;
  if (history_.ends_in_prefill()) {
    edits.remove("continue_final_message");
    edits.remove("add_generation_prompt");
  }
  return render(runs, std::move(edits));
}

// The engine makes the grammar as it renders.
std::string Renderer::render_body(const std::string& body) const {
  std::string text;
  std::optional<Error> refusal;
  if (!services_.texts.loosened_tools.find(tools_key_)) {
    refusal = if_declined([&] { text = engine_.client.render(body, options_); });
    if (!refusal) return text;
  }
  const std::optional<std::string> loose = with_loose_tools(json::Outline::lenient(body).root());
  if (refusal && (!loose || !refusal->is_refusal())) throw Error(*refusal);
  text = engine_.client.render(loose ? *loose : body, options_);
  if (refusal) services_.texts.loosened_tools.put(tools_key_, std::make_shared<const bool>(true), 1);
  return text;
}

SharedTokens Renderer::tokenize(std::string_view text, std::string_view known_text, TokenSpan known_tokens) const {
  if (!known_tokens.empty() && text.starts_with(known_text)) {
    const Tokens rest = media_.tokenize(text.substr(known_text.size()), false, options_);
    if (!rest.empty() && rest.front() == known_tokens.back()) {
      Tokens tokens;
      tokens.reserve(known_tokens.size() + rest.size());
      tokens.assign(known_tokens.begin(), known_tokens.end() - 1);
      tokens.insert(tokens.end(), rest.begin(), rest.end());
      return std::make_shared<const Tokens>(std::move(tokens));
    }
  }
  return std::make_shared<const Tokens>(media_.tokenize(text, true, options_));
}

std::optional<splice::SpecialToken> Renderer::last_special(std::string_view text) const {
  constexpr std::size_t reach = 256;
  const std::size_t from = text.size() - std::min(text.size(), reach);
  std::optional<splice::SpecialToken> last;
  for (const splice::Seam* seam : {&chat().after_answer, &chat().after_calls}) {
    for (const splice::SpecialToken& special : seam->specials) {
      const std::size_t at = text.substr(from).rfind(std::string_view(seam->text).substr(special.offset, special.size));
      if (at != std::string_view::npos && (!last || from + at > last->offset))
        last = {from + at, special.size, special.id};
    }
  }
  return last;
}

// A template may print the date, so a cached frame counts only while renderings still start with it.
std::shared_ptr<const PromptFrame> Renderer::frame(std::string_view rendering) const {
  const std::size_t head_size = history_.head_size();
  Digest name(services_.hasher);
  name.add(chat().id)
      .add(template_options_)
      .add(head_size == 0 ? history_.root_kv() : history_.links()[head_size - 1].kv);
  for (const char* field : {"tool_choice", "response_format", "parallel_tool_calls"})
    name.add(request_.body[field].raw());
  std::shared_ptr<const PromptFrame> frame = services_.texts.frames.find(name.key());
  if (frame && rendering.starts_with(frame->text.head)) return frame;
  frame = make_frame();
  if (frame)
    services_.texts.frames.put(name.key(), frame,
                               256 + frame->text.head.size() + (frame->block.size() * sizeof(Token)));
  return frame;
}

std::shared_ptr<const PromptFrame> Renderer::make_frame() const {
  Runs runs = head();
  const std::string question = splice::message("user", splice::first_sentinel());
  runs.push_back(question);
  std::optional<splice::Frame> text;
  if_declined([&] { text = splice::Frame::of(render_turn(runs)); });
  if (!text) return nullptr;
  const std::string_view head_text = text->head;
  const auto special = last_special(head_text);
  Tokens block = *tokenize(special ? head_text.substr(0, special->offset + special->size) : head_text);
  if (!special && !block.empty()) block.pop_back();  // it may merge with the first message
  Tokens tail = engine_.client.tokenize(text->tail, false, options_);
  return std::make_shared<const PromptFrame>(PromptFrame{std::move(*text), std::move(block), std::move(tail)});
}

}  // namespace warmline::workers::llama
