#include "tools/model_commands.hpp"

#include <algorithm>
#include <cstdio>
#include <thread>

#include <fmt/format.h>

#include "base/descriptor.hpp"
#include "config/percent.hpp"
#include "tools/format.hpp"
#include "transcript/json/document.hpp"
#include "transcript/json/writer.hpp"

namespace warmline::cli {
namespace {

constexpr auto model_poll_interval = std::chrono::milliseconds(50);
constexpr auto log_poll_interval = std::chrono::milliseconds(250);

std::string model_path(const std::string& name) { return "/api/models/" + config::percent_encoded(name); }

std::string joined(json::Value texts) {
  std::string all;
  for (const json::Value text : texts) all.append(all.empty() ? "" : ", ").append(shown(text));
  return all;
}

std::string state_with_progress(json::Value model) {
  const std::optional<double> share = model["progress"].number();
  return shown(model["state"]) + (share ? fmt::format(" {:.0f}%", 100 * *share) : "");
}

std::string describe_state(json::Value model) {
  return fmt::format("{} is {}.", shown(model["name"]), state_with_progress(model));
}

// Orders a change, and follows the model for as long as `goes_on` says so of its state. Returns what it is then.
std::string change_model(const AdminClient& client, const std::string& name, const char* verb,
                         bool (*goes_on)(std::string_view)) {
  std::string last_shown;
  for (std::string body = client.call("POST", model_path(name) + verb);; body = client.call("GET", model_path(name))) {
    const json::Document model(body);
    if (!goes_on(model["state"].escaped())) return body;
    const std::string line = describe_state(model.root());
    if (model["progress"] && std::exchange(last_shown, line) != line) std::fprintf(stderr, "%s\n", line.c_str());
    std::this_thread::sleep_for(model_poll_interval);
  }
}

bool is_on_its_way(std::string_view state) {
  return state == "loading" || state == "downloading" || state == "unloading";
}
bool is_unloading(std::string_view state) { return state == "unloading"; }

void require_loaded(const std::string& body) {
  const json::Document model(body);
  if (model["state"].escaped() != "loaded")
    throw std::runtime_error(model["cause"] ? shown(model["cause"]) : "it was unloaded again");
}

void print_state(const AdminOptions& options, const std::string& body) {
  print_line(options.json ? body : describe_state(json::Outline(body).root()));
}

std::vector<std::string> launched_models(const AdminClient& client, bool with_unloaded) {
  const json::Document answer(client.call("GET", "/api/models"));
  std::vector<std::string> names;
  for (const json::Value model : answer["models"]) {
    if (model["launched"].is_true() && (with_unloaded || model["state"].escaped() != "unloaded"))
      names.push_back(model["name"].text());
  }
  return names;
}

// Leaves out the columns that no model has a value for.
void drop_empty_columns(std::vector<Row>& rows, std::initializer_list<std::string_view> optional) {
  for (const std::string_view title : optional) {
    const auto column = std::ranges::find(rows.front(), title) - rows.front().begin();
    const auto has_value = [&](const Row& row) { return *(row.begin() + column) != "-"; };
    if (std::any_of(rows.begin() + 1, rows.end(), has_value)) continue;
    for (Row& row : rows) row.erase(row.begin() + column);
  }
}

// Prints the logs of several engines as `tail` does, with a heading wherever the engine changes.
class LogPrinter {
 public:
  LogPrinter(bool as_json, bool has_several) : as_json_(as_json), has_several_(has_several) {}

  void print(const json::Document& answer) {
    has_several_ = has_several_ || answer["logs"].size() > 1;
    for (const json::Value log : answer["logs"]) {
      if (as_json_) logs_.raw(log.raw());
      if (log["lines"].empty()) continue;
      has_news_ = true;
      if (as_json_) continue;
      const std::string worker = shown(log["worker"]);
      if (std::exchange(worker_, worker) != worker && has_several_) print_line(fmt::format("==> {} <==", worker));
      for (const json::Value line : log["lines"]) print_line(printable(line.text()));
    }
  }

  // Ends one look at every log.
  void flush() {
    if (as_json_ && has_news_) print_line(json::Object().raw("logs", logs_.str()).str());
    logs_ = {};
    has_news_ = false;
    if (std::fflush(stdout) != 0) throw_errno("cannot write the log");
  }

 private:
  bool as_json_;
  bool has_several_;
  bool has_news_ = true;  // the first look is printed even if it finds nothing
  std::string worker_;
  json::Array logs_;
};

}  // namespace

void print_models(json::Value answer) {
  std::vector<Row> rows{{"MODEL", "STATE", "KIND", "GROUP", "CONTEXT", "SLOTS", "DEVICES", "ON CPU", "REQUESTS",
                         "TIME SAVED", "ALIASES"}};
  for (const json::Value model : answer["models"]) {
    rows.push_back(
        {shown(model["name"]), state_with_progress(model), shown(model["kind"]), shown(model["group"]),
         grouped(model["context"]), grouped(model["slots"]), model["devices"].empty() ? "-" : joined(model["devices"]),
         model["spilled_bytes"].count() > 0U ? in_bytes(model["spilled_bytes"]) : "-", grouped(model["requests"]),
         in_seconds(model["saved_s"].number().value_or(0)), joined(model["aliases"])});
  }
  drop_empty_columns(rows, {"GROUP", "SLOTS", "DEVICES", "ON CPU"});
  print_table(rows);
  for (const json::Value model : answer["models"]) {
    if (model["cause"]) print_line(fmt::format("{} failed to load: {}", shown(model["name"]), shown(model["cause"])));
  }
}

void list_models(const AdminOptions& options) {
  const std::string body = AdminClient(options).call("GET", "/api/models");
  options.json ? print_line(body) : print_models(json::Outline(body).root());
}

std::string await_load(const AdminClient& client, const std::string& name) {
  std::string body = change_model(client, name, "/load", is_on_its_way);
  require_loaded(body);
  return body;
}

void load_model(const AdminOptions& options, const std::string& name) {
  const std::string body = change_model(AdminClient(options), name, "/load", is_on_its_way);
  print_state(options, body);
  require_loaded(body);
}

void unload_model(const AdminOptions& options, const std::string& name) {
  print_state(options, change_model(AdminClient(options), name, "/unload", is_unloading));
}

void unload_all_models(const AdminOptions& options) {
  const AdminClient client(options);
  const std::vector<std::string> names = launched_models(client, false);
  // All get the order before any is waited for, so that none takes new turns while another finishes its own.
  for (const std::string& name : names) std::ignore = client.call("POST", model_path(name) + "/unload");
  json::Array models;
  for (const std::string& name : names) {
    const std::string body = change_model(client, name, "/unload", is_unloading);
    if (!options.json) print_state(options, body);
    models.raw(body);
  }
  if (options.json) print_line(json::Object().raw("models", models.str()).str());
  if (!options.json && names.empty()) print_line("No model is loaded.");
}

void show_logs(const AdminOptions& options, const LogOptions& log) {
  const AdminClient client(options);
  const std::vector<std::string> names = log.model.empty() ? launched_models(client, true) : std::vector{log.model};
  if (names.empty()) throw std::runtime_error("warmline launches no model, so it has no engine's log");
  std::vector<std::string> queries(names.size(), fmt::format("lines={}", log.lines));
  for (LogPrinter printer(options.json, names.size() > 1);; std::this_thread::sleep_for(log_poll_interval)) {
    for (std::size_t i = 0; i < names.size(); ++i) {
      const json::Document answer(client.call("GET", fmt::format("{}/logs?{}", model_path(names[i]), queries[i])));
      printer.print(answer);
      queries[i] = "after=" + config::percent_encoded(answer["cursor"].text());
    }
    printer.flush();
    if (!log.follows) return;
  }
}

void reload_config(const AdminOptions& options) {
  const std::string body = AdminClient(options).call("POST", "/api/reload");
  const json::Outline done(body);
  const std::string applied = done["applied"].empty() ? "Nothing to apply." : "Applied: " + joined(done["applied"]);
  print_line(options.json ? body : applied);
  if (!done["need_restart"].empty())
    throw std::runtime_error("these changes need a restart: " + joined(done["need_restart"]));
}

}  // namespace warmline::cli
