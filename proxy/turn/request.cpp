#include "proxy/turn/request.hpp"

#include <set>

#include "proxy/clock.hpp"
#include "proxy/core.hpp"
#include "proxy/http/spare_bodies.hpp"
#include "proxy/report/log.hpp"
#include "proxy/turn/stored_responses.hpp"
#include "transcript/dialects/chat_writer.hpp"
#include "transcript/dialects/messages_writer.hpp"
#include "transcript/dialects/responses_writer.hpp"
#include "transcript/json/digest.hpp"
#include "transcript/json/text.hpp"

namespace warmline::proxy {
namespace {

constexpr std::size_t max_quoted = 80;

Model& find_model(Core& core, json::Value name) {
  if (name && !name.is_string()) throw bad_field("model", "must be a string");
  if (Model* model = core.fleet.find_model(name.text())) return *model;
  std::string known;
  for (const Model& model : core.fleet.models()) known.append(known.empty() ? "" : ", ").append(model.config.name);
  if (!name) throw bad_field("model", "is required: one of " + known);
  throw Error(404, "model_not_found",
              fmt::format("there is no model '{}'; the models are {}", name.text().substr(0, max_quoted), known),
              "model");
}

// Agents offer the same hosted tools on every turn, so each is logged once.
void log_left_out(const std::vector<std::string>& types) {
  constexpr std::size_t max_logged = 64;
  static std::mutex mutex;
  static std::set<std::string> logged;
  for (const std::string& type : types) {
    const std::string shown = json::quote(std::string_view(type).substr(0, max_quoted));
    const std::scoped_lock lock(mutex);
    if (logged.size() < max_logged && logged.insert(shown).second)
      log::warn("no worker can run the hosted tool {}, so it is left out", shown);
  }
}

void read_messages(Request& request) {
  MessagesRequest translated = translate_messages(request.sent->outline().root(), *request.model->options);
  request.thinking_budget = translated.thinking_budget;
  log_left_out(translated.left_out_tools);
  request.writer = messages_writer(translated, request.id);
  request.translated = std::move(translated.chat_body);
  request.loaded_tools = std::move(translated.loaded_tools);
}

void read_responses(Core& core, Request& request) {
  StoredResponses stored(core, request.tenant, request.shared);
  const json::Value sent = request.sent->outline().root();
  const std::vector<json::Value> earlier = stored.items_up_to(sent["previous_response_id"]);
  ResponsesRequest translated =
      translate_responses(sent, earlier, stored.outputs_of(referenced_responses(sent)), *request.model->options);
  stored.keep_fetched(*request.model);
  log_left_out(translated.left_out_tools);
  request.writer_bytes = translated.echo.size() + (translated.store ? translated.input_items.size() : 0);
  request.stores_response = translated.store;
  ResponseDone keep;
  if (translated.store) {
    keep = [&core, &request, previous = std::string(sent["previous_response_id"].escaped()),
            items = std::move(translated.input_items)](std::string_view id, std::string_view response) {
      StoredResponses(core, request.tenant, request.shared).put(*request.model, id, previous, items, response);
    };
  }
  request.writer =
      responses_writer(translated, request.id, static_cast<std::int64_t>(unix_now().count()), std::move(keep));
  request.translated = std::move(translated.chat_body);
  request.loaded_tools = std::move(translated.loaded_tools);
}

std::string_view history_member(Route route) {
  if (route == Route::responses) return "input";
  return is_conversation(route) ? "messages" : "";
}

// For a chat body of warmline's own making, which may nest deeper than the client's did.
json::Value read_chat(Core& core, const Request& request, std::string& text,
                      std::optional<Recognizer::Reading>& reading) {
  const std::size_t depth = core.live->limits.json_depth + json::default_depth;
  return reading.emplace(core.recognizer, text, "messages", depth, request.tenant).outline().root();
}

bool asks_for_several(json::Value chat, Route route) {
  const auto is_several = [&](const char* field) { return chat[field] && chat[field].count() != 1U; };
  return is_several("n") || is_several("n_cmpl") || route > Route::completions ||
         (route == Route::completions && !chat["prompt"].is_string());
}

void require_input(const Request& request) {
  const json::Value body = request.chat;
  if (request.route == Route::completions && !body["prompt"]) throw bad_field("prompt", "is required");
  if (request.route == Route::embeddings && !body["input"] && !body["content"]) throw bad_field("input", "is required");
  if (request.route == Route::rerank && !body["query"]) throw bad_field("query", "is required");
}

}  // namespace

Request::~Request() { http::SpareBodies::of_thread().give(body); }

void Request::parse(Core& core) {
  const std::size_t depth = core.live->limits.json_depth;
  chat = sent.emplace(core.recognizer, body, history_member(route), depth, tenant).outline().root();
  if (!chat.is_object()) throw Error(400, "invalid_request", "the body must be a JSON object");
  model = &find_model(core, chat["model"]);
  tuning = &*model->tuning;
  if (chat["stream"] && chat["stream"].kind() != json::Kind::boolean)
    throw bad_field("stream", "must be true or false");
  streams = chat["stream"].is_true() && route != Route::count_tokens && route <= Route::completions;
  if (is_anthropic(route)) {
    read_messages(*this);
  } else if (route == Route::responses) {
    read_responses(core, *this);
  } else {
    require_input(*this);
    if (from_front && chat[loaded_tools_field].is_array()) loaded_tools = chat[loaded_tools_field].raw();
    // A front adapts the reply to its client itself.
    writer =
        chat_writer(chat["stream_options"]["include_usage"].is_true(), from_front ? std::string_view() : user_agent);
    return;
  }
  sent->remember();
  chat = read_chat(core, *this, translated, translation);
}

void Request::key(Core& core) {
  const std::string& name = model->config.name;
  wants_several = asks_for_several(chat, route);
  scope = Digest(core.hasher)
              .add(tenant)
              .add(name)
              .add(chat["lora"] ? json::digest(core.hasher, chat["lora"]) : Key{})
              .key();
  if (!is_conversation(route)) return;
  transcript.emplace(chat, core.live->limits.messages);
  Recognizer::Reading& reading = viewed ? *viewed : translation ? *translation : *sent;
  if (model->only_hosts && !viewed) return reading.remember();
  canonical = reading.canonicalize(*transcript, tuning->drift, tenant, name);
  records.emplace(core.index, tenant, name, unix_now());
  if (canonical.options)
    router::key_by_meaning(canonical, model->options->digest(chat, core.hasher), core.hasher, *records);
  keeps_sampled = live = model->is_live(!transcript->tools().empty() || !loaded_tools.empty());
  history.emplace(*transcript, canonical, core.hasher, *records,
                  router::History::Policy{keeps_sampled, tuning->drift.tidied_calls()});
}

void Request::become(Core& core, std::string chat_body) {
  history.reset();
  view = std::move(chat_body);
  chat = read_chat(core, *this, view, viewed);
  key(core);
}

void Request::drop_hidden_text(const Core& core) {
  keeps_sampled = false;
  history.emplace(*transcript, canonical, core.hasher, *records,
                  router::History::Policy{false, tuning->drift.tidied_calls()});
}

std::size_t Request::size_bytes() const {
  return body.size() + sent->outline().size_bytes() + translated.size() +
         (translation ? translation->outline().size_bytes() : 0);
}

void Request::shed(const Core& core) {
  shed_identity = identity(core);
  history.reset();
  canonical = {};
  transcript.reset();
  chat = {};
  for (auto* reading : {&viewed, &translation, &sent}) reading->reset();
  for (std::string* text : {&view, &translated, &loaded_tools}) std::string().swap(*text);
  http::SpareBodies::of_thread().give(body);
  share.shrink_to(writer_bytes);
}

Key Request::identity(const Core& core) const {
  if (shed_identity) return shed_identity;
  return history ? canonical.links.back().key : Digest(core.hasher).add(scope).add(body).key();
}

}  // namespace warmline::proxy
