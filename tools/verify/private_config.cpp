#include "tools/verify/private_config.hpp"

#include "config/load.hpp"
#include "transcript/json/writer.hpp"

namespace warmline::verify {
namespace {

constexpr std::size_t most_workers = 2;
constexpr std::size_t shortest_snapshot = 128;

config::Model private_model(const config::Model& users) {
  config::Model model{
      .name = users.name, .continuation = users.continuation, .resume = users.resume, .launch = users.launch};
  if (model.launch) {
    model.launch->replicas = std::min(model.launch->replicas, most_workers);
    model.launch->stay = {};
    return model;
  }
  for (config::WorkerConfig worker : users.workers) {
    if (worker.duties.role == config::Role::prefill || model.workers.size() == most_workers) continue;
    worker.duties = {.model_file = worker.duties.model_file};
    model.workers.push_back(std::move(worker));
  }
  if (model.workers.empty())
    throw config::ConfigError("verify does not discover workers: list one or two that decode under `workers`");
  return model;
}

}  // namespace

config::Config private_config(const config::Config& users, const config::Model& model, const Privacy& privacy) {
  config::Config out{.listen = {"127.0.0.1", 0},
                     .admin_listen = {"127.0.0.1", 0},
                     .admin_token = privacy.admin_token,
                     .data_dir = privacy.data_dir,
                     .engine = users.engine,
                     .timeouts = users.timeouts,
                     .models = {private_model(model)}};
  // Tenants change how an engine's slots and cache are used.
  if (!users.tenants.empty()) out.tenants = {{.name = "verify", .api_key = privacy.api_key}};
  out.timeouts.drain = std::chrono::seconds(1);
  out.snapshots.enabled = users.snapshots.enabled && (model.launch || privacy.uses_snapshot_dir);
  if (!model.launch && privacy.uses_snapshot_dir) out.snapshots.dir = users.snapshots.dir;
  out.snapshots.memory = users.snapshots.memory;
  out.snapshots.min_tokens = shortest_snapshot;
  // A save is to happen only where it is timed.
  out.snapshots.save_growth = config::gib;
  out.snapshots.save_idle = std::chrono::hours(24);
  config::finish(out);
  return out;
}

std::string template_options(const config::Model& model) {
  const json::Outline set = json::Outline::lenient(model.fields.set);
  const json::Outline defaults = json::Outline::lenient(model.fields.defaults);
  constexpr std::string_view name = "chat_template_kwargs";
  return json::Object().copy(name, set[name] ? set[name] : defaults[name]).str();
}

}  // namespace warmline::verify
