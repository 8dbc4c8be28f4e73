#include "proxy/request/paging.hpp"

#include <algorithm>
#include <set>

#include "base/clock.hpp"
#include "config/load.hpp"
#include "config/units.hpp"
#include "proxy/request/reranker.hpp"
#include "telemetry/log.hpp"
#include "telemetry/metric_names.hpp"
#include "transcript/paging/pager.hpp"
#include "workers/host/protocol.hpp"

namespace warmline::proxy {
namespace {

using paging::PagingOutcome;

// A request as paging sees it. A view must suit whichever worker gets the turn, so it is made for all of them.
struct Subject {
  Subject(const Hasher& hasher, const Parsed& parsed, const workers::Conversation& keyed)
      : conversation{parsed.request.transcript.value(), keyed.canonical, parsed.tuning->drift} {
    const config::Paging& config = parsed.tuning->paging;
    const paging::Gate gate = config.reranker ? paging::reranker_gate : paging::bm25_gate;
    settings = {.min_tokens = config.min_tokens,
                .keep = config.keep,
                .taper_tokens = config.taper_tokens,
                .tools = config.tools,
                .recall_tokens = config.recall_tokens,
                .gate = {config.recall_share.value_or(gate.share), config.recall_floor.value_or(gate.floor)},
                .fail_closed = config.fail_closed};
    std::set<std::string> templates;
    const Model::Workers members = parsed.model->workers();
    for (const SharedWorker& worker : *members) {
      const std::shared_ptr<const workers::Engine> engine = worker->engine();
      if (!engine) continue;
      worker_pages = worker_pages || engine->profile().pages;
      templates.insert(engine->profile().template_id);
      const std::size_t context = engine->profile().context;
      if (context != 0 && (settings.context == 0 || context < settings.context)) settings.context = context;
    }
    has_worker = !templates.empty();
    std::string template_id;
    for (const std::string& id : templates) template_id += id;
    keys = paging::view_keys(keyed.canonical, hasher, template_id, settings.context);
  }

  paging::KeyedTranscript conversation;
  paging::Settings settings;
  std::vector<Key> keys;
  bool has_worker = false;
  bool worker_pages = false;  // it would cut a view a second time
};

// Answers paging's questions from the index, the router and the engines.
class World {
 public:
  World(const Pager& pager, std::shared_ptr<Parsed> parsed, std::shared_ptr<workers::Conversation> whole,
        const Cancelled& cancelled)
      : pager_(pager), parsed_(std::move(parsed)), whole_(std::move(whole)), cancelled_(cancelled) {}

  paging::Surroundings surroundings() {
    const std::optional<config::Reranker>& reranker = parsed_->tuning->paging.reranker;
    const config::Duration timeout = pager_.parser.settings->timeouts.worker_connect;
    return {[this](std::string_view text) { return count_tokens(text); },
            [this](std::string_view body) { return known_links(body); },
            [this](std::string_view body) { return uncached_tokens(body); },
            reranker ? make_reranker(*reranker, timeout, cancelled_) : nullptr};
  }

  // The conversation with this chat body, or as it came if that is empty.
  const std::shared_ptr<workers::Conversation>& with_body(std::string_view body) {
    if (body.empty()) return whole_;
    if (!view_ || view_->request->body.raw() != body)
      view_ = pager_.parser.key(pager_.parser.view(parsed_, std::string(body)));
    return view_;
  }

 private:
  std::size_t count_tokens(std::string_view text) {
    const std::optional<std::size_t> counted = count_text_tokens(*parsed_->model, text, cancelled_);
    return counted ? *counted : paging::estimate_tokens(text);
  }

  std::size_t known_links(std::string_view body) {
    const auto& links = with_body(body)->history.value().links();
    const auto is_new = [](const router::ServedLink& link) { return !link.record; };
    return static_cast<std::size_t>(std::ranges::find_if(links, is_new) - links.begin());
  }

  std::optional<std::size_t> uncached_tokens(std::string_view body) {
    if (!is_describable(*parsed_->model, *whole_)) return std::nullopt;
    try {
      const router::RouteRequest route =
          describe_submission(*parsed_->model, estimate_submission(with_body(body), {}), cancelled_).route;
      if (!route.prompt.tokens || !route.prompt.exact) return std::nullopt;
      return route.prompt.size() - parsed_->model->scheduler->held_tokens(route);
    } catch (const Error& error) {
      // Whole, it may overflow the context. Any other refusal comes again when the turn is planned.
      if (error.fault() == Fault::cancelled || error.fault() == Fault::died) throw;
      return std::nullopt;
    }
  }

  const Pager& pager_;
  std::shared_ptr<Parsed> parsed_;
  std::shared_ptr<workers::Conversation> whole_;
  std::shared_ptr<workers::Conversation> view_;
  const Cancelled& cancelled_;
};

bool opts_out(std::string_view choice) {
  try {
    return !choice.empty() && !config::parse_bool(choice);
  } catch (const config::ConfigError&) {
    throw Error(400, "invalid_request", fmt::format("the header {} must be on or off", workers::host::paging_header));
  }
}

paging::Decision decide(const Pager& pager, const Parsed& parsed, const workers::Conversation& conversation,
                        World& world) {
  const config::Paging& limits = parsed.tuning->paging;
  const Subject subject(pager.parser.hasher, parsed, conversation);
  // Its view could not be found yet, and serving it whole would end that view.
  if (!subject.has_worker) throw no_worker();
  if (subject.worker_pages) return {};
  const router::ViewStore::Scope scope{parsed.request.caller.tenant, parsed.model->name(), limits.max_views, limits.ttl,
                                       unix_now()};
  const router::ViewStore::Found found = pager.views.find(scope, subject.keys);
  paging::Decision decision = paging::page(subject.conversation, subject.keys, found.view, pager.parser.hasher,
                                           subject.settings, world.surroundings());
  if (decision.ends_views) pager.views.end(subject.keys);
  if (!decision.grown.empty()) pager.views.put(scope, decision.grown);
  decision.broken = decision.broken || found.broken;
  return decision;
}

// Returns the header.
std::string report(Metrics& metrics, const Parsed& parsed, const paging::Decision& decision) {
  const std::string& model = parsed.model->name();
  if (decision.broken) metrics.add(metric::broken_views, {model});
  if (decision.outcome == PagingOutcome::none) return {};
  if (decision.outcome == PagingOutcome::scorer_failed) {
    log::warn("request {} is not shortened, because the reranker failed: {}", parsed.request.caller.id,
              decision.failure);
  }
  const std::string_view outcome = paging::outcome_names.at(static_cast<std::size_t>(decision.outcome));
  metrics.add(metric::paging_turns, {model, outcome});
  metrics.add(metric::paging_tokens, {model, "sent"}, static_cast<double>(decision.added.sent));
  metrics.add(metric::paging_tokens, {model, "served"}, static_cast<double>(decision.added.served));
  metrics.add(metric::paging_tokens, {model, "recalled"}, static_cast<double>(decision.added.recalled));
  if (decision.body.empty()) return std::string(outcome);
  const paging::Tally& whole = decision.whole;
  return fmt::format("{}; sent={}; served={}; recalled={}", outcome, whole.sent, whole.served, whole.recalled);
}

}  // namespace

bool Pager::concerns(const Parsed& parsed, const workers::Conversation& conversation) const {
  if (!parsed.tuning->paging.enabled || !conversation.history) return false;
  const Subject subject(parser.hasher, parsed, conversation);
  if (subject.worker_pages) return false;
  return !subject.has_worker || views.knows(subject.keys) || paging::may_page(subject.conversation, subject.settings);
}

Pager::Paged Pager::page(const std::shared_ptr<Parsed>& parsed,
                         const std::shared_ptr<workers::Conversation>& conversation, const Cancelled& cancelled) const {
  World world(*this, parsed, conversation, cancelled);
  const paging::Decision decision = opts_out(parsed->request.caller.paging)
                                        ? paging::Decision{PagingOutcome::opted_out}
                                        : decide(*this, *parsed, *conversation, world);
  std::string header = report(metrics, *parsed, decision);
  return {world.with_body(decision.body), std::move(header)};
}

}  // namespace warmline::proxy
