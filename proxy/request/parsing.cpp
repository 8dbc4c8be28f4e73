#include "proxy/request/parsing.hpp"

#include <set>

#include "base/clock.hpp"
#include "proxy/http/spare_bodies.hpp"
#include "telemetry/log.hpp"
#include "transcript/dialects/chat_writer.hpp"
#include "transcript/dialects/messages_writer.hpp"
#include "transcript/dialects/responses_writer.hpp"
#include "transcript/json/digest.hpp"
#include "transcript/json/text.hpp"
#include "transcript/mending.hpp"

namespace warmline::proxy {
namespace {

constexpr std::size_t max_quoted = 80;

// A model that the caller may not use looks like one that does not exist.
SharedModel find_model(const Fleet& fleet, const workers::Caller& caller, json::Value name) {
  if (name && !name.is_string()) throw bad_field("model", "must be a string");
  if (SharedModel model = fleet.find_model(name.text()); model && caller.may_use(model->config())) return model;
  std::string known;
  for (const SharedModel& model : fleet.models()) {
    if (caller.may_use(model->config())) known.append(known.empty() ? "" : ", ").append(model->settings->listed_name());
  }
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

void read_messages(Parsed& parsed, ReplyForm& form) {
  workers::Request& request = parsed.request;
  MessagesRequest translated = translate_messages(request.sent, parsed.model->abilities().options);
  log_left_out(translated.left_out_tools);
  form.writer = messages_writer(translated, request.caller.id);
  parsed.own_text = std::move(translated.chat_body);
  request.loaded_tools = std::move(translated.loaded_tools);
  // Engines read it as a 32-bit number.
  if (translated.thinking_budget && !request.sent[workers::thinking_budget_field])
    request.thinking_budget = std::min<std::size_t>(*translated.thinking_budget, INT32_MAX);
}

void read_responses(const ResponseStore& store, SharedResponses* shared, http::Budget::Share& share, Parsed& parsed,
                    ReplyForm& form) {
  workers::Request& request = parsed.request;
  StoredResponses stored(store, request.caller.tenant, shared, &share);
  const json::Value previous = request.sent["previous_response_id"];
  const std::vector<json::Value> earlier = stored.items_up_to(previous);
  ResponsesRequest translated = translate_responses(
      request.sent, earlier, stored.outputs_of(referenced_responses(request.sent)), parsed.model->abilities().options);
  stored.keep_fetched(*parsed.model);
  log_left_out(translated.left_out_tools);
  form.size_bytes = translated.echo.size() + (translated.store ? translated.input_items.size() : 0);
  form.is_stored = translated.store;
  ResponseDone keep;
  if (translated.store) {
    if (!is_count(form.route)) stored.require_room();
    keep = [&store, shared, model = parsed.model, tenant = request.caller.tenant,
            previous_id = std::string(previous.escaped()),
            items = std::move(translated.input_items)](std::string_view id, std::string_view response) {
      StoredResponses(store, tenant, shared).put(*model, id, previous_id, items, response);
    };
  }
  form.writer =
      responses_writer(translated, request.caller.id, static_cast<std::int64_t>(unix_now().count()), std::move(keep));
  parsed.own_text = std::move(translated.chat_body);
  request.loaded_tools = std::move(translated.loaded_tools);
}

void read_plainly(Route route, workers::Request& request, ReplyForm& form) {
  const json::Value body = request.body = request.sent;
  if (route == Route::completions && !body["prompt"]) throw bad_field("prompt", "is required");
  if (route == Route::embeddings && !body["input"] && !body["content"]) throw bad_field("input", "is required");
  if (route == Route::rerank && !body["query"]) throw bad_field("query", "is required");
  const bool from_front = request.caller.is_front;
  if (from_front && body[workers::loaded_tools_field].is_array())
    request.loaded_tools = body[workers::loaded_tools_field].raw();
  if (const json::Value begun = body[begun_field];
      begun && from_front && route == Route::chat && body["stream"].is_true()) {
    form.begun = std::make_shared<const Reply>(
        Reply{std::string(begun["content"].escaped()), std::string(begun["reasoning_content"].escaped())});
  }
  // A front adapts the reply to its client itself.
  form.writer = chat_writer(body["stream_options"]["include_usage"].is_true(),
                            from_front ? std::string_view() : request.caller.user_agent);
}

std::string_view history_member(Route route) {
  if (is_responses_api(route)) return "input";
  return is_conversation(route) ? "messages" : "";
}

// For a chat body of warmline's own making, which may nest deeper than the client's did.
void read_own_text(const RequestParser& parser, Parsed& parsed) {
  const std::size_t depth = parser.settings->limits.json_depth + json::default_depth;
  parsed.request.body =
      parsed.own.emplace(parser.recognizer, parsed.own_text, "messages", depth, parsed.request.caller.tenant)
          .outline()
          .root();
}

bool asks_for_several(json::Value body, Route route) {
  const auto is_several = [&](const char* field) { return body[field] && body[field].count() != 1U; };
  return is_several("n") || is_several("n_cmpl") || route > Route::infill ||
         (route == Route::completions && !body["prompt"].is_string());
}

}  // namespace

Key scope_of(const Hasher& hasher, std::string_view tenant, std::string_view model, json::Value request) {
  const Key adapters = request["lora"] ? json::digest(hasher, request["lora"]) : Key{};
  return narrowed(Digest(hasher).add(tenant).add(model).add(adapters).key(), request, hasher);
}

Received::~Received() { http::SpareBodies::of_thread().give(body); }

std::size_t Parsed::size_bytes() const {
  return request.sent.raw().size() + own_text.size() + (as_sent ? as_sent->outline().size_bytes() : 0) +
         (own ? own->outline().size_bytes() : 0);
}

std::pair<std::shared_ptr<Parsed>, ReplyForm> RequestParser::parse(const std::shared_ptr<Received>& received,
                                                                   SharedResponses* shared, std::string& model_name,
                                                                   SharedModel model) const {
  const Route route = received->route;
  auto parsed = std::make_shared<Parsed>();
  parsed->source = received;
  workers::Request& request = parsed->request;
  request.caller = received->caller;
  request.path = info(is_conversation(route) ? Route::chat : route).path;
  Recognizer::Reading& reading = parsed->as_sent.emplace(recognizer, received->body, history_member(route),
                                                         settings->limits.json_depth, request.caller.tenant);
  const json::Value sent = request.sent = reading.outline().root();
  if (!sent.is_object()) throw Error(400, "invalid_request", "the body must be a JSON object");
  // Which other names a sole model answers to shows only once its engine has started.
  if (model && fleet.models() == std::vector{model}) find_model(fleet, request.caller, sent["model"]);
  parsed->model = model ? std::move(model) : find_model(fleet, request.caller, sent["model"]);
  model_name = parsed->model->name();
  parsed->tuning = &*parsed->model->settings->tuning;
  if (sent["stream"] && sent["stream"].kind() != json::Kind::boolean)
    throw bad_field("stream", "must be true or false");

  ReplyForm form{.route = route};
  if (is_anthropic(route) || is_responses_api(route)) {
    is_responses_api(route) ? read_responses(responses, shared, received->share, *parsed, form)
                            : read_messages(*parsed, form);
    reading.remember();
    read_own_text(*this, *parsed);
  } else {
    read_plainly(route, request, form);
  }
  form.streams = request.streams = sent["stream"].is_true() && !is_count(route) && route <= Route::infill;
  form.wants_several = request.wants_several = asks_for_several(request.body, route);
  form.wants_progress = request.body["return_progress"].is_true();
  request.has_raw_prompt = route == Route::completions;
  request.is_infill = route == Route::infill;
  if (is_conversation(route)) request.transcript.emplace(request.body, settings->limits.messages);
  if (is_anthropic(route)) {
    const Message& last = request.transcript->messages().back();
    request.caller.continues_reply = last.role == Role::assistant && last.calls.empty();
  }
  return {std::move(parsed), std::move(form)};
}

std::shared_ptr<Parsed> RequestParser::view(const std::shared_ptr<Parsed>& parsed, std::string chat_body) const {
  auto view = std::make_shared<Parsed>();
  view->source = parsed;
  view->model = parsed->model;
  view->tuning = parsed->tuning;
  view->own_text = std::move(chat_body);
  const workers::Request& from = parsed->request;
  workers::Request& request = view->request;
  std::tie(request.caller, request.path, request.sent, request.loaded_tools, request.thinking_budget, request.streams,
           request.wants_several) = std::tie(from.caller, from.path, from.sent, from.loaded_tools, from.thinking_budget,
                                             from.streams, from.wants_several);
  read_own_text(*this, *view);
  request.transcript.emplace(request.body, settings->limits.messages);
  return view;
}

std::shared_ptr<Parsed> RequestParser::mended(const std::shared_ptr<Parsed>& parsed, std::string_view culprit) const {
  const std::optional<Transcript>& transcript = parsed->request.transcript;
  std::optional<std::string> body = transcript ? mend_history(*transcript, culprit) : std::nullopt;
  return body ? view(parsed, std::move(*body)) : nullptr;
}

std::shared_ptr<workers::Conversation> RequestParser::key(const std::shared_ptr<Parsed>& parsed) const {
  const std::shared_ptr<const workers::Request> request(parsed, &parsed->request);
  const std::string& tenant = request->caller.tenant;
  const std::string& name = parsed->model->name();
  const Key scope = scope_of(hasher, tenant, name, request->body);
  const Abilities& can = parsed->model->abilities();
  Recognizer::Reading& reading = parsed->own ? *parsed->own : parsed->as_sent.value();
  if (!request->transcript || can.preparation < workers::Preparation::keyed) {
    reading.remember();
    return std::make_shared<workers::Conversation>(request, scope);
  }
  const workers::Tuning& tuning = *parsed->tuning;
  Canonical canonical = reading.canonicalize(*request->transcript, tuning.drift, tenant, name);
  auto records = std::make_shared<router::Index::Scope>(index, tenant, name, unix_now());
  if (canonical.options) router::key_by_meaning(canonical, can.options.digest(request->body, hasher), hasher, *records);
  const bool live = tuning.continuation == config::Continuation::live &&
                    (request->has_tools() ? can.continues_calls : can.continues_answers);
  return std::make_shared<workers::Conversation>(
      request, scope, std::move(canonical), std::move(records), hasher,
      router::History::Policy{live, tuning.drift.tidied_calls(), true, &tuning.drift}, live);
}

}  // namespace warmline::proxy
