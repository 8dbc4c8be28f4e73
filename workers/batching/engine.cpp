#include "workers/batching/engine.hpp"

#include <array>

#include "base/clock.hpp"
#include "base/scope_exit.hpp"
#include "telemetry/log.hpp"
#include "telemetry/metric_names.hpp"
#include "transcript/json/writer.hpp"
#include "workers/batching/composer.hpp"
#include "workers/batching/probe.hpp"
#include "workers/batching/request_fields.hpp"
#include "workers/batching/session.hpp"
#include "workers/partition.hpp"

namespace warmline::workers::batching {
namespace {

std::optional<std::size_t> count_of(const std::optional<Tokens>& tokens) {
  return tokens ? std::optional(tokens->size()) : std::nullopt;
}

}  // namespace

BatchingEngine::BatchingEngine(const Services& shared, std::shared_ptr<Endpoint> worker, Profile probed,
                               const EngineTraits& row, Findings findings)
    : Engine(shared, std::move(worker), std::move(probed)),
      traits(row),
      found(std::move(findings)),
      http(endpoint->http(shared.settings->timeouts)),
      splices(*this, std::bind_front(render_messages, std::cref(*this)),
              found.chat ? found.chat->splice.markers() : splice::Markers()),
      offloading(*this, traits, found.offload),
      folds_system(found.chat && !found.chat->takes_late_system),
      has_counted(found.counts),
      takes_ids_(found.takes_ids) {}

std::string BatchingEngine::shortcomings() const {
  std::string notes = found.notes + found.offload.notes;
  if (!traits.caveat.empty()) notes.append(" ").append(traits.caveat);
  if (found.chat && !found.takes_ids)
    notes +=
        " It ignores the token ids that it is sent, so the model may not see its earlier reasoning, and replies may be "
        "prefilled again. vLLM may need "
        "--enable-prompt-token-ids.";
  if (found.chat && found.takes_ids && found.chat->splice.after_answer.empty())
    notes += " Its template moves text from turn to turn, so replies are rendered again.";
  if (found.chat && !found.chat->keeps_calls)
    notes += " Its template depends on earlier calls, so replies are rendered again in conversations with tools.";
  const config::Duties& duties = endpoint->config.duties;
  if (duties.kv_events.enabled && !follows_events())
    notes +=
        " It names no source of KV events for this model: start it with --kv-events-config, or give `kv_events` the "
        "address.";
  if (duties.role == config::Role::prefill && (traits.protocol == nullptr || !traits.protocol->splits))
    notes += " Only vLLM can hand over a prefill, so `role: prefill` makes this worker a spare.";
  return notes;
}

void BatchingEngine::start() {
  follower_.reset();
  start_worker({.ranks = std::max<std::size_t>(found.loads.ranks.size(), 1),
                .kv_tokens = found.loads.kv_tokens,
                .splits = traits.protocol != nullptr && traits.protocol->splits,
                .offload = found.offload.shape});
  if (!follows_events()) return;
  follower_.emplace(found.events_host, found.sources,
                    [this](std::size_t rank, std::span<const router::KvEvent> events) {
                      return report([&](router::Scheduler& scheduler) {
                        if (!events.empty()) scheduler.observe_events({endpoint->index, rank}, events);
                        for (const router::KvEvent& event : events)
                          ++endpoint->kv_events.at(static_cast<std::size_t>(event.kind));
                      });
                    });
}

Status BatchingEngine::check() {
  RouteReader routes([this](std::string_view route) { return ask_server(http, route); });
  require_health(routes, traits.health);
  if (endpoint->model_name() != found.asked_for) return Status::outdated;
  if (found.loads.ranks.empty()) return Status::serving;
  Loads loads;
  try {
    const HttpReply page = ask_server(http, traits.protocol->load_route);
    // An engine whose first step was slow had not asked its connector yet when it was probed.
    if (!found.offload.shape && shows_connector(traits, page.body)) return Status::outdated;
    loads = loads_in(page, *traits.protocol);
  } catch (const Error& error) {
    services.metrics.add(metric::cache_failures, {"load"});  // the router goes by its own count
    if (error.fault() == Fault::silent) loads.progress = "silent";
  }
  if (has_stalled(loads.progress)) return Status::stalled;
  if (loads.ids != found.loads.ids) return loads.ids.empty() ? Status::serving : Status::outdated;
  report([&](router::Scheduler& scheduler) { scheduler.observe_loads(endpoint->index, loads.ranks); });
  return Status::serving;
}

bool BatchingEngine::has_stalled(const std::string& progress) {
  const bool has_requests = endpoint->scheduler->worker(endpoint->index).load() > 0;
  if (!progress_.has_stalled(progress, has_requests, steady_now(), services.settings->timeouts.progress)) return false;
  // It gets no more turns, so it needs some work to show that it has recovered.
  const std::string body =
      json::Object().text("model", profile().model).text("prompt", "a").number("max_tokens", 1).str();
  if (!endpoint->is_up()) http.post("/v1/completions", body, services.for_check());
  return true;
}

std::optional<Submission> BatchingEngine::describe(const Submission& estimated, std::size_t /*max_tokens*/,
                                                   const Cancelled& cancelled) const {
  return found.chat ? std::optional(compose(*this, estimated, cancelled)) : std::nullopt;
}

bool BatchingEngine::should_locate(const router::RouteRequest& route) const { return offloading.should_locate(route); }

void BatchingEngine::locate(Submission& submission, const Cancelled& cancelled) const {
  offloading.locate(served_chat(*this, *submission.conversation), submission.route, cancelled);
}

void BatchingEngine::prefetch(const Submission& submission) const {
  const Conversation& conversation = *submission.conversation;
  if (found.offload.locates) return offloading.load(served_chat(*this, conversation));
  const auto composed = std::dynamic_pointer_cast<const Composed>(submission.composition);
  if (found.offload.lmcache && composed && composed->template_id == profile().template_id)
    offloading.prefetch(submission.route.conversation, composed->ids, salt_for(*conversation.request));
}

std::unique_ptr<Session> BatchingEngine::open(router::SharedLease lease, Submission submission) const {
  return open_session(*this, std::move(lease), std::move(submission));
}

std::optional<std::size_t> BatchingEngine::count_tokens(const Conversation& conversation,
                                                        const Cancelled& cancelled) const {
  return found.chat ? count_of(served_ids(*this, conversation, cancelled)) : std::nullopt;
}

std::optional<std::size_t> BatchingEngine::count_text(std::string_view text, const Cancelled& cancelled) const {
  return found.chat ? count_of(tokenizer(cancelled).of_text(text)) : std::nullopt;
}

std::size_t BatchingEngine::prefill_ahead(const router::SharedLease& lease, const Submission& submission,
                                          const std::string& tenant, const Cancelled& cancelled) const {
  if (!submission.conversation || !found.chat) return Engine::prefill_ahead(lease, submission, tenant, cancelled);
  const std::size_t tokens = prefill_alone(*this, lease, submission, cancelled);
  services.metrics.add(metric::ordered_tokens, {endpoint->model->config.name, "ahead"}, static_cast<double>(tokens));
  return tokens;
}

Tokenizer BatchingEngine::tokenizer(const Cancelled& cancelled) const {
  return {services, http, traits, profile().model, {services.settings->timeouts.health_check, cancelled}};
}

bool BatchingEngine::continues(const Conversation& conversation) const {
  return takes_ids_ && conversation.live && !found.chat.value().splice.after_answer.empty() &&
         allows_prompt_ids(conversation, *traits.protocol);
}

bool BatchingEngine::takes_prefill_of(const BatchingEngine& other) const {
  const Key own = found.offload.weights;
  const Key theirs = other.found.offload.weights;
  return other.profile().template_id == profile().template_id && (!own || !theirs || own == theirs);
}

Key BatchingEngine::partition_for(const Request& request) const {
  const Partition own = services.partition(request);
  // Without a salt, a partition costs a line in the prompt.
  const Key key = traits.takes_salt || own.has_neighbours ? own.key : Key{};
  const Key weights = found.offload.weights;
  return weights ? chain(services.replicas.hasher, key, weights) : key;
}

std::string BatchingEngine::salt_for(const Request& request) const {
  const Key partition = traits.takes_salt ? partition_for(request) : Key{};
  return partition ? partition.hex() : "";
}

std::string BatchingEngine::rank_id(std::size_t rank) const {
  const std::vector<std::size_t>& ids = found.loads.ids;
  if (ids.size() <= 1 || rank >= ids.size()) return "";
  return std::to_string(traits.names_ranks_by_place ? rank : ids[rank]);
}

void BatchingEngine::ask_for_counts() const {
  if (traits.counting_flag.empty() || asked_for_counts_.exchange(true)) return;
  log::warn("worker {} reported no cached tokens for a continued conversation: was it started with {}?", endpoint->name,
            traits.counting_flag);
}

// A field of that one request may be the cause, and must not cost the others their continuation. So a probe decides.
void BatchingEngine::doubt_prompt_ids() const {
  if (is_probing_ids_.exchange(true)) return;
  services.pool.post([this, kept_alive = shared_from_this()] {
    const ScopeExit done([this] { is_probing_ids_ = false; });
    if (probe_prompt_ids(http, *traits.protocol, profile().model, found.chat.value().sample, services.for_probe()) ||
        !takes_ids_.exchange(false))
      return;
    log::warn(
        "worker {} ignores the token ids that it is sent, so the model may not see its earlier reasoning, and replies "
        "may be prefilled again. vLLM may need "
        "--enable-prompt-token-ids",
        endpoint->name);
  });
}

void BatchingEngine::stop_splitting() const {
  if (stopped_splitting_.exchange(true)) return;
  report([&](router::Scheduler& scheduler) { scheduler.stop_splitting(endpoint->index); });
  log::warn(
      "worker {} gets no KV cache from the prefill workers, so it prefills for itself: were both sides started alike, "
      "and with "
      "--kv-transfer-config?",
      endpoint->name);
}

}  // namespace warmline::workers::batching
