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
#include "tools/format.hpp"
#include "tools/import/llama_swap.hpp"
#include "tools/launch/agents.hpp"
#include "tools/launch/launch.hpp"
#include "tools/launch/server_lease.hpp"
#include "tools/model_commands.hpp"
#include "tools/serve_command.hpp"
#include "tools/simulate/simulate.hpp"
#include "tools/suggestion.hpp"
#include "tools/verify/verify_command.hpp"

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
  const auto files = std::make_shared<CompareOptions>(CompareOptions{.earlier = "last"});
  CLI::App& explain =
      add_admin_command(app, "explain", "Explain a recent request, or compare two request bodies", *admin);
  explain.add_option("FIRST", files->earlier, "An X-Request-Id, or a file with a request's body [the last turn]")
      ->type_name("");
  CLI::Option* later = explain.add_option("SECOND", files->later, "A file with a later request's body")->type_name("");
  explain.add_option("--dialect", files->dialect, "The API of both files [told from their members]")
      ->type_name("NAME")
      ->check(CLI::IsMember({"chat", "messages", "responses"}))
      ->needs(later);
  explain.footer(
      "  warmline explain                  where the last turn went, why, and where it left the cache\n"
      "  warmline explain REQUEST_ID       the same for another recent turn\n"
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
  CLI::App& models = *app.add_subcommand("models", "List, load or unload models")->require_subcommand(1);
  add_admin_command(models, "ls", "List the models", *admin).callback([admin] { list_models(*admin); });
  CLI::App& load = add_admin_command(models, "load", "Load a model, and wait until it is up", *admin);
  load.add_option("MODEL", *name, "Its name or an alias")->type_name("")->required();
  load.callback([admin, name] { load_model(*admin, *name); });

  CLI::App& unload = add_admin_command(models, "unload", "Save a model's conversations, and stop its engines", *admin);
  CLI::Option* one = unload.add_option("MODEL", *name, "Its name or an alias")->type_name("");
  const CLI::Option* all = unload.add_flag("--all")->description("Every launched model")->excludes(one);
  unload.callback([admin, name, all] {
    if (name->empty() && all->empty()) throw config::ConfigError("say what to unload: a model's name, or --all");
    name->empty() ? unload_all_models(*admin) : unload_model(*admin, *name);
  });

  const auto log = std::make_shared<LogOptions>();
  CLI::App& logs = add_admin_command(app, "logs", "Show or follow the logs of launched engines", *admin);
  logs.add_option("MODEL", log->model, "Its name or an alias [every launched model]")->type_name("");
  logs.add_option("-n,--lines", log->lines, "Lines for each replica [100]")->type_name("N");
  logs.add_flag("-f,--follow", log->follows, "Go on printing new lines, until Ctrl-C");
  logs.callback([admin, log] { show_logs(*admin, *log); });
  add_admin_command(app, "reload", "Have the server read its config again", *admin).callback([admin] {
    reload_config(*admin);
  });
}

void add_import_command(CLI::App& app) {
  const auto file = std::make_shared<std::string>();
  CLI::App& command = *app.add_subcommand("import", "Turn a llama-swap config into warmline's");
  command.add_option("FILE", *file, "llama-swap's YAML file")->type_name("")->required();
  command.footer(
      "  warmline import config.yaml > warmline.yaml\nWhat could not be carried over is named on standard error.");
  command.callback([file] { run_import(*file); });
}

// `status` gets the agent's exit status.
void add_launch_command(CLI::App& app, LaunchOptions& options, int& status) {
  CLI::App& launch = *app.add_subcommand("launch", "Run a coding agent on a model, and start the server if need be");
  launch.add_option("AGENT", options.agent, "The agent")
      ->type_name("")
      ->required()
      ->check(CLI::IsMember(agent_names()));
  launch
      .add_option("--model", options.model,
                  "A served name, a GGUF file or hf:OWNER/REPO:QUANT [the loaded one, or the first]")
      ->type_name("MODEL");
  CLI::Option* file =
      launch.add_option("--config", options.admin.config, "The server's config file")->type_name("FILE");
  launch.add_option("--admin", options.admin.address, "The admin address [$WARMLINE_ADMIN, or 127.0.0.1:9464]")
      ->type_name("ADDRESS");
  launch.add_option("--url", options.url, "The API's address, for the agent [the server is asked]")->type_name("URL");
  launch.add_option("--context", options.context, "For a new server: tokens per slot")->type_name("N")->excludes(file);
  launch.add_option("--listen", options.listen, "For a new server: the address of its API")->type_name("ADDRESS");
  launch.footer(
      "The agent's own arguments follow --, as in: warmline launch claude --model coder -- --continue\n"
      "With tenants, the key comes from $WARMLINE_API_KEY, or from the only tenant in --config.");
  launch.callback([&options, &status] { status = launch_agent(options); });
  app.add_option_function<std::string>(until_unused_flag, stop_when_unused)->group("");
}

CommandNames names_of(const CLI::App& command) {
  CommandNames names{.name = command.get_name()};
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& flag : option->get_lnames()) names.flags.push_back("--" + flag);
  }
  for (const CLI::App* inner : command.get_subcommands({})) names.commands.push_back(names_of(*inner));
  return names;
}

// Those after "--", if this is the command. They are another program's, and the parser would read "[a,b]" as a list.
std::vector<std::string> take_foreign_arguments(std::vector<std::string>& words, std::string_view command) {
  const auto dashes = std::ranges::find(words, "--");
  if (dashes == words.end() || words.front() != command) return {};
  std::vector<std::string> taken(dashes + 1, words.end());
  words.erase(dashes, words.end());
  return taken;
}

int run(int argc, char** argv) {
  std::vector<std::string> words(argv + std::min(argc, 1), argv + argc);
  LaunchOptions launch{.program = argc > 0 ? argv[0] : ""};
  launch.agent_arguments = take_foreign_arguments(words, "launch");
  int status = 0;
  CLI::App app("A cache-aware reverse proxy and prompt router for LLM inference workers", "warmline");
  app.set_version_flag("--version", "warmline " WARMLINE_VERSION);
  app.require_subcommand(1);
  add_serve_commands(app, take_foreign_arguments(words, "serve"));
  verify::add_verify_command(app, {argv, argv + argc}, take_foreign_arguments(words, "verify"), status);
  add_launch_command(app, launch, status);
  add_import_command(app);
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
    app.parse(std::vector(words.rbegin(), words.rend()));
    return status;
  } catch (const CLI::ParseError& error) {
    if (words.empty()) std::fputs(app.help().c_str(), stderr);
    const std::string hint = error.get_exit_code() == 0 ? "" : find_mistyped(names_of(app), words);
    if (hint.empty()) return app.exit(error) == 0 ? 0 : bad_usage;
    std::fprintf(stderr, "%s\n", printable(hint).c_str());
    return bad_usage;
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
