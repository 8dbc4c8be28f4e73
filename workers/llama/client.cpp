#include "workers/llama/client.hpp"

#include <algorithm>
#include <charconv>
#include <ranges>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "config/percent.hpp"
#include "transcript/dialects/chat_writer.hpp"
#include "transcript/json/text.hpp"
#include "transcript/stream/sse.hpp"

namespace warmline::workers::llama {
namespace {

Token token_of(json::Value id) {
  Token token = 0;
  std::from_chars(id.raw().begin(), id.raw().end(), token);
  return token;
}

// A slot's prompt is decoded from its tokens, which can add a start token and, on some vocabularies, spaces.
bool decodes_to(std::string_view decoded, std::string_view prompt) {
  if (decoded.ends_with(prompt)) return true;
  auto at = decoded.rbegin();
  for (const char wanted : std::views::reverse(prompt)) {
    if (wanted == ' ') continue;
    while (at != decoded.rend() && *at == ' ') ++at;
    if (at == decoded.rend() || *at++ != wanted) return false;
  }
  return true;
}

double waited_s(std::chrono::steady_clock::time_point asked, json::Value own_ms) {
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - asked;
  return own_ms.number() ? std::max(took.count() - (*own_ms.number() / 1000), 0.0) : 0;
}

OnBytes progress_reader(const OnPrefill& on_prefill) {
  if (!on_prefill) return nullptr;
  return [on_prefill, events = EventReader()](std::string_view bytes) mutable {
    events.feed(bytes);
    while (const auto event = events.next()) {
      const json::Outline chunk = json::Outline::lenient(event->data);
      if (const auto processed = chunk["prompt_progress"]["processed"].count())
        on_prefill(chunk["prompt_progress"]["cache"].count().value_or(0), *processed);
    }
  };
}

}  // namespace

// A router would load the model for any call, and might unload another for it.
HttpReply Client::call(std::string_view path, std::string_view body, const CallOptions& options,
                       const OnBytes& on_bytes) const {
  if (child_.empty()) return body.empty() ? http_.get(path, options) : http_.post(path, body, options, on_bytes);
  const std::string target =
      fmt::format("{}{}autoload=false&model={}", path, path.find('?') == std::string_view::npos ? '?' : '&',
                  config::percent_encoded(child_));
  HttpReply reply;
  if (body.empty()) {
    reply = http_.get(target, options);
  } else {
    const json::Outline outline(body);
    reply = http_.post(target, json::Object(outline.root(), {"model"}).text("model", child_).str(), options, on_bytes);
  }
  const auto says = [&](std::string_view words) { return reply.body.find(words) != std::string::npos; };
  if (reply.status == 503 ||
      (reply.status >= 400 && (says("model is not loaded") || says("is not running") || says("proxy error"))))
    throw Error(Fault::changed, 503, "worker_changed", "its server has not loaded the model");
  return reply;
}

json::Document Client::get(std::string_view path, const CallOptions& options) const {
  return json::Document(body_of(call(path, {}, options), path));
}

json::Document Client::post(std::string_view path, std::string_view body, const CallOptions& options) const {
  return json::Document(body_of(call(path, body, options), path));
}

std::vector<std::optional<std::size_t>> Client::tasks(std::size_t slots, const CallOptions& options) const {
  const json::Document states = get("/slots", options);
  if (states.root().size() != slots) throw declined("/slots does not list every slot");
  std::vector<std::optional<std::size_t>> ids(slots);
  for (const json::Value state : states.root()) {
    if (const std::size_t id = state["id"].count().value_or(slots); id < slots) ids[id] = state["id_task"].count();
  }
  return ids;
}

std::string Client::instance_in(json::Value props) {
  if (!props["total_slots"]) throw declined("/props is not llama-server's: set `engine: openai` for this worker");
  const std::string marker = props["media_marker"].text();
  // Only a random one names a process. LLAMA_MEDIA_MARKER sets a fixed one.
  constexpr std::size_t random_marker_size = 44;
  return marker.size() >= random_marker_size && marker.starts_with("<__media_") ? marker : "";
}

// These routes do nothing but read the request, so a server error is its fault too.
json::Document Client::post_chat(std::string_view path, std::string_view body, const CallOptions& options) const {
  HttpReply answer = call(path, body, options);
  if (answer.status == 400 || answer.status == 500) {
    const Error refusal = worker_error(answer.status, answer.body);
    throw Error(Fault::declined, 400, refusal.code(), refusal.what(), refusal.param());
  }
  return json::Document(body_of(std::move(answer), path));
}

std::size_t Client::count_chat(std::string_view chat_body, const CallOptions& options) const {
  const auto count = post_chat("/v1/chat/completions/input_tokens", chat_body, options)["input_tokens"].count();
  if (!count) throw declined("/v1/chat/completions/input_tokens gave no count");
  return *count;
}

std::string Client::render(std::string_view chat_body, const CallOptions& options) const {
  const json::Document reply = post_chat("/apply-template", chat_body, options);
  if (!reply["prompt"].is_string()) throw declined("/apply-template gave no prompt");
  return std::string(reply["prompt"].escaped());
}

Tokens Client::tokenize(std::string_view text, bool whole, const CallOptions& options) const {
  return tokenize_prompt(json::quote_escaped(text), whole, options);
}

Tokens Client::tokenize_prompt(std::string_view prompt, bool whole, const CallOptions& options) const {
  const json::Document reply =
      post("/tokenize", json::Object().raw("content", prompt).flag("add_special", whole).str(), options);
  if (!reply["tokens"].is_array()) throw declined("/tokenize gave no tokens");
  Tokens tokens;
  for (const json::Value id : reply["tokens"]) tokens.push_back(token_of(id));
  return tokens;
}

std::size_t Client::count_tokens(std::string_view text, std::size_t enough, const CallOptions& options) const {
  std::size_t count = 0;
  for (std::size_t done = 0; done < text.size();) {
    if (count - (count / 64) > enough) return count * text.size() / done;
    const std::string_view piece = json::whole_start(text.substr(done), piece_bytes);
    count += tokenize(piece, false, options).size();
    done += piece.size();
  }
  return count;
}

splice::Seam Client::seam(std::string_view text, const CallOptions& options) const {
  const json::Document reply =
      post("/tokenize", json::Object().escaped("content", text).flag("with_pieces", true).str(), options);
  splice::Seam seam{std::string(text)};
  std::size_t from = 0;
  for (const json::Value token : reply["tokens"]) {
    const std::string_view piece = token["piece"].escaped();
    const std::size_t at = splice::looks_special(piece) ? text.find(piece, from) : std::string_view::npos;
    if (at == std::string_view::npos) continue;
    seam.specials.push_back({at, piece.size(), token_of(token["id"])});
    from = at + piece.size();
  }
  return seam;
}

// The engine samples a token even for a prefill. Left to itself, a model may end at once, or write a part of a
// character, for which some builds fail the request. The bias does not show in logprobs.
json::Object Client::completion_body(SlotRef slot, std::string_view prompt) {
  json::Object body;
  body.raw("prompt", prompt).raw("logit_bias", R"([["a",1000]])");
  if (slot.index != SlotRef::any) body.number("id_slot", slot.index);
  body.raw("response_fields", R"(["timings","completion_probabilities"])");
  if (!slot.adapters.empty()) body.raw("lora", slot.adapters);
  return body;
}

json::Object Client::completion_body(SlotRef slot, TokenSpan tokens) {
  return completion_body(slot, fmt::format("[{}]", fmt::join(tokens, ",")));
}

// Streamed with progress, because only then does the engine notice at once that a caller has left.
Prefilled Client::evaluate(SlotRef slot, TokenSpan tokens, bool reuses, const CallOptions& options,
                           const OnPrefill& on_prefill) const {
  json::Object body = completion_body(slot, tokens);
  body.number("n_predict", 0).flag("cache_prompt", reuses).flag("stream", true).flag("return_progress", true);
  body.number("n_cache_reuse", 0);
  // A prefill that came late would leave the slot other than the frontier says, and the next one might abort the
  // engine.
  CallOptions in_order = options;
  in_order.keeps_order = true;
  EventReader events;
  events.feed(body_of(call("/completion", body.str(), in_order, progress_reader(on_prefill)), "/completion"));
  Prefilled result;
  std::optional<std::size_t> evaluated;
  while (const auto event = events.next()) {
    const json::Outline chunk = json::Outline::lenient(event->data);
    if (const auto done = chunk["prompt_progress"]["processed"].count()) result.batch_ends.push_back(*done);
    evaluated = chunk["timings"]["prompt_n"].count();
    result.seconds = chunk["timings"]["prompt_ms"].number().value_or(0) / 1000;
  }
  if (!evaluated || *evaluated > tokens.size()) throw declined("/completion did not finish a prefill");
  result.cached = tokens.size() - *evaluated;
  result.evaluated = *evaluated;
  return result;
}

Prefilled Client::prefill(SlotRef slot, TokenSpan tokens, const CallOptions& options,
                          const OnPrefill& on_prefill) const {
  return evaluate(slot, tokens, true, options, on_prefill);
}

Prefilled Client::prefill_afresh(SlotRef slot, TokenSpan tokens, const CallOptions& options,
                                 const OnPrefill& on_prefill) const {
  return evaluate(slot, tokens, false, options, on_prefill);
}

std::size_t Client::reuse_by_shifting(SlotRef slot, TokenSpan tokens, const CallOptions& options) const {
  const std::string body = completion_body(slot, tokens).number("n_predict", 0).flag("cache_prompt", true).str();
  return post("/completion", body, options)["timings"]["cache_n"].count().value_or(0);
}

// The counts come from the progress reports, since a reply of one token may not parse.
Prefilled Client::prefill_chat(SlotRef slot, json::Object chat, const CallOptions& options) const {
  constexpr std::string_view path = "/v1/chat/completions";
  chat.number("id_slot", slot.index).number("max_tokens", 1).flag("cache_prompt", true).number("n_cache_reuse", 0);
  EventReader events;
  events.feed(body_of(call(path, chat.flag("stream", true).flag("return_progress", true).str(), options), path));
  while (const auto event = events.next()) {
    const json::Document chunk{std::string(event->data)};
    const auto total = chunk["prompt_progress"]["total"].count();
    const auto cached = chunk["prompt_progress"]["cache"].count();
    if (total && cached && *cached <= *total) return {*cached, *total - *cached};
  }
  throw declined("/v1/chat/completions reported no progress");
}

void Client::scrub(SlotRef slot, const CallOptions& options) const {
  json::Object body = completion_body(slot, Tokens{scrub_token});
  body_of(call("/completion", body.number("n_predict", 0).flag("cache_prompt", false).str(), options), "/completion");
}

Moved Client::save(std::size_t slot, const std::string& file, std::optional<std::size_t> tokens,
                   const CallOptions& options) const {
  const auto asked = std::chrono::steady_clock::now();
  const json::Document reply =
      post(fmt::format("/slots/{}?action=save", slot), json::Object().text("filename", file).str(), options);
  const std::size_t bytes = reply["n_written"].count().value_or(0);
  if (bytes == 0) throw declined("the engine wrote nothing: its disk may be full");
  if (tokens && reply["n_saved"].count() != tokens) throw declined("the slot did not hold what was to be saved");
  return {bytes, waited_s(asked, reply["timings"]["save_ms"])};
}

Moved Client::restore(std::size_t slot, const std::string& file, std::size_t tokens, const CallOptions& options) const {
  const auto asked = std::chrono::steady_clock::now();
  const json::Document reply =
      post(fmt::format("/slots/{}?action=restore", slot), json::Object().text("filename", file).str(), options);
  if (reply["n_restored"].count() != tokens) throw declined("the engine restored another number of tokens");
  return {reply["n_read"].count().value_or(0), waited_s(asked, reply["timings"]["restore_ms"])};
}

std::optional<std::string> Client::generated(SlotRef slot, std::string_view prompt, const Reply& reply,
                                             const CallOptions& options) const {
  const json::Document slots = get("/slots", options);
  const bool leased = slot.index != SlotRef::any;
  const std::size_t sampled = reply.usage.completion.value_or(0);
  std::optional<std::string> text;
  for (const json::Value state : slots.root()) {
    if ((leased && state["id"].count() != slot.index) || state["is_processing"].is_true()) continue;
    const json::Value next = state["next_token"].is_array() ? state["next_token"].first() : state["next_token"];
    const auto decoded = next["n_decoded"].count();  // newer builds zero it when a request ends
    if ((decoded != sampled && decoded != 0U) || !decodes_to(state["prompt"].escaped(), prompt)) continue;
    // A leased slot can have served no other request since. Any other may have answered the same prompt in other words.
    const std::string_view found = state["generated"].escaped();
    if (!leased && (!reply.is_in(found) || (decoded == 0U && tokenize(found, false, options).size() + 1 != sampled)))
      continue;
    if (text && *text != found) return std::nullopt;
    text = found;
  }
  return text;
}

}  // namespace warmline::workers::llama
