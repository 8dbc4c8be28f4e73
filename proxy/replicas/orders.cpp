#include "proxy/replicas/orders.hpp"

#include <algorithm>
#include <list>

#include "base/clock.hpp"
#include "telemetry/log.hpp"
#include "transcript/json/document.hpp"

namespace warmline::proxy {
namespace {

constexpr const char* done_key = "orders-done";  // in the replica's own store

// Arguments: the order, and the time to live in milliseconds. Returns the order's number.
constexpr const char* publish_script = R"(
local time = redis.call('TIME')
local last = tonumber(redis.call('ZRANGE', KEYS[1], -1, -1, 'WITHSCORES')[2] or 0)
local number = string.format('%.0f', math.max(time[1] * 1000000 + time[2], last + 1))
redis.call('ZADD', KEYS[1], number, ARGV[1])
redis.call('ZREMRANGEBYRANK', KEYS[1], 0, -1025)
redis.call('PEXPIRE', KEYS[1], ARGV[2])
return number)";

// Arguments: the process, and its report. Returns the time, and the reports of the others that were heard within 5 s.
constexpr const char* report_script = R"(
local time = redis.call('TIME')
redis.call('HSET', KEYS[1], ARGV[1], time[1] .. ' ' .. ARGV[2])
redis.call('EXPIRE', KEYS[1], 60)
local out = {string.format('%.0f', time[1] * 1000000 + time[2])}
local all = redis.call('HGETALL', KEYS[1])
for i = 1, #all, 2 do
  local heard, report = string.match(all[i + 1], '^(%d+) (.*)$')
  if not heard or time[1] - heard > 5 then
    redis.call('HDEL', KEYS[1], all[i])
  elseif all[i] ~= ARGV[1] then
    out[#out + 1] = report
  end
end
return out)";

std::uint64_t number_of(const std::string& text) { return std::strtoull(text.c_str(), nullptr, 10); }

std::string process_of(const Worker& worker) {
  const std::shared_ptr<const workers::Engine> engine = worker.engine();
  return engine ? engine->profile().process : "";
}

// A resume names no process, since it often follows a restart that not every replica has seen yet.
json::Object naming(const Worker& worker, bool with_process = true) {
  json::Object out;
  out.text("worker", worker.name()).text("model", worker.endpoint->model->config.name);
  if (with_process && worker.endpoint->config.url.address.is_loopback()) out.text("process", process_of(worker));
  return out;
}

// On two machines, one loopback address leads to two engines.
bool names(json::Value named, const Worker& worker) {
  return !worker.is_launched() && named["worker"].text() == worker.name() &&
         named["model"].text() == worker.endpoint->model->config.name &&
         (!named["process"] || named["process"].text() == process_of(worker));
}

Error not_told() {
  return {503, "valkey_unavailable", "Valkey does not answer, so this may have been done only on this replica"};
}

}  // namespace

Orders::Orders(const Cluster& cluster, Fleet& fleet, router::Database& database, config::Duration ttl, Purge purge)
    : cluster_(cluster),
      fleet_(fleet),
      database_(database),
      ttl_(ttl),
      purge_(std::move(purge)),
      list_key_("warmline:orders:" + cluster.hasher("orders").hex()),
      reports_key_("warmline:replicas:" + cluster.hasher("orders").hex()),
      was_empty_(std::ranges::all_of(database.families(),
                                     [](const auto& name) { return name == router::Database::main_family; })),
      done_(number_of(database.get(done_key).value_or(""))) {}

// 0 if Valkey is away.
Orders::Number Orders::publish(json::Object order) const {
  order.text("from", cluster_.process).real("time", unix_now().count());
  const router::Valkey::Reply reply =
      cluster_.responses->call({"EVAL", publish_script, "1", list_key_, order.str(), std::to_string(ttl_.count())});
  return reply && !reply->empty() ? number_of(reply->front()) : 0;
}

void Orders::tell_membership(Worker& worker) {
  if (!cluster_.responses || worker.is_launched()) return;
  const bool drains = !worker.is_member();
  const Number number = publish(naming(worker, drains).text("verb", drains ? "drain" : "resume"));
  if (number == 0) throw not_told();
  {
    const std::scoped_lock lock(mutex_);
    latest_drain_ = std::max(latest_drain_, number);
    worker.is_used_by_replicas = drains;
  }
  // The operator's next step may count on it. A replica that is busy with a purge follows later.
  constexpr double patience_s = 3;
  await_others(number, [watch = Stopwatch()] { return watch.seconds() > patience_s; });
}

// Nothing if it was stopped first.
std::optional<std::vector<Orders::Progress>> Orders::await_others(Number number, const Cancelled& stopped) {
  const auto has_ended = [&](const Progress& other) { return other.done >= number; };
  // A replica that has only just started is in no earlier report.
  for (const std::uint64_t before = hearings_; !stopped(); pause(interval / 10)) {
    if (!cluster_.responses->responsive()) throw not_told();
    const std::scoped_lock lock(mutex_);
    if (hearings_ > before && std::ranges::all_of(others_, has_ended)) return others_;
  }
  return std::nullopt;
}

std::size_t Orders::purge_everywhere(const router::Selection& selection, const std::function<void()>& own,
                                     const Cancelled& stopped) {
  json::Object order;
  if (selection.tenant) order.text("tenant", *selection.tenant);
  if (selection.model) order.text("model", *selection.model);
  if (selection.used_before) order.real("used_before", selection.used_before->count());
  const Number number = cluster_.responses ? publish(order.text("verb", "purge")) : 0;
  own();
  if (!cluster_.responses) return 0;
  if (number == 0) throw not_told();
  const std::optional<std::vector<Progress>> others = await_others(number, stopped);
  if (!others) throw Error(503, "draining", "warmline stopped before its replicas had purged");
  if (std::ranges::any_of(*others, [&](const Progress& other) { return other.failed >= number; }))
    throw Error(500, "index_failed", "the purge failed on another replica, whose log has the cause");
  return others->size();
}

void Orders::set_draining(json::Value named, bool draining) const {
  for (const SharedModel& model : fleet_.all_models()) {
    const Model::Workers members = model->workers();
    for (const SharedWorker& worker : *members) {
      // One that is leaving was removed here, which no other replica undoes.
      if (!names(named, *worker) || worker->status().membership == Membership::leaving) continue;
      // A host gives all its conversations to the replica that was told. Of any other worker's, each knows its own.
      const std::shared_ptr<const workers::Engine> engine = worker->engine();
      if (!draining) {
        model->resume(*worker);
      } else if (engine && engine->profile().hands_over) {
        model->stop_using(*worker);
      } else {
        model->drain(*worker);
      }
    }
  }
}

// Of the orders from before this process, only purges still count, and only for what was there at the time.
void Orders::carry_out(json::Value order, Number number) {
  if (order["from"].text() == cluster_.process) return;
  const std::string_view verb = order["verb"].escaped();
  if (number > joined_ && (verb == "drain" || verb == "resume")) set_draining(order, verb == "drain");
  if (verb != "purge") return;
  router::Selection selection;
  if (order["tenant"]) selection.tenant = order["tenant"].text();
  if (order["model"]) selection.model = order["model"].text();
  const json::Value before = order["used_before"] || number > joined_ ? order["used_before"] : order["time"];
  if (const std::optional<double> time = before.number()) selection.used_before = Seconds(*time);
  purge_(selection);
}

void Orders::follow() {
  if (joined_ == 0 || !cluster_.responses->responsive()) return;
  const router::Valkey::Reply news =
      cluster_.responses->call({"ZRANGEBYSCORE", list_key_, fmt::format("({}", done_.load()), "+inf", "WITHSCORES"});
  for (std::size_t i = 0; news && i + 1 < news->size(); i += 2) {
    const Number number = number_of((*news)[i + 1]);
    try {
      carry_out(json::Document((*news)[i]).root(), number);
    } catch (const Error& error) {
      if (error.code() == "draining") return;  // the next start takes it up
      log::error("a purge that another replica has ordered failed here: {}", error.what());
      failed_ = number;
    }
    database_.put(done_key, std::to_string(done_ = number));
  }
}

std::string Orders::own_report() const {
  const Number done = done_;  // before the workers are read, which that order may have changed
  json::Array drained;
  for (const SharedWorker& worker : fleet_.workers()) {
    if (worker->is_launched() || worker->status().membership != Membership::draining) continue;
    json::Object entry = naming(*worker).flag("is_used", !worker->is_drained());
    drained.add(entry.number("conversations", worker->handover.conversations.load())
                    .number("handed_over", worker->handover.handed_over.load()));
  }
  return json::Object().number("done", done).number("failed", failed_.load()).raw("drained", drained.str()).str();
}

// Takes over the drains of the others, and the orders that some of those have yet to follow.
void Orders::join(std::span<const std::string> reports, Number now) {
  Number followed_by_all = now;
  for (const std::string& text : reports) {
    const json::Document other(text);
    for (const json::Value named : other["drained"]) set_draining(named, true);
    followed_by_all = std::min<Number>(followed_by_all, other["done"].count().value_or(now));
  }
  const router::Valkey::Reply recent =
      cluster_.responses->call({"ZRANGEBYSCORE", list_key_, fmt::format("({}", followed_by_all), std::to_string(now)});
  if (!recent) return;
  for (const std::string& text : *recent) {
    const json::Document order(text);
    if (order["verb"].escaped() != "purge") set_draining(order.root(), order["verb"].escaped() == "drain");
  }
  if (was_empty_) database_.put(done_key, std::to_string(done_ = now));
  joined_ = now;
}

void Orders::report() {
  // Workers are told apart by their engines, so those must be known first.
  const auto is_checked = [](const SharedWorker& worker) {
    return worker->is_launched() || worker->status().is_checked;
  };
  if (!cluster_.responses->responsive() || (joined_ == 0 && !std::ranges::all_of(fleet_.workers(), is_checked))) return;
  const router::Valkey::Reply reply =
      cluster_.responses->call({"EVAL", report_script, "1", reports_key_, cluster_.process, own_report()});
  if (!reply || reply->empty()) return;
  const std::span<const std::string> reports = std::span(*reply).subspan(1);
  if (joined_ == 0) join(reports, number_of(reply->front()));
  hear(reports);
}

void Orders::hear(std::span<const std::string> reports) {
  const std::list<json::Document> others(reports.begin(), reports.end());
  const std::scoped_lock lock(mutex_);
  ++hearings_;
  others_.clear();
  for (const json::Document& other : others)
    others_.push_back({other["done"].count().value_or(0), other["failed"].count().value_or(0)});
  const bool some_lag = std::ranges::any_of(others_, [&](const Progress& other) { return other.done < latest_drain_; });
  for (const SharedWorker& worker : fleet_.workers()) {
    bool is_used = some_lag && worker->is_used_by_replicas;
    std::size_t conversations = 0;
    std::size_t handed_over = 0;
    for (const json::Document& other : others) {
      for (const json::Value named : other["drained"]) {
        if (!names(named, *worker)) continue;
        is_used = is_used || named["is_used"].is_true();
        conversations += named["conversations"].count().value_or(0);
        handed_over += named["handed_over"].count().value_or(0);
      }
    }
    worker->replicas_handover.conversations = conversations;
    worker->replicas_handover.handed_over = handed_over;
    worker->is_used_by_replicas = is_used;
  }
}

}  // namespace warmline::proxy
