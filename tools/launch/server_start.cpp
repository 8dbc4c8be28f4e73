#include "tools/launch/server_start.hpp"

#include <cstdio>
#include <fstream>
#include <thread>

#include <fmt/format.h>
#include <sys/wait.h>

#include "base/private_dir.hpp"
#include "config/hub_model.hpp"
#include "config/load.hpp"
#include "tools/format.hpp"
#include "tools/launch/processes.hpp"
#include "tools/serve_options.hpp"
#include "transcript/json/document.hpp"
#include "workers/launch/launch_spec.hpp"

namespace warmline::cli {
namespace {

constexpr auto start_poll_interval = std::chrono::milliseconds(50);

// Nothing if no server answers.
std::optional<std::string> api_url_of(const AdminClient& admin) {
  try {
    const json::Document status(admin.call("GET", "/api/status"));
    if (status["state"].escaped() == "draining")
      throw std::runtime_error("warmline is stopping; try again once it has");
    return status["api_url"].text();
  } catch (const NoAnswer&) {
    return std::nullopt;
  }
}

std::filesystem::path own_program(const std::string& called_as) {
  std::error_code error;
  std::filesystem::path exact = std::filesystem::read_symlink("/proc/self/exe", error);
  return error ? workers::find_program(called_as).value_or(called_as) : exact;
}

workers::Command serve_command(const LaunchOptions& options, const AdminClient& admin, const ServerLease& lease) {
  workers::Command command = own_command(options.program);
  command.argv.insert(command.argv.end(), {until_unused_flag, lease.file(), "serve"});
  const auto add = [&](const char* flag, const std::string& value) {
    if (!value.empty()) command.argv.insert(command.argv.end(), {flag, value});
  };
  add("--config", options.admin.config);
  if (options.admin.config.empty()) add("--model", options.model);
  if (options.admin.config.empty()) add("--data-dir", default_data_dir());
  if (options.admin.config.empty() || !options.admin.address.empty()) add("--admin-listen", admin.url().authority());
  add("--context", options.context);
  add("--listen", options.listen);
  return command;
}

void require_startable(const LaunchOptions& options, const config::Url& admin) {
  if (!admin.address.is_loopback())
    throw std::runtime_error(
        fmt::format("no answer from {}, and only a server on this machine can be started", admin.text()));
  if (admin.address.port == 0) throw config::ConfigError("the admin address needs a port other than 0");
  if (!options.admin.config.empty() || names_model_file(options.model)) return;
  throw config::ConfigError(fmt::format(
      "no warmline answers at {}{}. To start one, give --config FILE, --model FILE.gguf or --model hf:OWNER/REPO:QUANT",
      admin.text(), options.model.empty() ? "" : fmt::format(", and there is no file {}", printable(options.model))));
}

// Shows a starting server's output, since it may be fetching an engine, or say why it cannot start.
class LogEcho {
 public:
  explicit LogEcho(const std::filesystem::path& log) : log_(log) {}

  void show_new_lines() {
    log_.clear();
    for (char c = 0; log_.get(c);) {
      if (c != '\n' && c != '\r') {
        line_ += c;
      } else if (!line_.empty()) {
        fmt::print(stderr, "  {}\n", printable(std::exchange(line_, {})));
      }
    }
  }

 private:
  std::ifstream log_;
  std::string line_;
};

FoundServer start_server(const LaunchOptions& options, const AdminClient& admin, const ServerLease& lease) {
  require_startable(options, admin.url());
  const std::filesystem::path data_dir =
      options.admin.config.empty() ? default_data_dir() : config::load(options.admin.config).data_dir;
  const std::filesystem::path log = data_dir / "launch.log";
  create_private_dir(data_dir);
  std::error_code none_yet;
  std::filesystem::rename(log, data_dir / "launch.log.1", none_yet);
  const pid_t server = start_in_background(serve_command(options, admin, lease), log);
  fmt::print(stderr, "Starting warmline, with its log in {}\n", printable(log.string()));
  for (LogEcho echo(log);; std::this_thread::sleep_for(start_poll_interval)) {
    if (const std::optional<std::string> url = api_url_of(admin)) return {*url, log};
    const bool has_ended = ::waitpid(server, nullptr, WNOHANG) != 0;
    echo.show_new_lines();
    if (has_ended) throw std::runtime_error("the server could not start");
  }
}

}  // namespace

workers::Command own_command(const std::string& called_as) {
  workers::Command command{{own_program(called_as)}, workers::current_environment()};
  // No other child is given these, but the server's config may name them.
  for (const std::string name : {"WARMLINE_ADMIN_TOKEN", "WARMLINE_API_KEY", "WARMLINE_WORKER_KEY"}) {
    if (const auto value = config::process_env(name)) command.environment.push_back(name + "=" + *value);
  }
  return command;
}

bool names_model_file(const std::string& model) {
  std::error_code ignored;
  return config::names_hub_model(model) || std::filesystem::is_regular_file(model, ignored);
}

FoundServer find_or_start_server(const LaunchOptions& options, const AdminClient& admin, const ServerLease& lease) {
  // The launch that started a server may have ended before the server answered.
  for (;; std::this_thread::sleep_for(start_poll_interval)) {
    if (const std::optional<std::string> url = api_url_of(admin)) return {*url};
    if (!lease.has_server()) return start_server(options, admin, lease);
  }
}

}  // namespace warmline::cli
