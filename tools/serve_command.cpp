#include "tools/serve_command.hpp"

#include <algorithm>
#include <cstdio>
#include <memory>

#include <CLI/CLI.hpp>

#include "config/load.hpp"
#include "config/secrets.hpp"
#include "proxy/certificates.hpp"
#include "proxy/serve.hpp"
#include "tools/serve_options.hpp"
#include "workers/launch/child_process.hpp"
#include "workers/launch/launcher.hpp"
#include "workers/launch/model_folder.hpp"

namespace warmline::cli {
namespace {

void add_serve_command(CLI::App& app, std::vector<std::string> engine_flags) {
  const auto options = std::make_shared<ServeOptions>(ServeOptions{.engine_flags = std::move(engine_flags)});
  CLI::App& serve = *app.add_subcommand("serve", "Serve the inference API");
  options->add_flags(serve);
  serve.footer("The engine's own flags follow --, as in: warmline serve --model m.gguf -- -c 65536 --temp 0.7");
  serve.callback([options] {
    WorkerModels listed(options->worker_urls());
    proxy::ConfigSource source{.read = [&] {
      config::Config settings = options->to_config(listed);
      workers::withhold_secrets(config::secrets_of(settings));
      return settings;
    }};
    source.is_file = !options->config.empty();
    if (options->follows_workers()) {
      listed.refresh();
      source.has_changed = [&] { return listed.refresh(); };
    }
    if (options->launches()) options->install_missing_engine(source.read());
    proxy::serve(source);
  });
}

void add_check_command(CLI::App& app) {
  const auto file = std::make_shared<std::string>();
  CLI::App& check = *app.add_subcommand("check", "Find what serve would refuse in a config file");
  check.add_option("FILE,--config", *file, "A YAML config file")->type_name("FILE")->required();
  check.callback([file] {
    config::Config loaded = load_config(*file, [](const config::Config& settings) {
      std::vector<config::Finding> findings = workers::inspect_launches(settings);
      std::ranges::move(proxy::inspect_certificates(settings), std::back_inserter(findings));
      return findings;
    });
    const config::Config unlisted = loaded;
    workers::list_folders(loaded);
    config::finish(loaded);
    if (const auto findings = workers::inspect_launches(loaded, unlisted); !findings.empty())
      throw config::ConfigError(config::describe(findings));
    std::printf("%s is valid\n", file->c_str());
  });
}

}  // namespace

void add_serve_commands(CLI::App& app, std::vector<std::string> engine_flags) {
  add_serve_command(app, std::move(engine_flags));
  add_check_command(app);
}

}  // namespace warmline::cli
