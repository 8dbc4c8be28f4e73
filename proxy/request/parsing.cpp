#include "proxy/request/parsing.hpp"

#include "base/clock.hpp"
#include "proxy/http/spare_bodies.hpp"
#include "proxy/request/hosted_tools.hpp"
#include "proxy/request/presets.hpp"
#include "proxy/request/responses.hpp"
#include "transcript/dialects/chat_writer.hpp"
#include "transcript/dialects/messages_writer.hpp"
#include "transcript/dialects/responses/warm_up.hpp"
#include "transcript/json/digest.hpp"
#include "transcript/json/text.hpp"
#include "transcript/mending.hpp"
#include "transcript/raw_prompt.hpp"
#include "transcript/request_fields.hpp"

namespace warmline::proxy {
namespace {

constexpr std::size_t max_quoted = 80;

const config::Tenant& tenant_of(const workers::Caller& caller) {
  static const config::Tenant anyone;
  return caller.key != nullptr ? *caller.key : anyone;
}

// A model that the caller may not use looks like one that does not exist.
SharedModel find_model(const RequestParser& parser, const workers::Caller& caller, json::Value name) {
  if (name && !name.is_string()) throw bad_field("model", "must be a string");
  const config::Tenant& tenant = tenant_of(caller);
  const std::string asked = name.text();
  if (SharedModel model = parser.fleet.find_model(asked);
      model && may_ask_for(tenant, model->config(), serving_name(*parser.settings, model->config(), asked)))
    return model;
  std::string known;
  for (const SharedModel& model : parser.fleet.models()) {
    for (const std::string_view each : names_for(tenant, model->config())) {
      if (each == model->settings->listed_name() || preset_named(model->config(), each) != nullptr)
        known.append(known.empty() ? "" : ", ").append(each);
    }
  }
  if (!name) throw bad_field("model", "is required: one of " + known);
  throw Error(404, "model_not_found",
              fmt::format("there is no model '{}'; the models are {}", asked.substr(0, max_quoted), known), "model");
}

std::string asked_name(const Parsed& parsed, json::Value name) {
  constexpr std::size_t longest = 256;  // it is repeated in every event
  if (!name.escaped().empty() && name.escaped().size() <= longest) return name.text();
  return parsed.preset != nullptr ? parsed.preset->name : parsed.model->settings->listed_name();
}

// For a body of warmline's own making, which may nest deeper than the client's did.
void read_own_text(const RequestParser& parser, Parsed& parsed, std::string text) {
  const std::size_t depth = parser.settings->limits.json_depth + json::default_depth;
  parsed.own.reset();
  parsed.own_text = std::move(text);
  parsed.request.body =
      parsed.own.emplace(parser.recognizer, parsed.own_text, "messages", depth, parsed.request.caller.tenant)
          .outline()
          .root();
}

FieldRules rules_in(const config::Fields& fields) { return {fields.set, fields.defaults, fields.caps}; }

// The request's body with the fields of its model and its preset. Nothing if they change nothing.
std::optional<std::string> body_with_fields(Parsed& parsed) {
  const FieldRules of_model = rules_in(parsed.tuning->source.fields);
  const FieldRules of_preset = parsed.preset != nullptr ? rules_in(parsed.preset->fields) : FieldRules();
  if (of_model.empty() && of_preset.empty()) return std::nullopt;
  workers::Request& request = parsed.request;
  if (!request.caller.is_front) return with_fields(request.body, of_model, of_preset, &request.thinking_budget);
  // A front's budget is in its body, where the sessions look for it. Any client can call itself a front, so a budget
  // beside the body must not get past the rules.
  request.thinking_budget.reset();
  return with_fields(request.body, of_model, of_preset);
}

// Whether a reply to a request that this warmline never saw follows one that it served.
bool has_been_away(const router::History& history) {
  const std::vector<router::ServedLink>& links = history.links();
  bool has_been_here = false;
  for (std::size_t i = 1; i + 1 < links.size(); ++i) {
    if (links[i].role != Role::assistant) continue;
    const std::optional<router::Record>& request = links[i - 1].record;
    const bool was_here = request && (request->reply || request->cut);
    if (has_been_here && !was_here) return true;
    has_been_here = was_here;
  }
  return false;
}

void read_messages(const RequestParser& parser, Parsed& parsed, ReplyForm& form) {
  workers::Request& request = parsed.request;
  MessagesRequest translated = translate_messages(request.sent, parsed.model->abilities().options);
  log_left_out(translated.left_out_tools);
  form.writer = messages_writer(translated, request.caller.id);
  request.loaded_tools = std::move(translated.loaded_tools);
  request.names_stop = !request.sent["stop_sequences"].empty();
  // Engines read it as a 32-bit number.
  if (translated.thinking_budget && !request.sent[workers::thinking_budget_field])
    request.thinking_budget = std::min<std::size_t>(*translated.thinking_budget, INT32_MAX);
  parser.take_translation(parsed, std::move(translated.chat_body));
}

void read_plainly(const RequestParser& parser, Parsed& parsed, ReplyForm& form) {
  const Route route = form.route;
  workers::Request& request = parsed.request;
  request.body = request.sent;
  const bool takes_fields = route.job != Job::lookup || request.body["messages"];
  if (std::optional<std::string> text = takes_fields ? body_with_fields(parsed) : std::nullopt) {
    parsed.as_sent.value().remember();
    read_own_text(parser, parsed, std::move(*text));
  }
  const json::Value body = request.body;
  request.has_raw_prompt = route.job == Job::completion;
  request.is_infill = route.job == Job::infill;
  if (request.has_raw_prompt && !body["prompt"]) throw bad_field("prompt", "is required");
  if (request.has_raw_prompt) request.prompt = sole_prompt(body["prompt"]);
  if (route.name == "embeddings" && !body["input"] && !body["content"] && !body["messages"])
    throw bad_field("input", "is required");
  if (route.name == "rerank" && !body["query"]) throw bad_field("query", "is required");
  const bool from_front = request.caller.is_front;
  if (from_front && body[workers::loaded_tools_field].is_array())
    request.loaded_tools = body[workers::loaded_tools_field].raw();
  if (const json::Value begun = body[begun_field];
      begun && from_front && route.job == Job::chat && body["stream"].is_true()) {
    form.begun = std::make_shared<const Reply>(
        Reply{std::string(begun["content"].escaped()), std::string(begun["reasoning_content"].escaped())});
  }
  request.names_stop = from_front && body[names_stop_field].is_true();
  // A front adapts the reply to its client itself.
  form.writer = chat_writer(body["stream_options"]["include_usage"].is_true(),
                            from_front ? std::string_view() : request.caller.user_agent);
}

std::string_view history_member(Route route) {
  if (route.dialect == Dialect::responses) return "input";
  return route.has_transcript() ? "messages" : "";
}

bool asks_for_several(const workers::Request& request, Job job) {
  const auto is_several = [&](const char* field) { return request.body[field] && request.body[field].count() != 1U; };
  return is_several("n") || is_several("n_cmpl") || job == Job::pooling || (job == Job::completion && !request.prompt);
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
  request.path = route.worker_path;
  const Recognizer::Reading& reading = parsed->as_sent.emplace(recognizer, received->body, history_member(route),
                                                               settings->limits.json_depth, request.caller.tenant);
  const json::Value sent = request.sent = reading.outline().root();
  if (!sent.is_object()) throw Error(400, "invalid_request", "the body must be a JSON object");
  if (received->socket != nullptr) received->socket->read_event(sent);
  // Which other names a sole model answers to shows only once its engine has started.
  if (model && fleet.models() == std::vector{model}) find_model(*this, request.caller, sent["model"]);
  parsed->model = model ? std::move(model) : find_model(*this, request.caller, sent["model"]);
  model_name = parsed->model->name();
  parsed->tuning = &*parsed->model->settings->tuning;
  if (const config::Model& source = parsed->tuning->source; !source.presets.empty())
    parsed->preset = preset_named(source, serving_name(*settings, source, sent["model"].text()));
  if (sent["stream"] && sent["stream"].kind() != json::Kind::boolean)
    throw bad_field("stream", "must be true or false");

  ReplyForm form{.route = route};
  if (route.is_anthropic()) {
    read_messages(*this, *parsed, form);
  } else if (route.dialect == Dialect::responses) {
    read_responses(*this, shared, *received, *parsed, form);
  } else {
    read_plainly(*this, *parsed, form);
  }
  if (route.job == Job::chat && request.body[warm_up_field].is_true()) form.purpose = Purpose::warm_up;
  form.streams = request.streams = request.body["stream"].is_true() && route.generates();
  form.wants_several = request.wants_several = asks_for_several(request, route.job);
  form.wants_progress = request.body["return_progress"].is_true();
  form.model = asked_name(*parsed, sent["model"]);
  if (route.has_transcript()) request.transcript.emplace(request.body, settings->limits.messages);
  if (route.is_anthropic()) {
    const Message& last = request.transcript->messages().back();
    request.caller.continues_reply = last.role == Role::assistant && last.calls.empty();
  }
  return {std::move(parsed), std::move(form)};
}

bool RequestParser::take_translation(Parsed& parsed, std::string chat_body) const {
  parsed.as_sent.value().remember();
  read_own_text(*this, parsed, std::move(chat_body));
  std::optional<std::string> text = body_with_fields(parsed);
  if (!text) return false;
  read_own_text(*this, parsed, std::move(*text));
  return true;
}

std::shared_ptr<Parsed> RequestParser::view(const std::shared_ptr<Parsed>& parsed, std::string chat_body) const {
  auto view = std::make_shared<Parsed>();
  view->source = parsed;
  view->model = parsed->model;
  view->tuning = parsed->tuning;
  const workers::Request& from = parsed->request;
  workers::Request& request = view->request;
  std::tie(request.caller, request.path, request.sent, request.loaded_tools, request.thinking_budget, request.streams,
           request.wants_several, request.names_stop) =
      std::tie(from.caller, from.path, from.sent, from.loaded_tools, from.thinking_budget, from.streams,
               from.wants_several, from.names_stop);
  read_own_text(*this, *view, std::move(chat_body));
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
  const bool is_keyed = can.preparation >= workers::Preparation::keyed;
  auto records = std::make_shared<router::Index::Scope>(index, tenant, name, unix_now());
  if (!request->transcript || !is_keyed) {
    reading.remember();
    return is_keyed && request->has_raw_text()
               ? std::make_shared<workers::Conversation>(request, scope, std::move(records), hasher)
               : std::make_shared<workers::Conversation>(request, scope);
  }
  const workers::Tuning& tuning = *parsed->tuning;
  Canonical canonical = reading.canonicalize(*request->transcript, tuning.drift, tenant, name);
  if (canonical.options) router::settle_options(canonical, can.options.digest(request->body, hasher), hasher, *records);
  const bool live = tuning.continuation == config::Continuation::live &&
                    (request->has_tools() ? can.continues_calls : can.continues_answers);
  auto conversation = std::make_shared<workers::Conversation>(
      request, scope, std::move(canonical), std::move(records), hasher,
      router::History::Policy{live, tuning.drift.tidied_calls(), true, &tuning.drift}, live);
  // Each replica knows only its own replies as they were sampled, so their prompts would differ on a shared engine.
  const bool shares_engines = responses.cluster.has_replicas && can.preparation < workers::Preparation::tokenized;
  return live && shares_engines && has_been_away(conversation->history.value()) ? conversation->faithful(hasher)
                                                                                : conversation;
}

}  // namespace warmline::proxy
