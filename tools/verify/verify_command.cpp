#include "tools/verify/verify_command.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>

#include <CLI/CLI.hpp>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/files.hpp"
#include "base/private_dir.hpp"
#include "base/random_hex.hpp"
#include "base/scope_exit.hpp"
#include "config/secrets.hpp"
#include "config/units.hpp"
#include "proxy/serve.hpp"
#include "proxy/signals.hpp"
#include "tools/format.hpp"
#include "tools/launch/server_start.hpp"
#include "tools/serve_options.hpp"
#include "tools/verify/attached.hpp"
#include "tools/verify/examination.hpp"
#include "tools/verify/setup.hpp"
#include "workers/install/trial_model.hpp"
#include "workers/launch/launcher.hpp"

namespace warmline::verify {
namespace {

namespace fs = std::filesystem;

// With this flag the command is the private server, and not the examiner.
constexpr const char* server_flag = "--private-server";

struct Options {
  cli::ServeOptions serve;
  std::vector<std::string> command_line;
  std::string only;
  std::string made_up;
  std::string tokens;
  bool may_evict = false;
  bool json = false;
  std::string server_folder;
};

// The examiner and its server each work this out from the same command line and the same temporary folder.
struct Deployment {
  config::Config users;
  config::Model model;  // as the user has it
  Privacy privacy;
  config::Config config;
};

fs::path made_up_file(const fs::path& folder) { return folder / "made-up.gguf"; }

template <typename Parse>
auto parsed(const char* flag, const std::string& text, Parse parse) {
  try {
    return parse(text);
  } catch (const std::exception& error) {
    throw config::ConfigError(fmt::format("{}: {}", flag, error.what()));
  }
}

const config::Model& chosen_model(const config::Config& users, const std::string& only) {
  const std::string& name = only.empty() ? users.default_model : only;
  const auto found = std::ranges::find_if(users.models, [&](const config::Model& model) {
    if (!name.empty()) return model.answers_to(name);
    const std::string kind = model.launch ? workers::facts_of(users, model.name, *model.launch).kind : "";
    return kind != "embedding" && kind != "reranking";
  });
  if (found != users.models.end()) return *found;
  if (name.empty()) throw config::ConfigError("there is no chat model to verify");
  std::vector<std::string> names;
  for (const config::Model& model : users.models) names.push_back(printable(model.name));
  throw config::ConfigError(fmt::format("--only: the models are {}", fmt::join(names, ", ")));
}

// Only a folder that has nothing of the user's. That is noted, since it has verify's own files at a later start.
bool may_use(const fs::path& snapshot_dir, const fs::path& folder) {
  const fs::path note = folder / "snapshot-dir-was-empty";
  std::error_code missing;
  if (fs::is_directory(snapshot_dir, missing) && fs::is_empty(snapshot_dir, missing)) replace_file(note, "");
  return fs::exists(note);
}

Deployment deployment_of(const Options& options, const fs::path& folder) {
  cli::ServeOptions serve = options.serve;
  serve.listen = serve.admin_listen = "0";
  if (!options.made_up.empty()) serve.model = made_up_file(folder);
  if (!serve.launches() && serve.config.empty() && serve.workers.empty())
    throw config::ConfigError(
        "nothing to verify: give the arguments of serve, such as --model FILE, or --made-up 128KiB");
  std::error_code missing;
  if (fs::is_other(serve.config, missing))
    throw config::ConfigError("--config must be a file, since verify reads it twice");
  cli::WorkerModels listed(serve.worker_urls());
  if (serve.follows_workers()) listed.refresh();
  Deployment out{.users = serve.to_config(listed)};
  out.model = chosen_model(out.users, options.only);
  out.privacy = {.data_dir = folder / "data",
                 .api_key = read_file_or_throw(folder / "api-key"),
                 .admin_token = read_file_or_throw(folder / "admin-token"),
                 .uses_snapshot_dir = may_use(out.users.snapshots.dir, folder)};
  out.config = private_config(out.users, out.model, out.privacy);
  return out;
}

void serve_privately(const Options& options) {
  const Deployment deployment = deployment_of(options, options.server_folder);
  workers::withhold_secrets(config::secrets_of(deployment.users));
  proxy::serve({.read = [&] { return deployment.config; }});
}

workers::Command server_command(const Options& options, const fs::path& folder) {
  workers::Command command = cli::own_command(options.command_line.front());
  command.argv.insert(command.argv.end(), {"verify", server_flag, folder});
  command.argv.insert(command.argv.end(), options.command_line.begin() + 2, options.command_line.end());
  return command;
}

const char* why_no_snapshots(const Deployment& deployment) {
  if (!deployment.users.snapshots.enabled) return "snapshots are turned off";
  if (deployment.config.snapshots.enabled) return "this engine gets no snapshots: see the server's warning";
  return "an attached engine needs an empty snapshots.dir as its --slot-save-path";
}

void fill_folder(const Options& options, const fs::path& folder) {
  create_private_dir(folder);
  for (const char* name : {"api-key", "admin-token"}) replace_file(folder / name, random_hex(16));
  if (options.made_up.empty()) return;
  replace_file(made_up_file(folder), parsed("--made-up", options.made_up, [](const std::string& size) {
                 return workers::install::made_up_model(config::parse_size(size));
               }));
}

Report verify(const Options& options) {
  Plan plan;
  if (!options.tokens.empty()) plan.tokens = parsed("--tokens", options.tokens, config::parse_tokens);
  const fs::path folder = fs::absolute(fs::temp_directory_path()) / ("warmline-verify-" + random_hex(8));
  const ScopeExit clean_up([&] {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  });
  fill_folder(options, folder);
  const Deployment deployment = deployment_of(options, folder);
  const config::Config& config = deployment.config;
  // Before any secret is withheld from children, since the server's config may name it.
  const workers::Command command = server_command(options, folder);
  workers::withhold_secrets(config::secrets_of(deployment.users));
  if (options.serve.config.empty() && deployment.model.launch) options.serve.install_missing_engine(config);
  std::string version;
  for (const config::WorkerConfig& worker : config.models.front().workers)
    version = inspect_attached(worker, options.may_evict);
  plan.model = deployment.model.name;
  plan.template_options = template_options(deployment.model);
  plan.why_no_snapshots = why_no_snapshots(deployment);
  if (deployment.users.models.size() > 1)
    fmt::print(stderr, "Verifying {}. Choose another model with --only.\n", printable(plan.model));

  proxy::catch_signals();
  fmt::print(stderr, "... starting a private server\n");
  PrivateServer server(command, deployment.privacy);
  const ScopeExit tell([&] { std::fputs(server.complaints().c_str(), stderr); });
  const std::vector<Worker> workers = server.start();
  Setup setup = describe_setup(server, config, workers, version);
  if (!options.made_up.empty())
    setup.emplace_back("made up", config::format_size(config::parse_size(options.made_up)) + " of 16-bit KV a token");
  Report report = examine(server, workers, plan);
  report.setup = std::move(setup);
  return report;
}

}  // namespace

void add_verify_command(CLI::App& app, std::vector<std::string> command_line, std::vector<std::string> engine_flags,
                        int& status) {
  const auto options =
      std::make_shared<Options>(Options{{.engine_flags = std::move(engine_flags)}, std::move(command_line)});
  CLI::App& command =
      *app.add_subcommand("verify", "Show on your own engine that cached turns are right, and what they cost");
  options->serve.add_flags(command);
  for (const char* unused : {"--listen", "--admin-listen", "--drift"}) command.get_option(unused)->group("");
  command.get_option("--data-dir")->description("Only for attached engines that save into an empty DIR/kv");
  command.add_option("--made-up", options->made_up, "Launch the engine on a made-up model with so much KV a token")
      ->type_name("SIZE")
      ->excludes("--config", "--model", "--models-dir", "--worker");
  command.add_option("--only", options->only, "The model to verify [the default one, or the first]")->type_name("NAME");
  command.add_option("--tokens", options->tokens, "The conversation's length [512 to 8k, by the engine's speed]")
      ->type_name("N");
  command.add_flag("--evict", options->may_evict, "Overwrite the slots of an attached llama-server that has been used");
  command.add_flag("--json", options->json, "Print JSON");
  command.add_option(server_flag, options->server_folder)->group("");
  command.footer(
      "It takes the arguments of serve, but uses its own ports and a temporary folder.\n"
      "The exit status is 0 if it passed, 1 if it failed, and 3 if every check of the cache was skipped.");
  command.callback([options, &status] {
    if (!options->server_folder.empty()) return serve_privately(*options);
    const Report report = verify(*options);
    options->json ? cli::print_line(as_json(report)) : print_report(report);
    status = std::array{0, 1, 3}.at(static_cast<std::size_t>(overall(report.checks)));
  });
}

}  // namespace warmline::verify
