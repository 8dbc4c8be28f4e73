#include "tools/model_commands.hpp"

#include <cstdio>
#include <thread>

#include <fmt/format.h>

#include "config/percent.hpp"
#include "tools/format.hpp"
#include "transcript/json/document.hpp"

namespace warmline::cli {
namespace {

constexpr auto model_poll_interval = std::chrono::milliseconds(50);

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

// Orders a change, and follows the model for as long as `goes_on` says so of its state. Returns what it is then.
std::string change_model(const AdminOptions& options, const std::string& name, const char* verb,
                         bool (*goes_on)(std::string_view)) {
  const AdminClient client(options);
  std::string last_shown;
  for (std::string body = client.call("POST", model_path(name) + verb);; body = client.call("GET", model_path(name))) {
    const json::Document model(body);
    const bool is_over = !goes_on(model["state"].escaped());
    const std::string line = fmt::format("{} is {}.", shown(model["name"]), state_with_progress(model.root()));
    if (is_over) print_line(options.json ? body : line);
    if (is_over) return body;
    if (model["progress"] && std::exchange(last_shown, line) != line) std::fprintf(stderr, "%s\n", line.c_str());
    std::this_thread::sleep_for(model_poll_interval);
  }
}

}  // namespace

void print_models(json::Value answer) {
  std::vector<Row> rows{{"MODEL", "STATE", "KIND", "CONTEXT", "REQUESTS", "TIME SAVED", "ALIASES"}};
  for (const json::Value model : answer["models"]) {
    rows.push_back({shown(model["name"]), state_with_progress(model), shown(model["kind"]), grouped(model["context"]),
                    grouped(model["requests"]), in_seconds(model["saved_s"].number().value_or(0)),
                    joined(model["aliases"])});
  }
  print_table(rows);
  for (const json::Value model : answer["models"]) {
    if (model["cause"]) print_line(fmt::format("{} failed to load: {}", shown(model["name"]), shown(model["cause"])));
  }
}

void list_models(const AdminOptions& options) {
  const std::string body = AdminClient(options).call("GET", "/api/models");
  options.json ? print_line(body) : print_models(json::Outline(body).root());
}

void load_model(const AdminOptions& options, const std::string& name) {
  const json::Document model(change_model(options, name, "/load", [](std::string_view state) {
    return state == "loading" || state == "downloading" || state == "unloading";
  }));
  if (model["state"].escaped() != "loaded")
    throw std::runtime_error(model["cause"] ? shown(model["cause"]) : "it was unloaded again");
}

void unload_model(const AdminOptions& options, const std::string& name) {
  change_model(options, name, "/unload", [](std::string_view state) { return state == "unloading"; });
}

void show_logs(const AdminOptions& options, const std::string& name, std::size_t lines) {
  const std::string body = AdminClient(options).call("GET", fmt::format("{}/logs?lines={}", model_path(name), lines));
  if (options.json) return print_line(body);
  const json::Outline answer(body);
  for (const json::Value log : answer["logs"]) {
    if (answer["logs"].size() > 1) print_line(fmt::format("==> {} <==", shown(log["worker"])));
    for (const json::Value line : log["lines"]) print_line(printable(line.text()));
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
