#include <algorithm>
#include <cstdio>
#include <memory>

#include <CLI/CLI.hpp>

#include "config/load.hpp"
#include "proxy/certificates.hpp"
#include "telemetry/log.hpp"
#include "tools/admin_commands.hpp"
#include "tools/bench/bench.hpp"
#include "tools/doctor/doctor.hpp"
#include "tools/engine_command.hpp"
#include "tools/explain/compare.hpp"
#include "tools/model_commands.hpp"
#include "tools/serve_command.hpp"
#include "tools/simulate/simulate.hpp"

namespace warmline::cli {
namespace {

constexpr int failed = 1;
constexpr int bad_usage = 2;

// A command that talks to a running warmline.
CLI::App& add_admin_command(CLI::App& parent, const char* name, const char* purpose, AdminOptions& options) {
  CLI::App& command = *parent.add_subcommand(name, purpose);
  command.add_option("--admin", options.address, "The admin address [$WARMLINE_ADMIN, or 127.0.0.1:9464]")
      ->type_name("ADDRESS");
  command.add_option("--config", options.config, "Take the admin address and token from this file")->type_name("FILE");
  command.add_flag("--json", options.json, "Print JSON");
  command.footer("The admin token, if one is needed, comes from --config or $WARMLINE_ADMIN_TOKEN.");
  return command;
}

void add_status_command(CLI::App& app) {
  const auto admin = std::make_shared<AdminOptions>();
  add_admin_command(app, "status", "Show the hit rate, the workers and why turns missed", *admin).callback([admin] {
    show_status(*admin);
  });
}

void add_doctor_command(CLI::App& app) {
  const auto admin = std::make_shared<AdminOptions>();
  add_admin_command(app, "doctor", "Rank the causes of recent misses, and name the cure for each", *admin)
      .callback([admin] { run_doctor(*admin); });
}

void add_explain_command(CLI::App& app) {
  const auto admin = std::make_shared<AdminOptions>();
  const auto files = std::make_shared<CompareOptions>();
  CLI::App& explain =
      add_admin_command(app, "explain", "Explain a recent request, or compare two request bodies", *admin);
  explain.add_option("FIRST", files->earlier, "An X-Request-Id, or a file with a request's body")
      ->type_name("")
      ->required();
  CLI::Option* later = explain.add_option("SECOND", files->later, "A file with a later request's body")->type_name("");
  explain.add_option("--dialect", files->dialect, "The API of both files [told from their members]")
      ->type_name("NAME")
      ->check(CLI::IsMember({"chat", "messages", "responses"}))
      ->needs(later);
  explain.footer(
      "  warmline explain REQUEST_ID       where a turn went, why, and where it left the cache\n"
      "  warmline explain A.json B.json    whether B continues A; offline, with the drift rules of --config");
  explain.callback([admin, files] {
    files->config = admin->config;
    files->json = admin->json;
    files->later.empty() ? explain_turn(*admin, files->earlier) : compare_requests(*files);
  });
}

void add_cache_commands(CLI::App& app) {
  const auto admin = std::make_shared<AdminOptions>();
  const auto filter = std::make_shared<CacheFilter>();
  CLI::App& cache = *app.add_subcommand("cache", "List or erase stored conversations")->require_subcommand(1);
  CLI::App& list = add_admin_command(cache, "ls", "List what is stored, by tenant and model", *admin);
  CLI::App& purge = add_admin_command(cache, "purge", "Erase what matches every filter, on disk and in slots", *admin);
  for (CLI::App* command : {&list, &purge}) {
    command->add_option("--tenant", filter->tenant, "Only this tenant's")->type_name("NAME");
    command->add_option("--model", filter->model, "Only this model's")->type_name("NAME");
    command->add_option("--older-than", filter->older_than, "Only what was last used longer ago, as in 24h")
        ->type_name("DURATION");
  }
  purge.add_flag("--all", filter->all, "Everything")->excludes("--tenant", "--model", "--older-than");
  list.callback([admin, filter] { list_cache(*admin, *filter); });
  purge.callback([admin, filter] { purge_cache(*admin, *filter); });
}

void add_workers_commands(CLI::App& app) {
  const auto admin = std::make_shared<AdminOptions>();
  const auto worker = std::make_shared<NewWorker>();
  CLI::App& workers = *app.add_subcommand("workers", "List, add, drain or remove workers")->require_subcommand(1);
  add_admin_command(workers, "ls", "List the workers", *admin).callback([admin] { list_workers(*admin); });

  CLI::App& add = add_admin_command(workers, "add", "Attach a running engine until warmline restarts", *admin);
  add.add_option("URL", worker->url, "Its address; its API key comes from $WARMLINE_WORKER_KEY")
      ->type_name("")
      ->required();
  add.add_option("--model", worker->model, "The model that it serves [the only one]")->type_name("NAME");
  add.add_option("--engine", worker->engine, "Its kind, as in the config file [detect]")->type_name("KIND");
  add.add_option("--worker-model", worker->worker_model, "Its own name for the model [found from its list]")
      ->type_name("NAME");
  add.add_option("--ca-file", worker->ca_file, "For HTTPS: roots to trust, as a path on the server")->type_name("FILE");
  add.add_option("--weight", worker->weight, "Its share of new conversations [1]")->type_name("NUMBER");
  add.add_option("--max-concurrent", worker->max_concurrent, "The most requests that it gets at once [any number]")
      ->type_name("N");
  add.add_option("--role", worker->role, "prefill or decode [decode]")->type_name("ROLE");
  add.add_option("--kv-events", worker->kv_events, "auto, off, or its publisher's address [off]")->type_name("SOURCE");
  add.callback([admin, worker] { add_worker(*admin, *worker); });

  const auto add_change = [&](const char* verb, const char* purpose, auto* change) {
    const auto name = std::make_shared<std::string>();
    CLI::App& command = add_admin_command(workers, verb, purpose, *admin);
    command.add_option("WORKER", *name, "Its name or its URL")->type_name("")->required();
    command.callback([admin, name, change] { change(*admin, *name); });
  };
  add_change("drain", "Send a worker no new turns, and wait until its conversations are saved", drain_worker);
  add_change("resume", "Let a drained worker take turns again", resume_worker);
  add_change("remove", "Drain a worker, and then forget it", remove_worker);
}

void add_model_commands(CLI::App& app) {
  const auto admin = std::make_shared<AdminOptions>();
  const auto name = std::make_shared<std::string>();
  const auto lines = std::make_shared<std::size_t>(100);
  CLI::App& models = *app.add_subcommand("models", "List, load or unload models")->require_subcommand(1);
  add_admin_command(models, "ls", "List the models", *admin).callback([admin] { list_models(*admin); });
  CLI::App& load = add_admin_command(models, "load", "Load a model, and wait until it is up", *admin);
  CLI::App& unload = add_admin_command(models, "unload", "Save a model's conversations, and stop its engines", *admin);
  CLI::App& logs = add_admin_command(app, "logs", "Show the end of a launched model's engine log", *admin);
  for (CLI::App* command : {&load, &unload, &logs})
    command->add_option("MODEL", *name, "Its name or an alias")->type_name("")->required();
  logs.add_option("-n,--lines", *lines, "Lines for each replica [100]")->type_name("N");
  load.callback([admin, name] { load_model(*admin, *name); });
  unload.callback([admin, name] { unload_model(*admin, *name); });
  logs.callback([admin, name, lines] { show_logs(*admin, *name, *lines); });
  add_admin_command(app, "reload", "Have the server read its config again", *admin).callback([admin] {
    reload_config(*admin);
  });
}

int run(int argc, char** argv) {
  CLI::App app("A cache-aware reverse proxy and prompt router for LLM inference workers", "warmline");
  app.set_version_flag("--version", "warmline " WARMLINE_VERSION);
  app.require_subcommand(1);
  add_serve_commands(app);
  add_status_command(app);
  add_explain_command(app);
  add_doctor_command(app);
  add_cache_commands(app);
  add_workers_commands(app);
  add_model_commands(app);
  add_engine_commands(app);
  add_simulate_command(app);
  add_bench_command(app);
  try {
    app.parse(argc, argv);
    return 0;
  } catch (const CLI::ParseError& error) {
    if (argc == 1) std::fputs(app.help().c_str(), stderr);
    return app.exit(error) == 0 ? 0 : bad_usage;
  }
}

}  // namespace
}  // namespace warmline::cli

int main(int argc, char** argv) {
  try {
    warmline::log::start();
    warmline::proxy::find_trusted_roots();
    return warmline::cli::run(argc, argv);
  } catch (const warmline::config::ConfigError& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return warmline::cli::bad_usage;
  } catch (const std::exception& error) {
    std::fflush(stdout);
    std::fprintf(stderr, "warmline: %s\n", error.what());
    return warmline::cli::failed;
  }
}
