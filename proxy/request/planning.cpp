#include "proxy/request/planning.hpp"

#include <algorithm>
#include <array>

#include "transcript/dialects/chat_writer.hpp"
#include "transcript/raw_prompt.hpp"

namespace warmline::proxy {
namespace {

using workers::Engine;
using workers::Preparation;

constexpr std::size_t most_branches = 1;

void set_affinity(router::RouteRequest& route, const router::History& history) {
  bool past_head = false;
  for (const router::ServedLink& link : history.links()) {
    if (!link.record) break;
    // Examples that many requests go on from, each in its own way, are shared as a system prompt is.
    const bool is_shared = link.record->branches > most_branches && !link.record->generated;
    past_head = (past_head || link.role != Role::system) && !is_shared;
    if (link.record->worker == 0) continue;
    route.affinity = link.record->worker;
    route.affinity_rank = link.record->slot;
    route.continues = past_head;
    route.repeats = &link == &history.links().back();
  }
  route.edits = history.departure() && router::is_edit(history.departure()->reason);
  const std::size_t opening = std::min(history.head_size(), history.links().size() - 1);
  route.conversation = history.links()[opening].key.low;
}

// What a worker that manages its own cache is judged by, since its tokens cannot be had.
void estimate_prefixes(router::RouteRequest& route, const router::History& history) {
  std::size_t tokens = history.tools().size() / bytes_per_token;
  route.prefixes.reserve(history.links().size());
  for (const router::ServedLink& link : history.links()) {
    tokens += link.media ? image_tokens : 1 + (link.json.size() / bytes_per_token);
    Key key = route.scope;
    route.prefixes.push_back({key += link.kv, tokens});
  }
  route.estimated_tokens = tokens;
}

void set_raw_prefixes(router::RouteRequest& route, const router::RawHistory& raw) {
  route.is_raw = true;
  for (const Key key : raw.steps())
    route.prefixes.push_back({key, (route.prefixes.size() + 1) * raw_step_bytes / bytes_per_token});
  if (const std::optional<router::ServedBy>& home = raw.home())
    std::tie(route.affinity, route.affinity_rank, route.continues) = std::tuple(home->worker, home->slot, true);
}

// The decoder of a split turn always streams. These fields ask for what no whole reply could be put together from.
bool can_be_assembled(json::Value body) {
  return std::ranges::none_of(
      std::array{"logprobs", "prompt_logprobs", "echo", "return_token_ids", "return_prompt_text"},
      [&](const char* field) { return body[field] && body[field].raw() != "false"; });
}

// The workers that are up: the conversation's own first, then the rest in turn. One that is behind with its calls comes
// last, since it may hang.
std::vector<SharedWorker> workers_for(const Model& model, const router::RouteRequest& route) {
  static std::atomic<std::size_t> turn = 0;
  std::vector<SharedWorker> found = *model.workers();
  std::erase_if(found, [&](const SharedWorker& worker) {
    return !worker->is_up() || std::ranges::count(route.avoid, worker->endpoint->index) > 0;
  });
  if (found.empty()) return found;
  const auto is_home = [&](const auto& worker) { return route.continues && worker->endpoint->id == route.affinity; };
  const auto home = std::ranges::find_if(found, is_home);
  std::ranges::rotate(found,
                      home != found.end() ? home : found.begin() + static_cast<std::ptrdiff_t>(turn++ % found.size()));
  std::ranges::stable_partition(found, [](const SharedWorker& worker) { return !worker->endpoint->calls.is_full(); });
  return found;
}

// The first answer that an engine gives. One that does not answer is taken out of service. If it died, the request may
// be the cause, so the caller decides whether another engine is to be risked.
template <typename Ask>
auto first_answer(const Model& model, const router::RouteRequest& route, const Cancelled& cancelled, Ask ask) {
  std::invoke_result_t<Ask, const Engine&> answer;
  for (const SharedWorker& worker : workers_for(model, route)) {
    const Semaphore::Pass pass =
        worker->endpoint->calls.enter([&] { return !worker->is_up() || (cancelled && cancelled()); });
    if (cancelled && cancelled()) throw client_gone();
    if (!pass || !worker->is_up()) continue;
    try {
      answer = ask(*worker->engine());
      if (answer) break;
    } catch (const Error& error) {
      if (error.is_outage()) worker->endpoint->mark_down(error.what());
      if (!error.is_worth_retrying() || error.fault() == Fault::died) throw;
    }
  }
  return answer;
}

// The most tokens that any of a model's workers takes; 0 if one does not tell. With a template, only those count that
// could serve its tokens, and the others are to be avoided.
std::size_t largest_context(const Model& model, std::string_view template_id = {},
                            std::vector<std::size_t>* avoid = nullptr) {
  std::size_t largest = 0;
  const Model::Workers members = model.workers();
  for (const SharedWorker& worker : *members) {
    const std::shared_ptr<const Engine> engine = worker->engine();
    if (!engine) continue;
    const workers::Profile& can = engine->profile();
    if (avoid != nullptr && can.preparation == Preparation::tokenized && can.template_id != template_id) {
      avoid->push_back(worker->endpoint->index);
    } else {
      largest = std::max(largest, can.context == 0 ? SIZE_MAX : can.context);
    }
  }
  return largest == SIZE_MAX ? 0 : largest;
}

}  // namespace

workers::Submission estimate_submission(std::shared_ptr<workers::Conversation> conversation,
                                        std::vector<std::size_t> avoid) {
  const workers::Request& request = *conversation->request;
  workers::Submission submission{.route = {.tenant = tenant_number(request.caller.tenant),
                                           .scope = conversation->scope,
                                           .whole_worker = request.wants_several,
                                           .avoid = std::move(avoid),
                                           .estimated_tokens = request.sent.raw().size() / bytes_per_token},
                                 .dropped_hidden_text = !conversation->policy.keep_masked};
  if (const std::optional<router::History>& history = conversation->history) {
    set_affinity(submission.route, *history);
    estimate_prefixes(submission.route, *history);
  }
  if (conversation->raw) set_raw_prefixes(submission.route, *conversation->raw);
  if (const std::optional<double> run = request.body["n_cache_reuse"].number()) submission.route.shifts = *run > 0;
  submission.route.priority = static_cast<int>(request.caller.priority);
  submission.route.streams = request.streams;
  submission.route.may_split =
      conversation->history && !request.wants_several && (request.streams || can_be_assembled(request.body));
  submission.conversation = std::move(conversation);
  return submission;
}

bool has_lost_home(const Model& model, const workers::Conversation& conversation) {
  const std::optional<router::History>& history = conversation.history;
  const std::optional<std::size_t> last = history ? history->last_generated() : std::nullopt;
  if (!last) return false;
  const router::Record& reply = *history->links()[*last].record;
  return std::ranges::none_of(*model.workers(), [&](const SharedWorker& worker) {
    return worker->endpoint->id == reply.worker && worker->is_up() && worker->engine()->process() == reply.process;
  });
}

bool is_describable(const Model& model, const workers::Conversation& conversation) {
  return model.abilities().preparation >= Preparation::described && (conversation.history || conversation.raw);
}

workers::Submission describe_submission(const Model& model, workers::Submission estimated, const Cancelled& cancelled) {
  const std::size_t max_tokens = largest_context(model);
  std::string template_id;
  std::optional<workers::Submission> submission =
      first_answer(model, estimated.route, cancelled, [&](const Engine& engine) -> std::optional<workers::Submission> {
        if (engine.profile().preparation < model.abilities().preparation) return std::nullopt;
        template_id = engine.profile().template_id;
        return engine.describe(estimated, max_tokens, cancelled);
      });
  if (!submission) {
    // Without its tokens, a request cannot be trusted with a slot's cache.
    estimated.route.whole_worker = true;
    return estimated;
  }
  const std::size_t context = largest_context(model, template_id, &submission->route.avoid);
  const router::Prompt& tokens = submission->route.prompt;
  if (tokens.exact && context != 0 && tokens.size() >= context) throw overflow_error(tokens.size(), context);
  return std::move(*submission);
}

std::size_t count_tokens(const Model& model, const workers::Conversation& conversation, const Cancelled& cancelled) {
  Error failure = no_worker();
  const auto count = [&](const Engine& engine) {
    try {
      return engine.count_tokens(conversation, cancelled);
    } catch (const Error& error) {
      failure = error;
      throw;
    }
  };
  if (const std::optional<std::size_t> counted = first_answer(model, {}, cancelled, count)) return *counted;
  if (!conversation.history) throw Error(failure);
  const Transcript& transcript = conversation.request->transcript.value();
  std::size_t tokens = transcript.tools().raw().size() / bytes_per_token;
  for (const Message& message : transcript.messages()) {
    std::size_t bytes = message.value.raw().size();
    for (const json::Value part : message.content) {
      if (!part_text(part)) bytes = bytes - part.raw().size() + (image_tokens * bytes_per_token);
    }
    tokens += 1 + (bytes / bytes_per_token);
  }
  return tokens;
}

std::string pass_through(const Model& model, const workers::Request& request, const Cancelled& cancelled) {
  const auto pass = [&](const Engine& engine) { return std::optional(engine.pass(request, cancelled)); };
  if (std::optional<std::string> answer = first_answer(model, {}, cancelled, pass)) return std::move(*answer);
  throw no_worker();
}

std::optional<std::size_t> count_text_tokens(const Model& model, std::string_view text, const Cancelled& cancelled) {
  return first_answer(model, {}, cancelled, [&](const Engine& engine) { return engine.count_text(text, cancelled); });
}

}  // namespace warmline::proxy
