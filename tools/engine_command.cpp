#include "tools/engine_command.hpp"

#include <cstdio>
#include <memory>

#include <CLI/CLI.hpp>

#include "workers/install/github.hpp"
#include "workers/install/install.hpp"
#include "workers/launch/launch_spec.hpp"

namespace warmline::cli {
namespace {

namespace install = workers::install;

struct InstallOptions {
  std::optional<std::string> backend;
  std::optional<std::string> version;
  std::optional<std::string> source;
  bool upgrade = false;
  bool retry = false;
};

std::optional<install::Backend> chosen_backend(const std::optional<std::string>& flag) {
  const std::string name = flag.value_or(workers::variable("WARMLINE_BACKEND"));
  if (name == "auto" || (name.empty() && !flag)) return std::nullopt;
  if (const auto backend = install::backend_named(name)) return backend;
  throw CLI::ValidationError(flag ? "--backend" : "WARMLINE_BACKEND",
                             "unknown backend '" + name + "': use auto, cuda, metal, hip, vulkan or cpu");
}

install::InstallRequest install_request(const InstallOptions& options) {
  install::InstallRequest request{.backend = chosen_backend(options.backend),
                                  .source = options.source.value_or(""),
                                  .upgrade = options.upgrade,
                                  .retry = options.retry};
  if (options.source && request.source.empty()) throw CLI::ValidationError("--source", "give a folder or a tag");
  if (options.version) {
    const auto tag = install::parse_tag(*options.version);
    if (!tag) throw CLI::ValidationError("--version", "'" + *options.version + "' is no tag such as v1.0.0 or b12767");
    request.version = *tag;
  }
  return request;
}

void add_engine_check(CLI::App& engine) {
  const auto file = std::make_shared<std::string>();
  CLI::App& command = *engine.add_subcommand("check", "Run an engine on a tiny made-up model, and probe it");
  command.add_option("FILE", *file, "A llama-server [the one that serve would use]")->type_name("");
  command.callback([file] { std::puts(install::check_engine(workers::find_engine(*file)).c_str()); });
}

}  // namespace

std::optional<install::Backend> backend_from_environment() { return chosen_backend(std::nullopt); }

void add_engine_commands(CLI::App& app) {
  const auto options = std::make_shared<InstallOptions>();
  CLI::App& engine = *app.add_subcommand("engine", "Install the bundled engine, or check one")->require_subcommand(1);
  CLI::App& command = *engine.add_subcommand("install", "Install the bundled engine, and print its path");
  const auto add_text = [&](const char* name, const char* type, std::optional<std::string>& text, const char* purpose) {
    const auto store = [&text](const std::string& given) { text = given; };
    return command.add_option_function<std::string>(name, store, purpose)->type_name(type);
  };
  add_text("--backend", "NAME", options->backend,
           "cuda, metal, hip, vulkan or cpu, even with no such GPU present [$WARMLINE_BACKEND, or auto]");
  CLI::Option* version =
      add_text("--version", "TAG", options->version, "Pin this release or build, as in v1.0.0 or b12767 [the newest]");
  add_text("--source", "DIR|TAG", options->source, "Compile it for this machine, from a folder, a tag or `latest`")
      ->excludes(version);
  command.add_flag("--upgrade", options->upgrade, "Replace the installed engine with the newest release");
  command.add_flag("--retry", options->retry, "Try the GPU builds again, if the installed engine runs on the CPU");
  command.footer(
      "A build is accepted once it has passed the trial of `warmline engine check`. An installed engine is replaced\n"
      "only if it cannot run or a flag asks for another, since its snapshots work only with it.\n"
      "It goes into $WARMLINE_CACHE, or warmline in the user's cache folder.");
  command.callback(
      [options] { std::puts(install::install_engine(install_request(*options), workers::cache_dir()).c_str()); });

  add_engine_check(engine);

  // For the scripts, which take other programs from conda-forge too. The empty group keeps it out of the help.
  engine.add_subcommand("conda-tool", "Print the path of a conda tool, and fetch one if need be")
      ->group("")
      ->callback([] { std::puts(install::install_conda_tool(workers::cache_dir()).c_str()); });
}

}  // namespace warmline::cli
