#include "proxy/turn/warmed_workers.hpp"

#include <array>

#include "base/clock.hpp"
#include "proxy/turn/waiting.hpp"
#include "transcript/dialects/responses/warm_up.hpp"

namespace warmline::proxy {
namespace {

// Conversations without a warm-up of their own may have the same opening, and must not crowd one worker for long.
constexpr Seconds longest_lead = std::chrono::minutes(10);

// What a turn may have in common with its warm-up, the surest sign first. A sign that it lacks has no key.
std::array<Key, 3> signs_of(const Hasher& hasher, const workers::Request& request, std::string_view response_id) {
  const auto sign = [&](std::string_view kind, std::string_view text) {
    return text.empty() ? Key{} : Digest(hasher).add("warm-up").add(kind).add(text).key();
  };
  const json::Value first = request.body["messages"].first();
  const std::string_view opening =
      first["role"].escaped() == "system" ? first["content"].raw() : request.body["tools"].raw();
  return {sign("response", response_id), sign("key", request.sent["prompt_cache_key"].escaped()),
          sign("opening", opening)};
}

// A sign that is not in memory is too old to count.
SharedWorker warmed_worker(const RequestParser& parser, const Model& model, const workers::Request& turn) {
  const Seconds now = unix_now();
  router::Index::Scope records(parser.index, turn.caller.tenant, model.name(), now);
  for (const Key sign : signs_of(parser.hasher, turn, turn.sent["previous_response_id"].escaped())) {
    std::optional<router::Record> record;
    if (!sign || !ran_in_memory([&] { record = records.find(sign); }) || !record) continue;
    if (now - Seconds(record->tokens) > longest_lead) continue;
    const Model::Workers members = model.workers();
    for (const SharedWorker& worker : *members) {
      if (worker->endpoint->id == record->worker) return worker;
    }
  }
  return nullptr;
}

}  // namespace

void spread_warm_up(const Hasher& hasher, const workers::Request& warm_up, router::RouteRequest& route) {
  if (!route.home || route.home->continues) return;
  route.home->place = 0;
  route.home->conversation = hasher(warm_up.caller.id).low;
}

void note_warm_up(const RequestParser& parser, const Model& model, const workers::Request& warm_up,
                  const Worker& worker) {
  const Seconds now = unix_now();
  router::Index::Scope records(parser.index, warm_up.caller.tenant, model.name(), now);
  // The time goes in `tokens`, since the index renews a record's own time at each use.
  const router::Record record{.worker = worker.endpoint->id, .tokens = static_cast<std::uint32_t>(now.count())};
  for (const Key sign : signs_of(parser.hasher, warm_up, "resp_" + warm_up.caller.id)) {
    if (sign) records.put(sign, record);
  }
}

void share_first_system(const workers::Request& turn, router::RouteRequest& route) {
  if (!turn.sent["client_metadata"] || !route.prompt.tokens) return;
  const std::vector<Message>& messages = turn.transcript.value().messages();
  if (messages.size() < 2 || messages[1].role != Role::system) return;
  route.block_end = first_system_end(TokenSpan(*route.prompt.tokens).first(route.block_end), route.delimiters);
}

void follow_warm_up(const RequestParser& parser, const Model& model, const workers::Request& turn,
                    router::RouteRequest& route) {
  if (route.continues || (route.home && route.home->continues && route.home->place != 0)) return;
  const SharedWorker worker = warmed_worker(parser, model, turn);
  if (!worker || !worker->takes_turns() || std::ranges::count(route.avoid, worker->index()) > 0) return;
  if (model.scheduler->worker(worker->index()).has_spare_capacity()) route.only = worker->index();
}

}  // namespace warmline::proxy
