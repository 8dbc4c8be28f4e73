#include "proxy/admin/routes.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "config/load.hpp"
#include "config/percent.hpp"
#include "config/schema.hpp"
#include "config/units.hpp"
#include "proxy/api/models.hpp"
#include "proxy/doctor/diagnosis.hpp"
#include "telemetry/log.hpp"
#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"

namespace warmline::proxy {
namespace {

constexpr std::size_t default_turns = 100;
constexpr std::size_t default_log_lines = 100;
constexpr std::size_t max_shown_name = 80;

bool is_numeric(json::Value argument) {
  return argument.number() && (argument.name() == "weight" || argument.name() == "max_concurrent");
}

// A request's arguments, from its query and its JSON body. An unknown one is refused: a misspelt filter would widen a
// purge.
class Arguments {
 public:
  Arguments(const http::Head& head, std::string_view body, std::initializer_list<std::string_view> known) {
    const auto add = [&](const std::string& name, std::string value) {
      if (std::ranges::find(known, name) == known.end())
        throw bad_field(name.substr(0, max_shown_name),
                        known.size() == 0 ? "is not known; this route takes no arguments"
                                          : fmt::format("is not known; valid here: {}", fmt::join(known, ", ")));
      if (!values_.emplace(name, std::move(value)).second) throw bad_field(name, "is given twice");
    };
    for (auto& [name, value] : config::query_of(head.target)) {
      if (!value) throw bad_field(name.substr(0, max_shown_name), "needs a value after '=', in percent-encoding");
      add(name, std::move(*value));
    }
    if (body.empty()) return;
    const json::Outline outline(body);
    if (!outline.root().is_object()) throw Error(400, "invalid_request", "the body must be a JSON object");
    for (const json::Value member : outline.root()) {
      const std::string name(member.name());
      if (!member.is_string() && member.kind() != json::Kind::boolean && !is_numeric(member))
        throw bad_field(name, "must be a string");
      add(name, member.is_string() ? member.text() : std::string(member.raw()));
    }
  }

  [[nodiscard]] std::optional<std::string> text(const std::string& name) const {
    const auto found = values_.find(name);
    return found == values_.end() ? std::nullopt : std::optional(found->second);
  }

  // As the config file would read it.
  template <typename T>
  [[nodiscard]] std::optional<T> parsed(const std::string& name, T (*parse)(std::string_view)) const {
    const std::optional<std::string> written = text(name);
    try {
      return written ? std::optional(parse(*written)) : std::nullopt;
    } catch (const config::ConfigError& error) {
      throw bad_field(name, std::string("is invalid: ") + error.what());
    }
  }

 private:
  std::map<std::string, std::string> values_;
};

router::Selection selection_of(const Arguments& arguments) {
  router::Selection selection{arguments.text("tenant"), arguments.text("model")};
  if (const auto age = arguments.parsed("older_than", config::parse_duration))
    selection.used_before = unix_now() - *age;
  return selection;
}

std::string purge(const CacheRoutes& cache, Orders& orders, const Arguments& arguments) {
  const router::Selection selection = selection_of(arguments);
  const bool filtered = selection.tenant || selection.model || selection.used_before;
  if (filtered == arguments.parsed("all", config::parse_bool).value_or(false))
    throw Error(400, "invalid_request", "give either 'all', or some of 'tenant', 'model' and 'older_than'");
  std::string erased;
  const std::size_t others = orders.purge_everywhere(
      selection, [&] { erased = cache.purge(selection); }, [&] { return cache.pool.is_stopping(); });
  return json::Object(json::Outline(erased).root(), {}).number("other_replicas", others).str();
}

std::string recent_turns(RequestLog& requests, const Arguments& arguments) {
  json::Array list;
  const std::size_t limit = arguments.parsed("limit", config::parse_count).value_or(default_turns);
  for (const TurnReport& turn : requests.recent(limit)) list.raw(turn.json());
  return json::Object().raw("turns", list.str()).str();
}

std::string running_turns(const RunningTurns& running, const Arguments& arguments) {
  json::Array list;
  const std::size_t limit = arguments.parsed("limit", config::parse_count).value_or(default_turns);
  for (const TurnProgress& turn : running.list(steady_now(), limit)) list.raw(turn.json());
  return json::Object().raw("turns", list.str()).str();
}

std::string last_turn(RequestLog& requests) {
  if (const std::optional<TurnReport> turn = requests.last_turn()) return turn->json();
  throw Error(404, "turn_not_found", "no turn has ended yet");
}

std::string one_turn(RequestLog& requests, std::string_view id) {
  if (const std::optional<TurnReport> turn = requests.find(config::percent_decoded(id))) return turn->json();
  throw Error(404, "turn_not_found",
              fmt::format("'{}' is not among the recent requests that have ended; the request log has older ones",
                          id.substr(0, max_shown_name)));
}

std::string parse_known_engine(std::string_view text) { return config::parse_engine(text, workers::engine_names()); }

config::Duties duties_of(const Arguments& arguments) {
  const config::Duties usual;
  return {.weight = arguments.parsed("weight", config::parse_weight).value_or(usual.weight),
          .max_concurrent = arguments.parsed("max_concurrent", config::parse_count).value_or(usual.max_concurrent),
          .role = arguments.parsed("role", config::parse_role).value_or(usual.role),
          .kv_events = arguments.parsed("kv_events", config::parse_kv_events).value_or(usual.kv_events)};
}

SharedWorker add_worker(Fleet& fleet, const http::Head& head, std::string_view body) {
  const Arguments arguments(head, body,
                            {"url", "model", "engine", "api_key", "worker_model", "ca_file", "weight", "max_concurrent",
                             "role", "kv_events"});
  const std::optional<config::Url> url = arguments.parsed("url", config::parse_url);
  if (!url) throw bad_field("url", "is required");
  const config::WorkerConfig worker{
      .url = *url,
      .engine = arguments.parsed("engine", parse_known_engine).value_or(config::detect_engine),
      .api_key = arguments.text("api_key").value_or(""),
      .model = arguments.text("worker_model").value_or(""),
      .ca_file = arguments.text("ca_file").value_or(""),
      .duties = duties_of(arguments)};
  if (!std::ranges::all_of(worker.api_key, [](char c) { return c >= ' ' && c <= '~'; }))
    throw bad_field("api_key", "must be printable ASCII");
  const std::optional<std::string> name = arguments.text("model");
  if (!name && fleet.models().size() > 1) throw bad_field("model", "is required where there are several");
  // A sole model answers to any name, but a worker of another model would answer wrongly.
  const SharedModel model = name ? fleet.model_named(*name) : fleet.find_model("");
  if (!model) throw no_such_model(name.value_or(""));
  try {
    SharedWorker joined = model->attach(worker);
    log::info("worker {} has joined", joined->name());
    return joined;
  } catch (const Error&) {
    throw;
  } catch (const std::runtime_error& error) {  // its certificates could not be loaded
    throw bad_field("ca_file", std::string("is invalid: ") + error.what());
  }
}

// A server has a worker of this name for each of its models.
std::vector<SharedWorker> workers_named(const Fleet& fleet, std::string_view encoded, const Arguments& arguments) {
  const std::string name = config::percent_decoded(encoded);
  const std::optional<std::string> model = arguments.text("model");
  std::vector<SharedWorker> found = fleet.workers();
  std::erase_if(found, [&](const SharedWorker& worker) {
    return worker->name() != name || (model && !worker->endpoint->model->tuning->source.answers_to(*model));
  });
  if (!found.empty()) return found;
  throw Error(404, "worker_not_found", fmt::format("there is no worker '{}'", name.substr(0, max_shown_name)));
}

std::string reload_json(const std::function<config::Reload()>& reload) {
  try {
    const config::Reload done = reload();
    return json::Object()
        .raw("applied", json::array_of_texts(done.applied))
        .raw("need_restart", json::array_of_texts(done.need_restart))
        .str();
  } catch (const std::runtime_error& error) {
    throw Error(422, "reload_failed", std::string("the old config stays: ") + error.what());
  }
}

// Matches a request against routes, and remembers which methods its path would have taken.
class Match {
 public:
  explicit Match(const http::Head& head) : method_(head.method == "HEAD" ? "GET" : head.method), path_(head.path()) {}

  // A '*' in the pattern stands for one segment.
  bool operator()(std::string_view method, std::string_view pattern) {
    if (!fits(pattern)) return false;
    if (std::ranges::count(allowed_, method) == 0) allowed_.push_back(method);
    return method == method_;
  }

  [[nodiscard]] std::string_view segment() const { return segment_; }

  [[nodiscard]] Error refusal() const {
    if (allowed_.empty()) return {404, "no_such_route", "there is no such route"};
    return {405, "method_not_allowed", fmt::format("this route takes {}", fmt::join(allowed_, " or "))};
  }

 private:
  bool fits(std::string_view pattern) {
    const std::size_t star = pattern.find('*');
    if (star == std::string_view::npos) return path_ == pattern;
    if (!path_.starts_with(pattern.substr(0, star))) return false;
    segment_ = path_.substr(star, path_.find('/', star) - star);
    return path_.substr(star + segment_.size()) == pattern.substr(star + 1);
  }

  std::string method_;
  std::string_view path_;
  std::string_view segment_;
  std::vector<std::string_view> allowed_;
};

}  // namespace

http::Response AdminRoutes::answer(const http::Head& head, std::string_view body) const {
  requests.book();
  Match is(head);
  const auto named = [&] { return workers_named(fleet, is.segment(), {head, body, {"model"}}); };
  const auto change_worker = [&](void (ModelRuntime::*change)(const Worker&)) {
    const std::vector<SharedWorker> all = named();
    for (const SharedModel& model : fleet.all_models()) {
      for (const SharedWorker& worker : all) {
        if (worker->endpoint->scheduler == model->scheduler) std::invoke(change, model, *worker);
      }
    }
    // Each replica adds and removes its own workers.
    for (const SharedWorker& worker : change == &ModelRuntime::remove ? std::vector<SharedWorker>() : all)
      orders.tell_membership(*worker);
    return http::Response{.status = 202, .body = status.server_json(all)};
  };
  const auto change_model = [&](void (ModelRuntime::*change)()) {
    const Arguments none(head, body, {});
    const SharedModel model = models.named(is.segment());
    std::invoke(change, model);
    return http::Response{.status = 202, .body = model_json(*model, requests.savings)};
  };

  if (is("GET", "/metrics"))
    return {.body = scraper.exposition(), .content_type = "text/plain; version=0.0.4; charset=utf-8"};
  if (is("GET", "/api/status")) return {.body = status.json()};
  if (is("GET", "/api/doctor"))
    return {.body = doctor_json(*status.settings, status.json(), requests.recent(SIZE_MAX))};
  if (is("GET", "/api/turns")) return {.body = recent_turns(requests, {head, body, {"limit"}})};
  if (is("GET", "/api/turns/running")) return {.body = running_turns(requests.running, {head, body, {"limit"}})};
  if (is("GET", "/api/turns/last")) return {.body = last_turn(requests)};
  if (is("GET", "/api/turns/*")) return {.body = one_turn(requests, is.segment())};
  if (is("GET", "/api/workers")) return {.body = json::Object().raw("workers", status.workers_json()).str()};
  if (is("POST", "/api/workers")) return {.status = 202, .body = status.worker_json(*add_worker(fleet, head, body))};
  if (is("GET", "/api/workers/*")) return {.body = status.server_json(named())};
  if (is("DELETE", "/api/workers/*")) return change_worker(&ModelRuntime::remove);
  if (is("POST", "/api/workers/*/drain")) return change_worker(&ModelRuntime::drain);
  if (is("POST", "/api/workers/*/resume")) return change_worker(&ModelRuntime::resume);
  if (is("GET", "/api/models"))
    return {.body = json::Object().raw("models", models_json(fleet, requests.savings)).str()};
  if (is("GET", "/api/models/*")) return {.body = model_json(*models.named(is.segment()), requests.savings)};
  if (is("POST", "/api/models/*/load")) return change_model(&ModelRuntime::load);
  if (is("POST", "/api/models/*/unload")) return change_model(&ModelRuntime::unload);
  if (is("GET", "/api/models/*/logs")) {
    const Arguments arguments(head, body, {"lines", "after"});
    const std::size_t lines = arguments.parsed("lines", config::parse_count).value_or(default_log_lines);
    return {.body = models.logs(*models.named(is.segment()), lines, arguments.text("after"))};
  }
  if (is("POST", "/api/reload")) {
    const Arguments none(head, body, {});
    return {.body = reload_json(reload)};
  }
  if (is("GET", "/api/cache"))
    return {.body = cache.list(selection_of({head, body, {"tenant", "model", "older_than"}}))};
  if (is("POST", "/api/cache/purge"))
    return {.body = purge(cache, orders, {head, body, {"tenant", "model", "older_than", "all"}})};
  throw is.refusal();
}

}  // namespace warmline::proxy
