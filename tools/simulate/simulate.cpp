#include "tools/simulate/simulate.hpp"

#include <cstdio>
#include <memory>
#include <stdexcept>

#include <CLI/CLI.hpp>

#include "config/units.hpp"
#include "tools/simulate/comparison.hpp"

namespace warmline::cli {
namespace {

namespace sim = router::sim;

struct Options {
  std::string trace;
  std::string model;
  bool json = false;
  sim::Setup setup{.speed = 0};
  double load = 0.7;
  std::string kv_size = "32KB";
  std::string ssd_size = "2TB";
  std::vector<std::string> ssd_speed{"3GB"};
  std::vector<std::string> context{"0"};
  std::string half_speed_at = "0";
  std::string kv_tokens = "1024k";
  std::string hold = "2m";
  std::vector<std::string> policies;
  std::vector<std::string> without;
};

void require(bool holds, const std::string& message) {
  if (!holds) throw std::runtime_error(message);
}

template <typename Parse>
auto parse_flag(const std::string& flag, const std::string& text, Parse parse) {
  try {
    return parse(text);
  } catch (const std::exception& error) {
    throw std::runtime_error(flag + ": " + error.what());
  }
}

// Each test is written so that NaN fails it.
sim::Setup checked_setup(const Options& options) {
  sim::Setup setup = options.setup;
  sim::FleetSpec& fleet = setup.fleet;
  const auto is_rate = [](double rate) { return rate >= 0.1 && rate <= 1e9; };
  require(fleet.workers >= 1 && fleet.workers <= 4096, "--workers must be from 1 to 4096");
  require(fleet.slots >= 1 && fleet.slots <= 1024, "--slots must be from 1 to 1024");
  require(std::ranges::all_of(fleet.prefill, is_rate), "--prefill must be from 0.1 to 1e9 tokens per second");
  require(is_rate(fleet.decode), "--decode must be from 0.1 to 1e9 tokens per second");
  require(options.load > 0 && options.load < 1, "--load must lie between 0 and 1, such as 0.7");
  require(setup.speed == 0 || (setup.speed >= 1e-4 && setup.speed <= 1e6), "--speed must be from 0.0001 to 1e6");

  fleet.kv_bytes = parse_flag("--kv-size", options.kv_size, config::parse_size);
  require(fleet.kv_bytes > 0 && fleet.kv_bytes <= (1U << 30U), "--kv-size must be from one byte to 1GiB");
  fleet.ssd_bytes = parse_flag("--ssd-size", options.ssd_size, config::parse_size);
  fleet.half_speed_at = parse_flag("--half-speed-at", options.half_speed_at, config::parse_tokens);
  fleet.kv_tokens = parse_flag("--kv-tokens", options.kv_tokens, config::parse_tokens);
  require(fleet.kv_tokens > 0, "--kv-tokens must be more than zero");
  require(fleet.step_tokens > 0, "--step-tokens must be more than zero");
  require(fleet.batch_slowdown >= 0 && fleet.batch_slowdown <= 1, "--batch-slowdown must be from 0 to 1");
  setup.max_hold = parse_flag("--hold", options.hold, config::parse_duration);
  fleet.ssd_speed.clear();
  for (const std::string& speed : options.ssd_speed) {
    fleet.ssd_speed.push_back(static_cast<double>(parse_flag("--ssd-speed", speed, config::parse_size)));
    require(fleet.ssd_speed.back() >= 1e6, "--ssd-speed must be at least 1MB per second");
  }
  fleet.context.clear();
  for (const std::string& size : options.context)
    fleet.context.push_back(parse_flag("--context", size, config::parse_tokens));
  for (const std::string& term : options.without) sim::remove_term(setup.terms, term);
  return setup;
}

void simulate(const Options& options, bool has_load) {
  sim::Setup setup = checked_setup(options);
  const sim::Trace trace = sim::read_trace(options.trace, options.model);
  if (setup.speed == 0 && trace.is_request_log() && !has_load) setup.speed = 1;
  if (setup.speed == 0) setup.speed = sim::find_speed(trace, setup, options.load);
  const sim::Comparison comparison = sim::compare(trace, setup, options.policies);
  std::fputs((options.json ? sim::to_json(comparison) : sim::to_text(comparison)).c_str(), stdout);
}

void add_fleet_flags(CLI::App& command, Options& options) {
  sim::FleetSpec& fleet = options.setup.fleet;
  const auto add = [&](const char* name, auto& value, const char* help) {
    return command.add_option(name, value, help)->capture_default_str()->group("Fleet (a list is dealt out in turn)");
  };
  add("--workers", fleet.workers, "Number of workers");
  add("--slots", fleet.slots, "Slots per worker");
  add("--prefill", fleet.prefill, "Tokens per second")->delimiter(',');
  add("--half-speed-at", options.half_speed_at, "Context length at which prefill is half as fast; 0: none");
  add("--decode", fleet.decode, "Tokens per second, for each request");
  add("--context", options.context, "Tokens per slot; 0: unlimited")->delimiter(',');
  add("--kv-size", options.kv_size, "Size of one token's KV");
  add("--ssd-size", options.ssd_size, "Snapshot space per worker; 0: no snapshots");
  const std::string group =
      add("--ssd-speed", options.ssd_speed, "Size read or written per second")->delimiter(',')->get_group();
  command.add_flag("--shared-ssd", fleet.shared_ssd, "Pool that space in one folder that every worker sees")
      ->group(group);
  command.add_flag("--self-managed", fleet.self_managed, "Workers manage those slots and snapshots themselves")
      ->group(group);
  CLI::Option* batching = command.add_flag("--batching", fleet.batching,
                                           "Workers batch their requests, with 32 --slots unless that is given");
  batching->group(group)->excludes("--self-managed")->excludes("--shared-ssd");
  add("--kv-tokens", options.kv_tokens, "Size of a batching worker's cache")->needs(batching);
  add("--step-tokens", fleet.step_tokens, "The most that it prefills between two tokens")->needs(batching);
  add("--batch-slowdown", fleet.batch_slowdown, "Share by which each further reply slows all")->needs(batching);
}

}  // namespace

void add_simulate_command(CLI::App& app) {
  const auto options = std::make_shared<Options>();
  CLI::App& command =
      *app.add_subcommand("simulate", "Replay a request trace on a simulated fleet, and compare policies");
  command.add_option("--trace", options->trace, "warmline's request log, or a trace in Mooncake's format or WEKA's")
      ->required();
  command.add_option("--model", options->model, "Of a request log, the model whose turns are replayed");
  command.add_flag("--json", options->json, "Print JSON");
  CLI::Option* load =
      command.add_option("--load", options->load, "Share of slots to keep busy under conversation hashing");
  command.add_option("--speed", options->setup.speed, "Play the trace this many times as fast [1 for a request log]")
      ->excludes(load->capture_default_str());
  command.add_option("--seed", options->setup.seed, "Varies the hashing, and the order in which conversations start");
  command.add_option("--policy", options->policies, "Run only these policies")->delimiter(',');
  command.add_option("--without", options->without, "Leave these terms out of warmline's cost")->delimiter(',');
  command.add_option("--hold", options->hold, "As timeouts.hold")->capture_default_str();
  command.add_flag("--by-throughput", options->setup.by_throughput, "Tune other policies for turns a minute");
  add_fleet_flags(command, *options);
  command.callback([options, &command] {
    constexpr std::size_t usual_seats = 32;
    if (options->setup.fleet.batching && command.count("--slots") == 0) options->setup.fleet.slots = usual_seats;
    simulate(*options, command.count("--load") > 0);
  });
}

}  // namespace warmline::cli
