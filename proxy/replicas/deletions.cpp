#include "proxy/replicas/deletions.hpp"

#include <cmath>
#include <cstdlib>

#include <fmt/format.h>

namespace warmline::proxy {
namespace {

// A sorted set. A deletion is "TENANT:ID", scored by a time in microseconds that only rises. Below zero, each replica
// counts down a heartbeat, which shows it when the set was lost or set back.
constexpr const char* deletion_list = "warmline:deletions";
constexpr std::string_view deletion_prefix = "deleted/";  // in the replica's own store
constexpr std::size_t deletions_per_call = 1000;

// Arguments: the time to live in milliseconds, the tombstone, and deletions.
constexpr const char* announce_script = R"(
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local score = math.max(now, tonumber(redis.call('ZRANGE', KEYS[1], -1, -1, 'WITHSCORES')[2] or 0))
for i = 3, #ARGV do
  score = score + 1
  redis.call('SET', 'warmline:response:' .. ARGV[i], ARGV[2], 'PX', ARGV[1])
  redis.call('ZADD', KEYS[1], 'NX', string.format('%.0f', score), ARGV[i])
end
return redis.call('ZREMRANGEBYSCORE', KEYS[1], '(0', string.format('%.0f', now - ARGV[1] * 1000)))";

std::string stored_deletion(std::string_view tenant, std::string_view id) {
  return fmt::format("{}{}:{}", deletion_prefix, tenant, id);
}

}  // namespace

router::Valkey::Command Deletions::announcement_of_none() const {
  return {"EVAL", announce_script, "1", deletion_list, std::to_string(ttl_.count()), tombstone};
}

router::Valkey::Command Deletions::announcement(std::string_view tenant, std::string_view id) const {
  router::Valkey::Command command = announcement_of_none();
  command.push_back(fmt::format("{}:{}", tenant, id));
  return command;
}

void Deletions::note(std::string_view tenant, std::string_view id, Seconds now) {
  database_.put(stored_deletion(tenant, id), fmt::format("{:.0f}", std::ceil(now.count())));
}

bool Deletions::has(std::string_view tenant, std::string_view id) const {
  return database_.get(stored_deletion(tenant, id)).has_value();
}

bool Deletions::announce_all() {
  router::Valkey::Command command = announcement_of_none();
  const std::size_t head = command.size();
  bool is_sent = true;
  const auto send = [&] {
    if (command.size() > head) is_sent = cluster_.responses->call(command).has_value();
    command.resize(head);
  };
  database_.scan(deletion_prefix, [&](std::string_view key, std::string_view /*time*/) {
    command.emplace_back(key.substr(deletion_prefix.size()));
    if (command.size() == head + deletions_per_call) send();
    return is_sent;
  });
  send();
  return is_sent;
}

void Deletions::follow(const Erase& erase, Seconds now) {
  router::Valkey& valkey = *cluster_.responses;
  if (!valkey.responsive()) return;
  const router::Valkey::Reply beat = valkey.call({"ZINCRBY", deletion_list, "-1", cluster_.id});
  if (!beat || beat->empty()) return;
  const long long count = std::strtoll(beat->front().c_str(), nullptr, 10);
  // A count that is lower than expected only means that an answer came too late.
  if (!heartbeat_ || count >= *heartbeat_) {
    heartbeat_.reset();
    read_up_to_ = std::to_string(0);
    if (!announce_all()) return;
  }
  heartbeat_ = count;

  const router::Valkey::Reply news = valkey.call({"ZRANGEBYSCORE", deletion_list, "(" + read_up_to_, "+inf",
                                                  "WITHSCORES", "LIMIT", "0", std::to_string(deletions_per_call)});
  for (std::size_t i = 0; news && i + 1 < news->size(); i += 2) {
    const std::string_view deletion = (*news)[i];
    const std::string_view tenant = deletion.substr(0, deletion.find(':'));
    const std::string_view id = deletion.substr(deletion.find(':') + 1);
    read_up_to_ = (*news)[i + 1];
    if (has(tenant, id)) continue;
    note(tenant, id, now);
    erase(tenant, id);
  }
}

void Deletions::expire(Seconds now) {
  database_.scan(deletion_prefix, [&](std::string_view key, std::string_view value) {
    const Seconds noted(std::strtod(std::string(value).c_str(), nullptr));
    if (now - noted > ttl_) database_.erase(key);
    return true;
  });
}

}  // namespace warmline::proxy
