#include "tools/admin_commands.hpp"

#include <thread>

#include <fmt/format.h>

#include "base/error.hpp"
#include "config/load.hpp"
#include "config/percent.hpp"
#include "proxy/report/reasons.hpp"
#include "tools/format.hpp"
#include "tools/model_commands.hpp"
#include "transcript/json/writer.hpp"

namespace warmline::cli {
namespace {

using json::Value;

constexpr auto poll_interval = std::chrono::milliseconds(50);

void print(const AdminOptions& options, const std::string& body, void (*for_people)(Value)) {
  options.json ? print_line(body) : for_people(json::Outline(body).root());
}

void ask(const AdminOptions& options, const std::string& path, void (*for_people)(Value)) {
  print(options, AdminClient(options).call("GET", path), for_people);
}

std::string describe_slots(Value worker) {
  if (worker["slots"].empty()) return worker["state"].escaped() == "up" ? "its own cache" : "-";
  std::string out;
  for (const std::string_view state : {"serving", "tending", "warm", "empty"}) {
    std::size_t count = 0;
    for (const Value slot : worker["slots"]) count += slot["state"].escaped() == state ? 1 : 0;
    if (count > 0) out += fmt::format("{}{} {}", out.empty() ? "" : ", ", count, state);
  }
  return out;
}

void print_workers(Value answer) {
  std::vector<Row> rows{{"WORKER", "MODEL", "STATE", "REQUESTS", "SLOTS", "ENGINE"}};
  for (const Value worker : answer["workers"]) {
    rows.push_back({shown(worker["name"]), shown(worker["model"]), shown(worker["state"]), grouped(worker["requests"]),
                    describe_slots(worker), shown(worker["engine"])});
  }
  print_table(rows);
  for (const Value worker : answer["workers"]) {
    const Value note = worker["cause"] ? worker["cause"] : worker["shortcomings"];
    if (note) print_line(fmt::format("{}, for {}: {}", shown(worker["name"]), shown(worker["model"]), shown(note)));
  }
}

void print_traffic(Value traffic) {
  if (traffic["sources"].empty()) return;
  std::vector<Row> rows{{}, {"CACHE", "TURNS", "TOKENS REUSED", "FIRST TOKEN (MEDIAN)"}};
  for (const Value source : traffic["sources"]) {
    rows.push_back({printable(source.name()), grouped(source["turns"]), grouped(source["saved_tokens"]),
                    in_milliseconds(source["first_token_ms"])});
  }
  print_table(rows);
  if (traffic["misses"].empty()) return;
  rows = {{}, {"MISS", "TURNS", "MEANING"}};
  for (const Value miss : traffic["misses"])
    rows.push_back({shown(miss["reason"]), grouped(miss["turns"]), shown(miss["meaning"])});
  print_table(rows);
}

void print_status(Value status) {
  const Value traffic = status["traffic"];
  const Value snapshots = status["snapshots"];
  const double uptime_s = status["uptime_s"].number().value_or(0);
  const double span_s = status["time"].number().value_or(0) - traffic["start"].number().value_or(0);
  print_line(fmt::format("warmline {} is {}, up for {}\n", shown(status["version"]), shown(status["state"]),
                         in_seconds(uptime_s)));
  print_table({
      {"Requests",
       fmt::format("{} open, {} queued; {} in the last {}, of which {} failed", grouped(status["open_requests"]),
                   grouped(status["queued"]), grouped(traffic["requests"]), in_seconds(std::min(span_s, uptime_s)),
                   grouped(traffic["errors"]))},
      {"Hit rate", fmt::format("{} of {} prompt tokens, which saved {} of prefill",
                               percent(traffic["saved_tokens"], traffic["prompt_tokens"]),
                               grouped(traffic["prompt_tokens"]), in_seconds(traffic["saved_s"].number().value_or(0)))},
      {"Snapshots", snapshots["enabled"].is_true()
                        ? fmt::format("{}, in {} of {}; {} written, {} spared", grouped(snapshots["count"]),
                                      in_bytes(snapshots["bytes"]), in_bytes(snapshots["max_bytes"]),
                                      in_bytes(snapshots["written_bytes"]), in_bytes(snapshots["spared_bytes"]))
                        : "off"},
      {"Index", fmt::format("{} of {}", in_bytes(status["index"]["bytes"]), in_bytes(status["index"]["max_bytes"]))},
      {},
  });
  print_models(status);
  print_line();
  print_workers(status);
  print_traffic(traffic);
}

std::string_view why_there(Value turn) {
  const std::string_view source = turn["cache"].escaped();
  if (source == "live") return "it went where its conversation already was";
  if (source == "snapshot") return "a snapshot of it was restored from disk";
  if (source == "prefix") return "it shared only its start with something cached";
  return turn["miss"] ? "next to nothing of it could be reused" : "no earlier turn of it was known";
}

std::string outcome_of(Value turn) {
  if (turn["error"]) return " " + shown(turn["error"]);
  return turn["status"].count() == 499U ? " cancelled by the client" : "";
}

void print_turn(Value turn) {
  std::vector<Row> rows{
      {"Request", fmt::format("{} ({})", shown(turn["id"]), shown(turn["route"]))},
      {"Status", grouped(turn["status"]) + outcome_of(turn)},
  };
  const auto add = [&](const char* label, const char* member, const std::string& text) {
    if (turn[member]) rows.push_back({label, text});
  };
  add("Client", "client",
      shown(turn["client"]) + (turn["forwarded_for"] ? ", for " + shown(turn["forwarded_for"]) : "") +
          (turn["user_agent"] ? ", " + shown(turn["user_agent"]) : ""));
  add("Client's id", "client_request_id", shown(turn["client_request_id"]));
  add("Trace", "trace_id", shown(turn["trace_id"]));
  add("Tenant", "tenant", shown(turn["tenant"]));
  add("Model", "model", shown(turn["model"]));
  add("Paging", "paging", shown(turn["paging"]));
  add("Worker", "worker", shown(turn["worker"]) + (turn["slot"] ? ", slot " + grouped(turn["slot"]) : ""));
  add("Moved", "moved_from", fmt::format("its conversation was handed over from {}", shown(turn["moved_from"])));
  if (turn["attempts"].count() > 1U) rows.push_back({"Attempts", grouped(turn["attempts"])});
  add("Cache", "cache", fmt::format("{}: {}", shown(turn["cache"]), why_there(turn)));
  add("Miss", "miss", fmt::format("{}: {}", shown(turn["miss"]), proxy::meaning_of_miss(turn["miss"].escaped())));
  add("Differs at", "miss",
      fmt::format("message {} (counted from 0) of {}", grouped(turn["miss_message"]), grouped(turn["messages"])));
  add("  in", "excerpt", shown(turn["excerpt"]["where"]));
  add("  before", "excerpt", printable(side_of(turn["excerpt"], "earlier")));
  add("  now", "excerpt", printable(side_of(turn["excerpt"], "later")));
  add("Lost", "lost_tokens", grouped(turn["lost_tokens"]) + " tokens were prefilled again");
  add("Prompt", "prompt_tokens",
      fmt::format("{} tokens; {} predicted for reuse, {} reported", grouped(turn["prompt_tokens"]),
                  grouped(turn["predicted_tokens"]), grouped(turn["reported_tokens"])));
  add("First token", "first_token_ms",
      fmt::format("{}, with {} in warmline, {} in the queue and {} preparing the slot",
                  in_milliseconds(turn["first_token_ms"]), in_milliseconds(turn["overhead_ms"]),
                  in_milliseconds(turn["queue_ms"]), in_milliseconds(turn["prepare_ms"])));
  rows.push_back({"Total", in_milliseconds(turn["total_ms"])});
  print_table(rows);
}

void print_cache(Value answer) {
  if (answer["cache"].empty()) return print_line("Nothing is stored.");
  std::vector<Row> rows{{"TENANT", "MODEL", "RECORDS", "VIEWS", "SLOTS", "SNAPSHOTS", "SIZE", "LAST USED"}};
  for (const Value held : answer["cache"]) {
    const double age_s = answer["time"].number().value_or(0) - held["last_used"].number().value_or(0);
    rows.push_back({shown(held["tenant"]), shown(held["model"]), grouped(held["records"]), grouped(held["views"]),
                    grouped(held["slots"]), grouped(held["snapshots"]), in_bytes(held["snapshot_bytes"]),
                    in_seconds(age_s) + " ago"});
  }
  print_table(rows);
}

void print_purge(Value erased) {
  const auto counted = [&](const std::string& noun) {
    const Value count = erased[noun + "s"];
    return fmt::format("{} {}{}", grouped(count), noun, count.count() == 1U ? "" : "s");
  };
  print_line(fmt::format("Erased {}, {} and {}, and cleared {}.", counted("record"), counted("view"),
                         counted("snapshot"), counted("slot")));
  if (erased["other_replicas"].count() > 0U)
    print_line(fmt::format("Other replicas that have purged too: {}.", grouped(erased["other_replicas"])));
  for (const Value name : erased["workers_not_cleared"])
    print_line(fmt::format("Worker {} was not cleared: it is down, or manages its own cache.", shown(name)));
}

void print_worker(Value worker) {
  print_line(fmt::format("{} is {}.", shown(worker["name"]), shown(worker["state"])));
  if (worker["state"].escaped() == "drained" && worker["conversations"].count() > 0U) {
    print_line(fmt::format("Conversations handed over: {} of {}.", grouped(worker["handed_over"]),
                           grouped(worker["conversations"])));
  }
}

std::string query_of(const CacheFilter& filter) {
  std::string query = filter.all ? "?all=true" : "";
  const auto add = [&](std::string_view name, const std::optional<std::string>& value) {
    if (value) query += fmt::format("{}{}={}", query.empty() ? '?' : '&', name, config::percent_encoded(*value));
  };
  add("tenant", filter.tenant);
  add("model", filter.model);
  add("older_than", filter.older_than);
  return query;
}

// A worker may be named by its URL too.
std::string worker_path(const std::string& name) {
  if (name.find("://") == std::string::npos) return "/api/workers/" + config::percent_encoded(name);
  const config::Url url = config::parse_url(name);
  return "/api/workers/" + config::percent_encoded(url.authority() + url.base_path);
}

// Orders a change, and follows the worker for as long as it is in the `passing` state. Returns the state after that.
std::string change_worker(const AdminOptions& options, std::string_view method, const std::string& path,
                          std::string_view json, std::string_view passing) {
  const AdminClient client(options);
  std::string worker = client.call(method, path, json);
  const auto member = [&](std::string_view name) { return json::Outline(worker)[name].text(); };
  const bool is_new = !json.empty();  // its server may have workers for other models
  while (member("state") == passing) {
    std::this_thread::sleep_for(poll_interval);
    try {
      worker = client.call(
          "GET", worker_path(member("name")) + (is_new ? "?model=" + config::percent_encoded(member("model")) : ""));
    } catch (const Error& error) {
      if (error.code() != "worker_not_found") throw;
      worker = json::Object().text("name", member("name")).escaped("state", "removed").str();
    }
  }
  print(options, worker, print_worker);
  return member("state");
}

}  // namespace

void show_status(const AdminOptions& options) { ask(options, "/api/status", print_status); }
void list_workers(const AdminOptions& options) { ask(options, "/api/workers", print_workers); }

void explain_turn(const AdminOptions& options, const std::string& id) {
  ask(options, "/api/turns/" + config::percent_encoded(id), print_turn);
}

void list_cache(const AdminOptions& options, const CacheFilter& filter) {
  ask(options, "/api/cache" + query_of(filter), print_cache);
}

void purge_cache(const AdminOptions& options, const CacheFilter& filter) {
  const std::string query = query_of(filter);
  if (query.empty()) throw config::ConfigError("say what to erase: --tenant, --model, --older-than or --all");
  const std::string erased = AdminClient(options).call("POST", "/api/cache/purge" + query);
  print(options, erased, print_purge);
  if (const std::size_t busy = json::Outline(erased)["busy_slots"].count().value_or(0); busy > 0)
    throw std::runtime_error(
        fmt::format("{} selected slots stayed busy: purge again when their turns have ended", busy));
}

void add_worker(const AdminOptions& options, const NewWorker& worker) {
  json::Object body;
  body.text("url", worker.url);
  if (worker.model) body.text("model", *worker.model);
  if (worker.engine) body.text("engine", *worker.engine);
  if (worker.worker_model) body.text("worker_model", *worker.worker_model);
  if (worker.ca_file) body.text("ca_file", *worker.ca_file);
  if (worker.weight) body.text("weight", *worker.weight);
  if (worker.max_concurrent) body.text("max_concurrent", *worker.max_concurrent);
  if (worker.role) body.text("role", *worker.role);
  if (worker.kv_events) body.text("kv_events", *worker.kv_events);
  if (const auto key = config::process_env("WARMLINE_WORKER_KEY")) body.text("api_key", *key);
  if (const std::string state = change_worker(options, "POST", "/api/workers", body.str(), "starting");
      state != "up" && state != "asleep")
    throw std::runtime_error("the worker has joined, but gets no turns until it passes a health check");
}

void drain_worker(const AdminOptions& options, const std::string& name) {
  if (change_worker(options, "POST", worker_path(name) + "/drain", {}, "draining") != "drained")
    throw std::runtime_error("the worker was resumed or removed before it had drained");
}

void resume_worker(const AdminOptions& options, const std::string& name) {
  change_worker(options, "POST", worker_path(name) + "/resume", {}, {});
}

void remove_worker(const AdminOptions& options, const std::string& name) {
  if (change_worker(options, "DELETE", worker_path(name), {}, "leaving") != "removed")
    throw std::runtime_error("the worker was resumed before it had left");
}

}  // namespace warmline::cli
