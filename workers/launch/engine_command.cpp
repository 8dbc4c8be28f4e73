#include "workers/launch/engine_command.hpp"

#include <algorithm>
#include <charconv>
#include <string_view>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "config/config.hpp"
#include "workers/launch/engine_rules.hpp"

namespace warmline::workers {
namespace {

// Current builds write a slot's checkpoints into its file, each a whole recurrent or sliding state. A turn makes two
// or three.
constexpr std::size_t checkpoints_with_snapshots = 8;
constexpr std::string_view checkpoint_flags = "--ctx-checkpoints -ctxcp --swa-checkpoints";

bool has_flag(const std::vector<std::string>& args, std::string_view flags) {
  return find_flag(args, flags).has_value();
}

std::size_t thread_share(std::size_t cores, std::size_t replicas, std::size_t replica) {
  return std::max<std::size_t>(cores / replicas + (replica < cores % replicas ? 1 : 0), 1);
}

std::vector<std::string> engine_environment(const LaunchSpec& spec, const Host& host, const std::string& api_key) {
  std::vector<std::string> entries = without_engine_settings(with_variables(host.environment, spec.env));
  entries.push_back("LLAMA_API_KEY=" + api_key);
  entries.emplace_back("LLAMA_SERVER_SLOTS_DEBUG=1");  // makes /slots give each slot's text
  // A full list loses the checkpoints that lie within this many tokens of an earlier one. At the default of 8,192, a
  // short list would keep none for a retry. It is a variable because build 9222 refuses the flag.
  if (kept_checkpoints(spec) < default_checkpoints) entries.emplace_back("LLAMA_ARG_CHECKPOINT_MIN_SPACING_NT=512");
  // Current builds tell of their memory only at this level. Older ones, for which it may mean logging prompts, read
  // another variable.
  if (!spec.gpus.empty()) entries.emplace_back("LLAMA_ARG_LOG_VERBOSITY=4");
  return entries;
}

Command own_command(const LaunchSpec& spec, const Host& host, std::uint16_t port) {
  constexpr std::string_view placeholder = config::port_placeholder;
  std::vector<std::string> argv = spec.command;
  argv.front() = spec.binary;
  for (std::string& word : argv) {
    for (auto at = word.find(placeholder); at != std::string::npos; at = word.find(placeholder, at))
      word.replace(at, placeholder.size(), std::to_string(port));
  }
  return {std::move(argv), with_variables(host.environment, spec.env)};
}

}  // namespace

std::size_t kept_checkpoints(const LaunchSpec& spec) {
  std::size_t count = spec.snapshot_dir.empty() ? default_checkpoints : checkpoints_with_snapshots;
  if (const auto value = flag_value(spec.args, checkpoint_flags))
    std::from_chars(value->data(), value->data() + value->size(), count);
  return count;
}

bool chooses_devices(const std::vector<std::string>& args) {
  return has_flag(args, "-dev --device -sm --split-mode -ts --tensor-split -mg --main-gpu");
}

std::vector<std::string> gpus_of(const LaunchSpec& spec, std::size_t replica) {
  std::vector<std::string> names;
  for (std::size_t card = 0; card < std::min(spec.cards, spec.gpus.size()); ++card)
    names.push_back(spec.gpus[((replica * spec.cards) + card) % spec.gpus.size()]);
  return names;
}

std::vector<std::string> gpus_in_use(const LaunchSpec& spec) {
  std::vector<std::string> names = spec.gpus;
  const bool chooses = !spec.command.empty() || chooses_devices(spec.args);
  names.resize(chooses ? 0 : std::min(names.size(), spec.replicas * spec.cards));
  return names;
}

Command engine_command(const LaunchSpec& spec, const Host& host, std::size_t replica, std::uint16_t port,
                       const std::string& api_key) {
  if (!spec.command.empty()) return own_command(spec, host, port);
  std::vector<std::string> argv{spec.binary.string(), "--no-kv-unified", "--no-webui",
                                "--offline",          "--metrics",       "--slots"};
  const auto add = [&](const char* flag, const std::string& value) { argv.insert(argv.end(), {flag, value}); };
  const auto add_default = [&](const char* flag, std::string_view other_names, const std::string& value) {
    if (!has_flag(spec.args, fmt::format("{} {}", flag, other_names))) add(flag, value);
  };

  add("-m", spec.model.string());
  add("--host", "127.0.0.1");
  add("--port", std::to_string(port));
  add("-np", std::to_string(spec.slots));
  add("-c", std::to_string(spec.slots * spec.context));
  add_default("--alias", "-a", spec.name);
  if (spec.replicas > 1 || !host.has_all_cores)
    add_default("-t", "--threads", std::to_string(thread_share(host.cores, spec.replicas, replica)));
  if (!spec.snapshot_dir.empty()) {
    add("--slot-save-path", spec.snapshot_dir.string());
    add_default("--ctx-checkpoints", checkpoint_flags, std::to_string(checkpoints_with_snapshots));
  }
  // Snapshots do the RAM cache's job, and it cannot be used for tenants.
  if (!spec.snapshot_dir.empty() || spec.has_tenants) add_default("--cache-ram", "-cram", "0");
  // With no count of layers, the engine fits them to the device's free memory.
  if (!spec.gpus.empty() && !chooses_devices(spec.args))
    add("--device", fmt::to_string(fmt::join(gpus_of(spec, replica), ",")));
  argv.insert(argv.end(), spec.args.begin(), spec.args.end());
  return {std::move(argv), engine_environment(spec, host, api_key)};
}

}  // namespace warmline::workers
