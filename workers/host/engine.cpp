#include "workers/host/engine.hpp"

#include <algorithm>
#include <charconv>

#include <fmt/format.h>

#include "base/scope_exit.hpp"
#include "transcript/dialects/chat_writer.hpp"
#include "transcript/json/text.hpp"
#include "workers/host_protocol.hpp"
#include "workers/partition.hpp"

namespace warmline::workers::host {
namespace {

std::optional<std::size_t> number_in(std::string_view text) {
  std::size_t number = 0;
  const bool read = std::from_chars(text.data(), text.data() + text.size(), number).ec == std::errc{};
  return read ? std::optional(number) : std::nullopt;
}

template <typename Enum>
std::optional<Enum> named(std::span<const std::string_view> names, std::string_view name) {
  const auto found = std::ranges::find(names, name);
  return found == names.end() ? std::nullopt : std::optional(static_cast<Enum>(found - names.begin()));
}

// What a host says of itself, and of one of its models.
struct HostStatus {
  HostStatus(HttpReply reply, std::string_view model_name) : all(body_of(std::move(reply), status_route)) {
    if (!all["host"].is_string()) throw declined("it is not a warmline");
    for (const json::Value entry : all["models"]) {
      if (entry["id"].text() == model_name || all["models"].size() == 1) model = entry;
      for (const json::Value alias : entry["aliases"]) model = alias.text() == model_name ? entry : model;
    }
    if (!model) throw declined(fmt::format("it has no model {}: set the worker's `model`", json::quote(model_name)));
  }

  [[nodiscard]] std::size_t capacity() const {
    return all["draining"].is_true() ? 0 : model["capacity"].count().value_or(0);
  }

  [[nodiscard]] ModelNames names() const {
    ModelNames names{
        .others = named<OtherNames>(other_names_words, model["other_names"].escaped()).value_or(OtherNames::served)};
    for (const json::Value name : model["names"]) names.listed.push_back(name.text());
    return names;
  }

  json::Document all;
  json::Value model;
};

// What a host's response head says of a turn.
struct HostReport {
  std::optional<router::Source> source;
  std::optional<router::Miss> miss;
  std::size_t saved = 0;
  std::string worker;
  std::string paging;
  std::string error;
  std::optional<std::size_t> prompt_tokens;
};

// The host learns from the user agent how this client replays replies.
std::vector<std::pair<std::string_view, std::string>> headers_for(const config::Config& config, const Caller& caller) {
  std::vector<std::pair<std::string_view, std::string>> headers{
      {front_header, caller.id},
      {tenant_header, caller.tenant},
      {cache_group_header, std::string(cache_group_of(config, caller))},
      {"User-Agent", caller.user_agent},
      {paging_header, caller.paging},
      {continue_header, caller.continues_reply ? "1" : ""}};
  if (caller.priority != config::Priority::normal)
    headers.emplace_back(priority_header, caller.priority == config::Priority::low ? "low" : "high");
  std::erase_if(headers, [](const auto& header) { return header.second.empty(); });
  return headers;
}

void keep_salt(BodyEdits& edits, json::Value request) {
  if (const json::Value salt = request["cache_salt"]) edits.set("cache_salt", std::string(salt.raw()));
}

class HostSession final : public Session {
 public:
  HostSession(const Engine& engine, router::SharedLease granted, Prompt described)
      : Session(std::move(granted), std::move(described), *engine.endpoint), engine_(engine) {}

  [[nodiscard]] WorkerRequest write_request() override {
    BodyEdits edits = common_edits(engine_.profile().model, client_streams);
    keep_salt(edits, asked().body);
    if (!asked().loaded_tools.empty()) edits.set(loaded_tools_field, asked().loaded_tools);
    if (asked().thinking_budget) edits.set(thinking_budget_field, std::to_string(*asked().thinking_budget));
    WorkerRequest request{worker_body(asked().body, edits), client_streams,
                          headers_for(*engine_.services.settings, asked().caller)};
    if (prompt.front_keys.request) request.headers.emplace_back(keys_header, prompt.front_keys.hex());
    return request;
  }

  void hear(const ResponseHeaders& header) override {
    HostReport& report =
        report_.emplace(HostReport{.source = named<router::Source>(router::source_names, header("x-warmline-cache")),
                                   .saved = number_in(header("x-warmline-saved")).value_or(0),
                                   .worker = std::string(header("x-warmline-worker")),
                                   .paging = std::string(header(paging_header)),
                                   .error = std::string(header("x-warmline-error")),
                                   .prompt_tokens = number_in(header("x-warmline-prompt-tokens"))});
    if (const auto reason = named<router::Reason>(router::reason_names, header("x-warmline-miss")))
      report.miss = {*reason, number_in(header("x-warmline-miss-message")).value_or(0)};
    // This host cannot know why the conversation has left another.
    if (prompt.moved && report.source != router::Source::live && report.source != router::Source::snapshot)
      report.miss = {*prompt.moved, 0};
  }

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
    result.saved = report_->saved;
    result.served_by = report_->worker;
    result.paging = report_->paging;
    result.predicted = result.reported.value_or(0);  // the prediction is the host's
    return result;
  }

 private:
  const Engine& engine_;
  std::optional<HostReport> report_;
};

class HostEngine final : public Engine {
 public:
  HostEngine(const Services& shared, std::shared_ptr<Endpoint> worker, Profile probed, const HostStatus& status)
      : Engine(shared, std::move(worker), std::move(probed)), http_(endpoint->http(shared.settings->timeouts)) {
    learn_load(status);
  }

  [[nodiscard]] std::string shortcomings() const override {
    if (profile().hands_over || !services.settings->handover.enabled) return {};
    return " Its conversations cannot move to other hosts: that takes a current release, and a key with `front: true`.";
  }

  [[nodiscard]] Status check() override {
    bool told = false;
    const ScopeExit note([&] { is_leaving_ = told; });
    const HostStatus status(ask_server(http_, status_route), endpoint->model_name());
    told = status.all["draining"].is_true();
    if (status.capacity() == 0) return Status::unavailable;
    learn_load(status);
    if (status.all["process"].text() != profile().process) return Status::replaced;
    // A reload of the host, or its first load of the model, can change this.
    const std::size_t context = status.model["context"].count().value_or(0);
    return (context == 0 || context == profile().context) && status.names() == profile().names ? Status::serving
                                                                                               : Status::outdated;
  }

  [[nodiscard]] bool is_leaving() const override { return is_leaving_; }
  [[nodiscard]] SharedLoad shared_load() const override { return {foreign_, capacity_}; }

  [[nodiscard]] std::unique_ptr<Session> open(router::SharedLease lease, Prompt prompt) const override {
    return std::make_unique<HostSession>(*this, std::move(lease), std::move(prompt));
  }

  [[nodiscard]] std::optional<std::size_t> count_tokens(const Conversation& conversation,
                                                        const Cancelled& cancelled) const override {
    BodyEdits edits;
    edits.set("model", json::quote(profile().model));
    keep_salt(edits, conversation.request->sent);
    CallOptions options{services.settings->timeouts.worker_first_token, cancelled};
    for (const auto& [name, value] : headers_for(*services.settings, conversation.request->caller))
      options.headers.push_back(fmt::format("{}: {}", name, value));
    const HttpReply reply =
        http_.post("/v1/messages/count_tokens", worker_body(conversation.request->sent, edits).str(), options);
    const std::optional<std::size_t> tokens = json::Outline::lenient(reply.body)["input_tokens"].count();
    if (!tokens) throw worker_error(reply.status, reply.body);
    return tokens;
  }

 private:
  void learn_load(const HostStatus& status) {
    const std::size_t all = status.model["load"].count().value_or(0);
    foreign_ = all - std::min(all, services.scheduler.worker(endpoint->index).load());
    capacity_ = status.capacity();
  }

  HttpClient http_;
  std::atomic<bool> is_leaving_ = false;
  std::atomic<std::size_t> foreign_ = 0;
  std::atomic<std::size_t> capacity_ = 0;
};

std::vector<std::string_view> names() { return {"warmline"}; }

std::string_view detect(RouteReader& routes) {
  return routes.owner() == "warmline" && routes.read({status_route, "host"}) ? "warmline" : "";
}

std::shared_ptr<Engine> probe(const Services& services, std::shared_ptr<Endpoint> endpoint, std::string_view name) {
  const HostStatus status(endpoint->http(services.settings->timeouts).get(status_route, services.for_check()),
                          endpoint->model_name());
  if (status.capacity() == 0) throw declined("it is shutting down, or none of its workers is up");
  if (!status.all["takes_tenants"].is_true() && !services.settings->tenants.empty())
    throw declined("it would take all tenants for one: give this key's tenant `front: true` there");
  Profile profile{.engine = std::string(name),
                  .summary = "with a cache of its own, serving " + std::string(status.model["id"].raw()),
                  .model = status.model["id"].text(),
                  .names = status.names(),
                  .context = status.model["context"].count().value_or(0),
                  .process = status.all["process"].text(),
                  .lasting_name = status.all["host"].text(),
                  .keys_transcripts = true,
                  .pages = true,
                  .answers_while_busy = true,
                  .kind = status.model["kind"].text(),
                  .hands_over = status.all["hands_over"].is_true()};
  return std::make_shared<HostEngine>(services, std::move(endpoint), std::move(profile), status);
}

}  // namespace

const EngineKind engine_kind{names, detect, probe};

}  // namespace warmline::workers::host
