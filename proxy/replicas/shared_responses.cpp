#include "proxy/replicas/shared_responses.hpp"

#include <charconv>

#include <fmt/format.h>

#include "base/ascii.hpp"
#include "base/clock.hpp"
#include "base/error.hpp"
#include "proxy/replicas/ask.hpp"
#include "proxy/replicas/deletions.hpp"
#include "telemetry/metric_names.hpp"
#include "transcript/dialects/responses/request.hpp"
#include "transcript/json/text.hpp"

namespace warmline::proxy {
namespace {

constexpr std::size_t max_id_bytes = 128;

// A value is "PLACE PREVIOUS_ID\nTEXT", or a tombstone, which outranks the copies in the replicas' own stores.
// The server follows the chain, so that its length costs no round trips. Arguments: the keys' prefix, their time to
// live, a bound in bytes, the chain's last id, and ids to get alone. Returns ids and values in turn.
constexpr const char* fetch_script = R"(
local found, room = {}, tonumber(ARGV[3])
local function take(id)
  local value = room >= 0 and redis.call('GETEX', ARGV[1] .. id, 'PX', ARGV[2])
  if not value then return nil end
  found[#found + 1] = id
  found[#found + 1] = value
  room = room - #value
  return string.match(value, '^%d+ (%S+)\n')
end
local id = ARGV[4]
while id and id ~= '' do id = take(id) end
for i = 5, #ARGV do take(ARGV[i]) end
return found)";

// One step of a scan. Arguments: its cursor, its pattern, the tombstone, the most milliseconds that a selected key has
// left to live, and what the start of its value holds. Returns the next cursor and how many keys it selected. A key
// that was simply gone would be refilled by the next replica that has a copy.
constexpr const char* purge_script = R"(
local step, count = redis.call('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', 1000), 0
for _, key in ipairs(step[2]) do
  if redis.call('PTTL', key) <= tonumber(ARGV[4]) and
      (ARGV[5] == '' or string.find(redis.call('GETRANGE', key, 0, 256 + #ARGV[5]), ARGV[5], 1, true)) then
    redis.call('SET', key, ARGV[3], 'XX', 'KEEPTTL')
    count = count + 1
  end
end
return {step[1], count})";

Error unreachable(std::string_view consequence) {
  return {503, "valkey_unavailable", fmt::format("Valkey does not answer, so {}", consequence)};
}

}  // namespace

http::Task<> SharedResponses::fetch_for(std::string& body) {
  const json::Outline request = json::Outline::repairing(body, config_.limits.json_depth);
  return fetch(std::string(request["previous_response_id"].escaped()), referenced_responses(request.root()));
}

http::Task<> SharedResponses::fetch_one(std::string_view id) { return fetch({}, {std::string(id)}); }

http::Task<> SharedResponses::fetch(std::string chain, std::vector<std::string> ids) {
  if (chain.size() > max_id_bytes) chain.clear();
  std::erase_if(ids, [](const std::string& id) { return id.size() > max_id_bytes; });
  if (chain.empty() && ids.empty()) co_return;
  router::Valkey::Command command{"EVAL",
                                  fetch_script,
                                  "0",
                                  prefix_,
                                  std::to_string(config_.index.ttl.count()),
                                  std::to_string(8 * config_.limits.body),
                                  std::move(chain)};
  command.insert(command.end(), ids.rbegin(), ids.rend());
  asked_ = true;
  router::Valkey::Reply reply = co_await ask(valkey_, std::move(command));
  unanswered_ = !reply;
  if (unanswered_) metrics_.add(metric::cache_failures, {"valkey"});
  for (std::size_t i = 0; reply && i + 1 < reply->size(); i += 2) {
    std::string& value = (*reply)[i + 1];
    if (place_ == 0) std::from_chars(value.data(), value.data() + value.size(), place_);
    const std::size_t line_end = value.find('\n');
    value.erase(0, line_end == std::string::npos ? line_end : line_end + 1);
    fetched_.emplace(std::move((*reply)[i]), std::move(value));
  }
}

void SharedResponses::require_answer() const {
  if (unanswered_) throw unreachable("a response that another replica stored cannot be read");
}

void SharedResponses::put(std::string_view id, std::string_view previous_id, std::string_view text) {
  changes_.push_back({std::string(id), fmt::format(" {}\n{}", previous_id, text)});
}

http::Task<> SharedResponses::announce(router::Valkey::Command deletion) {
  const router::Valkey::Reply reply = co_await ask(valkey_, std::move(deletion));
  if (!reply) throw unreachable("the response cannot be deleted on the other replicas");
}

http::Task<> SharedResponses::flush(std::uint64_t place) {
  const std::string ttl = std::to_string(config_.index.ttl.count());
  for (Change& change : changes_) {
    router::Valkey::Command command{"SET", prefix_ + change.id, "", "PX", ttl, "NX"};
    command[2] = std::move(change.value.insert(0, std::to_string(place)));
    // Commands run in order, so the last one's answer stands for all.
    if (&change != &changes_.back() || !valkey_.responsive()) {
      valkey_.send(std::move(command));
    } else {
      co_await ask(valkey_, std::move(command));
    }
  }
  changes_.clear();
}

std::string opening_of_stored(std::string_view model) { return fmt::format(R"({{"model":{},)", json::quote(model)); }

std::size_t purge_shared_responses(router::Valkey& valkey, const router::Selection& selection, config::Duration ttl,
                                   const std::function<bool()>& stopping) {
  const std::optional<std::string>& tenant = selection.tenant;
  if (tenant && !tenant->empty() && !is_word(*tenant, "_.-")) return 0;  // no such name, but a pattern
  const std::string pattern = key_prefix("response", tenant.value_or("*")) + "*";
  // Each use renews a key's time to live, so what is left of that tells its age.
  const config::Duration most_left =
      selection.used_before ? ttl - std::chrono::duration_cast<config::Duration>(unix_now() - *selection.used_before)
                            : config::Duration::max();
  const std::string opening = selection.model ? "\n" + opening_of_stored(*selection.model) : "";
  std::size_t deleted = 0;
  std::string cursor = "0";
  do {
    const router::Valkey::Reply step = valkey.call(
        {"EVAL", purge_script, "0", cursor, pattern, tombstone, std::to_string(most_left.count()), opening});
    if (!step || step->size() != 2) throw unreachable("its stored responses were not purged");
    cursor = step->front();
    deleted += std::stoul(step->back());
  } while (cursor != "0" && !stopping());
  return deleted;
}

}  // namespace warmline::proxy
