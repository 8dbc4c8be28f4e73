#include "proxy/turn/paging.hpp"

#include <algorithm>
#include <set>

#include "config/load.hpp"
#include "config/units.hpp"
#include "proxy/clock.hpp"
#include "proxy/report/log.hpp"
#include "proxy/report/metric_names.hpp"
#include "proxy/turn/reranker.hpp"
#include "proxy/turn/wishing.hpp"
#include "transcript/paging/pager.hpp"

namespace warmline::proxy {
namespace {

using paging::Outcome;

// A request as paging sees it. A view must suit whichever worker gets the turn, so it is made for all of them.
struct Subject {
  Subject(Core& core, const Request& request)
      : conversation{*request.transcript, request.canonical, request.tuning->drift} {
    const config::Paging& config = request.tuning->paging;
    const paging::Gate gate = config.reranker ? paging::reranker_gate : paging::bm25_gate;
    settings = {.min_tokens = config.min_tokens,
                .keep = config.keep,
                .taper_tokens = config.taper_tokens,
                .tools = config.tools,
                .recall_tokens = config.recall_tokens,
                .gate = {config.recall_share.value_or(gate.share), config.recall_floor.value_or(gate.floor)},
                .fail_closed = config.fail_closed};
    std::set<std::string> templates;
    for (const Backend* backend : core.fleet.backends(*request.model)) {
      const std::shared_ptr<const Probed> probed = backend->probed();
      if (!probed) continue;
      worker_pages = worker_pages || probed->profile.pages;
      templates.insert(probed->profile.chat.id);
      const std::size_t context = probed->profile.context;
      if (context != 0 && (settings.context == 0 || context < settings.context)) settings.context = context;
    }
    has_worker = !templates.empty();
    std::string template_id;
    for (const std::string& id : templates) template_id += id;
    keys = paging::view_keys(request.canonical, core.hasher, template_id, settings.context);
  }

  paging::Conversation conversation;
  paging::Settings settings;
  std::vector<Key> keys;
  bool has_worker = false;
  bool worker_pages = false;  // it would cut a view a second time
};

// Answers paging's questions from the index, the router and the engines.
class World {
 public:
  World(Core& core, Request& request, const std::function<bool()>& cancelled)
      : core_(core), request_(request), cancelled_(cancelled) {}

  paging::Surroundings surroundings() {
    const std::optional<config::Reranker>& reranker = request_.tuning->paging.reranker;
    return {[this](std::string_view text) { return count_tokens(text); },
            [this](std::string_view body) { return known_links(body); },
            [this](std::string_view body) { return uncached_tokens(body); },
            reranker ? make_reranker(*reranker, core_.live->timeouts.worker_connect, cancelled_) : nullptr};
  }

 private:
  std::size_t count_tokens(std::string_view text) {
    const std::optional<std::size_t> counted = count_text_tokens(core_, request_, text, cancelled_);
    return counted ? *counted : paging::estimate_tokens(text);
  }

  std::size_t known_links(std::string_view body) {
    const auto& links = (body.empty() ? request_ : trial(body)).history->links();
    const auto is_new = [](const router::ServedLink& link) { return !link.record; };
    return static_cast<std::size_t>(std::ranges::find_if(links, is_new) - links.begin());
  }

  std::optional<std::size_t> uncached_tokens(std::string_view body) {
    if (!needs_engine(request_)) return std::nullopt;
    try {
      const router::Wish wish = make_wish(core_, trial(body), {}, cancelled_).wish;
      if (!wish.prompt.tokens || !wish.prompt.exact) return std::nullopt;
      const auto held = [&](const router::Router& router) { return router.held_tokens(wish, unix_now()); };
      return wish.prompt.size() - core_.dispatcher.with_router(held);
    } catch (const Error& error) {
      // Whole, it may overflow the context. Any other refusal comes again when the turn is planned.
      if (error.status() == 499) throw;
      return std::nullopt;
    }
  }

  // A copy to ask about, since planning may change a request.
  Request& trial(std::string_view body) {
    if (body.empty()) body = request_.chat.raw();
    if (trial_ && trial_->view == body) return *trial_;
    trial_ = std::make_unique<Request>();
    trial_->route = request_.route;
    trial_->tenant = request_.tenant;
    trial_->user_agent = request_.user_agent;
    trial_->loaded_tools = request_.loaded_tools;
    trial_->model = request_.model;
    trial_->tuning = request_.tuning;
    trial_->become(core_, std::string(body));
    return *trial_;
  }

  Core& core_;
  Request& request_;
  const std::function<bool()>& cancelled_;
  std::unique_ptr<Request> trial_;
};

bool opts_out(std::string_view choice) {
  try {
    return !choice.empty() && !config::parse_bool(choice);
  } catch (const config::ConfigError&) {
    throw Error(400, "invalid_request", fmt::format("the header {} must be on or off", paging_header));
  }
}

paging::Decision decide(Core& core, Request& request, const std::function<bool()>& cancelled) {
  const config::Paging& limits = request.tuning->paging;
  const Subject subject(core, request);
  // Its view could not be found yet, and serving it whole would end that view.
  if (!subject.has_worker) throw no_worker();
  if (subject.worker_pages) return {};
  const router::ViewStore::Scope scope{request.tenant, request.model->config.name, limits.max_views, limits.ttl,
                                       unix_now()};
  const router::ViewStore::Found found = core.views.find(scope, subject.keys);
  World world(core, request, cancelled);
  paging::Decision decision =
      paging::page(subject.conversation, subject.keys, found.view, core.hasher, subject.settings, world.surroundings());
  if (decision.ends_views) core.views.end(subject.keys);
  if (!decision.grown.empty()) core.views.put(scope, decision.grown);
  decision.broken = decision.broken || found.broken;
  return decision;
}

// Returns the header.
std::string report(Core& core, const Request& request, const paging::Decision& decision) {
  const std::string& model = request.model->config.name;
  if (decision.broken) core.metrics.add(metric::broken_views, {model});
  if (decision.outcome == Outcome::none) return {};
  if (decision.outcome == Outcome::scorer_failed) {
    log::warn("request {} is served whole, because the reranker failed: {}", request.id, decision.failure);
  }
  const std::string_view outcome = paging::outcome_names.at(static_cast<std::size_t>(decision.outcome));
  core.metrics.add(metric::paging_turns, {model, outcome});
  core.metrics.add(metric::paging_tokens, {model, "sent"}, static_cast<double>(decision.added.sent));
  core.metrics.add(metric::paging_tokens, {model, "served"}, static_cast<double>(decision.added.served));
  core.metrics.add(metric::paging_tokens, {model, "recalled"}, static_cast<double>(decision.added.recalled));
  if (decision.body.empty()) return std::string(outcome);
  const paging::Tally& whole = decision.whole;
  return fmt::format("{}; sent={}; served={}; recalled={}", outcome, whole.sent, whole.served, whole.recalled);
}

}  // namespace

bool concerns_paging(Core& core, const Request& request) {
  if (!request.tuning->paging.enabled || !request.history || request.route == Route::count_tokens) return false;
  const Subject subject(core, request);
  if (subject.worker_pages) return false;
  return !subject.has_worker || core.views.knows(subject.keys) ||
         paging::may_page(subject.conversation, subject.settings);
}

std::string page_request(Core& core, Request& request, std::string_view choice,
                         const std::function<bool()>& cancelled) {
  paging::Decision decision =
      opts_out(choice) ? paging::Decision{Outcome::opted_out} : decide(core, request, cancelled);
  std::string header = report(core, request, decision);
  if (!decision.body.empty()) request.become(core, std::move(decision.body));
  return header;
}

}  // namespace warmline::proxy
