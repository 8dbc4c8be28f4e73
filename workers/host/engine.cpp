#include "workers/host/engine.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/scope_exit.hpp"
#include "transcript/dialects/chat_writer.hpp"
#include "transcript/dialects/responses/warm_up.hpp"
#include "transcript/json/text.hpp"
#include "workers/host/protocol.hpp"
#include "workers/partition.hpp"

namespace warmline::workers::host {
namespace {

bool has_name(const ModelStatus& model, std::string_view name) {
  return model.id == name || std::ranges::count(model.aliases, name) > 0;
}

// What a host says of itself, and of the model that a worker is for.
struct Answer {
  Answer(HttpReply reply, const std::string& model_name)
      : host(HostStatus::decode(body_of(std::move(reply), status_route))) {
    const auto found = std::ranges::find_if(
        host.models, [&](const ModelStatus& each) { return has_name(each, model_name) || host.models.size() == 1; });
    if (found == host.models.end())
      throw declined(fmt::format("it has no model {}: set the worker's `model`", json::quote(model_name)));
    model = *found;
  }

  [[nodiscard]] bool takes_turns() const { return !host.is_draining && model.capacity > 0; }

  HostStatus host;
  ModelStatus model;
};

// The host learns from the user agent how this client replays replies.
http::Fields headers_for(const config::Config& config, const Caller& caller, const FrontKeys& keys = {}) {
  http::Fields fields =
      FrontHeaders{caller.id,       caller.tenant, cache_group_of(config, caller), caller.continues_reply,
                   caller.priority, keys}
          .write();
  if (!caller.user_agent.empty()) fields.add("User-Agent", caller.user_agent);
  if (!caller.paging.empty()) fields.add(paging_header, caller.paging);
  return fields;
}

void keep_salt(BodyEdits& edits, json::Value request) {
  if (const json::Value salt = request["cache_salt"]) edits.set("cache_salt", std::string(salt.raw()));
}

class HostSession final : public Session {
 public:
  HostSession(const Engine& engine, router::SharedLease granted, Submission described, std::string model)
      : Session(std::move(granted), std::move(described), *engine.endpoint),
        engine_(engine),
        model_(std::move(model)) {}

  [[nodiscard]] WorkerRequest write_request() override {
    BodyEdits edits = common_edits(model_, client_streams);
    keep_salt(edits, asked().body);
    if (!asked().loaded_tools.empty()) edits.set(loaded_tools_field, asked().loaded_tools);
    if (asked().thinking_budget) edits.set(thinking_budget_field, std::to_string(*asked().thinking_budget));
    if (asked().body[warm_up_field].is_true()) edits.set(warm_up_field, "true");
    if (asked().names_stop) edits.set(names_stop_field, "true");
    if (const Reply* begun = submission.begun.get())
      edits.set(begun_field, Reply{begun->content, begun->reasoning}.message());
    return {worker_body(asked().body, edits), client_streams,
            headers_for(*engine_.services.settings, asked().caller, submission.front_keys)};
  }

  void hear(const http::Head& head) override {
    TurnHeaders& report = report_.emplace(TurnHeaders::read(head_ = head));
    // This host cannot know why the conversation has left another.
    const std::optional<router::Reason> moved = lease->grant.moved;
    if (moved && report.source != router::Source::live && report.source != router::Source::snapshot)
      report.miss = {*moved, 0};
  }

  [[nodiscard]] bool resumes_replies() const override { return true; }

  // The host counts the whole reply's tokens itself.
  [[nodiscard]] Resumption resumption() const override { return {.has_text = !head_.field(resumed_header).empty()}; }

  [[nodiscard]] std::optional<std::size_t> told_prompt_tokens() const override {
    return report_ ? report_->prompt_tokens : std::nullopt;
  }

  // A death counts here too, so that a request which kills engines is not taken from host to host.
  [[nodiscard]] Error meaning_of(Error refusal) const override {
    for (const Error& deadly : {worker_died(refusal.what()), kills_workers()}) {
      if (report_ && report_->error == deadly.code()) return deadly;
    }
    return refusal;
  }

  [[nodiscard]] Outcome outcome(std::optional<std::size_t> cached) const override {
    Outcome result = Session::outcome(cached);
    if (!report_) return result;
    result.source = report_->source.value_or(result.source);
    result.miss = report_->miss;
    result.saved = report_->saved.value_or(0);
    result.served_by = report_->worker;
    result.paging = report_->paging;
    result.predicted = result.reported.value_or(0);  // the prediction is the host's
    return result;
  }

 private:
  const Engine& engine_;
  std::string model_;
  http::Head head_;
  std::optional<TurnHeaders> report_;  // with views of the head
};

class HostEngine final : public Engine {
 public:
  HostEngine(const Services& shared, std::shared_ptr<Endpoint> worker, Profile probed, ModelStatus status)
      : Engine(shared, std::move(worker), std::move(probed)),
        http_(endpoint->http(shared.settings->timeouts)),
        first_status_(std::move(status)) {}

  [[nodiscard]] std::string shortcomings() const override {
    if (profile().hands_over || !services.settings->handover.enabled) return {};
    return " Its conversations cannot move to other hosts: that takes a key with `front: true` there, or its admin "
           "token.";
  }

  void start() override {
    start_worker({.is_fleet = true});
    learn_load(first_status_);
  }

  [[nodiscard]] Status check() override {
    bool is_draining = false;
    const ScopeExit note([&] { is_leaving_ = is_draining; });
    const Answer answer(ask_server(http_, status_route), endpoint->model_name());
    is_draining = answer.host.is_draining;
    if (!answer.takes_turns()) return Status::unavailable;
    learn_load(answer.model);
    if (answer.host.process != profile().process) return Status::replaced;
    // A reload of the host, or its first load of the model, can change these.
    const bool has_same_context = answer.model.context == 0 || answer.model.context == profile().context;
    const bool has_same_names = answer.model.names == profile().names && answer.model.aliases == first_status_.aliases;
    return has_same_context && has_same_names ? Status::serving : Status::outdated;
  }

  [[nodiscard]] bool is_leaving() const override { return is_leaving_; }

  [[nodiscard]] std::unique_ptr<Session> open(router::SharedLease lease, Submission submission) const override {
    std::string model = name_to_send(*submission.conversation->request);
    return std::make_unique<HostSession>(*this, std::move(lease), std::move(submission), std::move(model));
  }

  [[nodiscard]] std::optional<std::size_t> count_tokens(const Conversation& conversation,
                                                        const Cancelled& cancelled) const override {
    // The host has neither this front's stored responses nor its presets, so it gets the chat that they make.
    const Request& request = *conversation.request;
    BodyEdits edits;
    edits.set("model", json::quote(name_to_send(request)));
    keep_salt(edits, request.body);
    if (!request.loaded_tools.empty()) edits.set(loaded_tools_field, request.loaded_tools);
    const CallOptions options{services.settings->timeouts.worker_first_token, cancelled,
                              headers_for(*services.settings, request.caller)};
    const HttpReply reply =
        http_.post("/v1/chat/completions/input_tokens", worker_body(request.body, edits).str(), options);
    const std::optional<std::size_t> tokens = json::Outline::lenient(reply.body)["input_tokens"].count();
    if (!tokens) throw worker_error(reply.status, reply.body);
    return tokens;
  }

 private:
  // The name that a client asks for may be a preset of the host. A worker's own `model` goes before it.
  [[nodiscard]] std::string name_to_send(const Request& request) const {
    const std::string asked = request.body["model"].text();
    const bool is_pinned = !endpoint->config.model.empty() && profile().model != first_status_.id;
    return !is_pinned && has_name(first_status_, asked) ? asked : profile().model;
  }

  void learn_load(const ModelStatus& status) const {
    report([&](router::Scheduler& scheduler) {
      scheduler.observe_fleet_load(endpoint->index, status.load, status.capacity);
    });
  }

  HttpClient http_;
  ModelStatus first_status_;
  std::atomic<bool> is_leaving_ = false;
};

std::vector<std::string_view> names() { return {"warmline"}; }

std::string_view detect(RouteReader& routes) {
  return routes.owner() == "warmline" && routes.read({status_route, "host"}) ? "warmline" : "";
}

std::shared_ptr<Engine> probe(const Services& services, std::shared_ptr<Endpoint> endpoint, std::string_view name) {
  const Answer answer(endpoint->http(services.settings->timeouts).get(status_route, services.for_check()),
                      endpoint->model_name());
  if (!answer.takes_turns()) throw declined("it is shutting down, or none of its workers is up");
  if (!answer.host.takes_tenants && !services.settings->tenants.empty())
    throw declined("it would take all tenants for one: give this key's tenant `front: true` there");
  const std::string& wanted = endpoint->model_name();
  const std::string model = has_name(answer.model, wanted) ? wanted : answer.model.id;
  Profile profile{.engine = std::string(name),
                  .summary = "with a cache of its own, serving " + json::quote(model),
                  .model = model,
                  .names = answer.model.names,
                  .context = answer.model.context,
                  .process = answer.host.process,
                  .lasting_name = answer.host.host,
                  .preparation = Preparation::translated,
                  .pages = true,
                  .kind = answer.model.kind,
                  .hands_over = answer.host.hands_over};
  return std::make_shared<HostEngine>(services, std::move(endpoint), std::move(profile), answer.model);
}

}  // namespace

const EngineKind engine_kind{names, detect, probe};

}  // namespace warmline::workers::host
