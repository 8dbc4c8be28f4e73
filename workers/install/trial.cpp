#include "workers/install/trial.hpp"

#include <algorithm>
#include <stdexcept>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <re2/re2.h>

#include "base/files.hpp"
#include "base/private_dir.hpp"
#include "base/random_hex.hpp"
#include "base/scope_exit.hpp"
#include "transcript/json/document.hpp"
#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"
#include "workers/engine_probes.hpp"
#include "workers/install/trial_model.hpp"
#include "workers/launch/engine_command.hpp"
#include "workers/launch/engine_log.hpp"
#include "workers/launch/engine_rules.hpp"
#include "workers/launch/programs.hpp"
#include "workers/launch/reserved_port.hpp"

namespace warmline::workers::install {
namespace {

namespace fs = std::filesystem;

// A driver may first have to compile the kernels for its card.
constexpr std::chrono::minutes trial_timeout{10};
// For the driver's own context, which takes far more than the model.
constexpr std::uint64_t room_for_trial = std::uint64_t{1} << 30U;
constexpr std::size_t kept_log_bytes = std::size_t{1} << 20U;

std::vector<std::string> gpu_names(const std::vector<Gpu>& gpus) {
  std::vector<std::string> names;
  std::ranges::transform(gpus, std::back_inserter(names), &Gpu::name);
  return names;
}

std::string place_of_trial(const std::vector<Gpu>& gpus) {
  return gpus.empty() ? "the CPU" : fmt::to_string(fmt::join(gpu_names(gpus), ", "));
}

LaunchSpec trial_launch(const fs::path& engine, const fs::path& folder, const std::vector<Gpu>& gpus) {
  LaunchSpec spec;
  spec.binary = engine;
  spec.model = folder / "trial.gguf";
  spec.snapshot_dir = folder;
  spec.name = "trial";
  spec.slots = 2;
  spec.context = 1024;
  spec.args = {"--threads", "1", "--device", gpus.empty() ? "none" : fmt::to_string(fmt::join(gpu_names(gpus), ","))};
  // With a count of layers, the engine moves none to the CPU. Equal shares give each card some.
  if (!gpus.empty()) spec.args.insert(spec.args.end(), {"--n-gpu-layers", "999"});
  if (gpus.size() > 1) {
    const std::vector<int> shares(gpus.size(), 1);
    spec.args.insert(spec.args.end(), {"--tensor-split", fmt::to_string(fmt::join(shares, ","))});
  }
  return spec;
}

// One process of the engine, from its launch to the verdict.
class TrialRun {
 public:
  TrialRun(const LaunchSpec& spec, const std::vector<Gpu>& gpus)
      : spec_(spec),
        gpus_(gpus),
        process_(engine_command(spec, {.environment = current_environment()}, 0, port_.number(), key_)) {}

  Trial judge() {
    bool has_generated = false;
    try {
      await_health();
      if (generate() != trial_reply)
        return {Verdict::broken, fmt::format("it generates the wrong tokens on {}", place_of_trial(gpus_))};
      has_generated = true;
      const auto failed = failed_probes(http_, spec_.snapshot_dir, options_);
      if (!failed.empty()) return {Verdict::fails_probes, fmt::to_string(fmt::join(failed, ", and "))};
      return {Verdict::passed,
              fmt::format("it generated the right tokens on {}, and passed the probes", place_of_trial(gpus_))};
    } catch (const Error& error) {
      const std::string failure = fmt::format("failed ({})", error.what());
      if (error.fault() != Fault::declined)
        return judge_failure(is_overdue() ? "gave no answer in time" : await_ending().value_or(failure), log_, gpus_);
      if (has_generated) return {Verdict::fails_probes, "a probe " + failure};
      read_log(std::chrono::milliseconds(100));
      return judge_failure(failure, log_, gpus_);
    }
  }

 private:
  // Also keeps the engine from blocking on a full pipe. Returns whether the engine has ended.
  bool read_log(std::chrono::milliseconds wait = {}) {
    const bool has_ended = process_.ending().has_value();
    for (std::string more = process_.read(wait); !more.empty() && !is_overdue(); more = process_.read({})) {
      log_ += more;
      if (log_.size() > 2 * kept_log_bytes) log_.erase(0, kept_log_bytes);
    }
    return has_ended;
  }

  [[nodiscard]] bool is_overdue() const { return std::chrono::steady_clock::now() > deadline_; }

  // A process that dies closes its connections before its status can be had.
  std::optional<std::string> await_ending() {
    const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(10);
    while (!read_log(std::chrono::milliseconds(5)) && std::chrono::steady_clock::now() < end) continue;
    return process_.ending();
  }

  void await_health() {
    while (true) {
      try {
        if (http_.get("/health", options_).status == 200) return;
      } catch (const Error& error) {
        if (error.fault() != Fault::unreachable) throw;
      }
      read_log(std::chrono::milliseconds(20));
    }
  }

  std::string generate() const {
    json::Object body;
    body.text("prompt", trial_prompt).number("n_predict", trial_reply.size()).number("temperature", 0);
    return json::Document(body_of(http_.post("/completion", body.str(), options_), "/completion"))["content"].text();
  }

  const LaunchSpec& spec_;
  const std::vector<Gpu>& gpus_;
  const ReservedPort port_;
  const std::string key_ = random_hex(16);
  const HttpClient http_{Peer({.address = {"127.0.0.1", port_.number()}}, key_), std::chrono::seconds(10)};
  const std::chrono::steady_clock::time_point deadline_ = std::chrono::steady_clock::now() + trial_timeout;
  const CallOptions options_{trial_timeout, [this] { return read_log() || is_overdue(); }};
  ChildProcess process_;
  std::string log_;
};

// The first line of the log that holds these words, without the time and the level that it may begin with.
std::optional<std::string> line_with(std::string_view log, const char* words) {
  const RE2 pattern(fmt::format(R"((?m)^(?:[\d.]+ [A-Z] )?(.{{0,200}}?(?:{}).{{0,200}}))", words), RE2::Latin1);
  std::string line;
  if (!RE2::PartialMatch(std::string(log), pattern, &line)) return std::nullopt;
  return line;
}

}  // namespace

std::optional<Traits> start_once(const fs::path& engine, bool may_lack_driver) {
  // The user's settings could make this start fetch a model, or open a tunnel.
  const RunOptions options{without_engine_settings(current_environment()), engine_start_timeout};
  const auto refusal = [](const Finished& finished) {
    return std::runtime_error("it does not start: llama-server " + finished.complaint());
  };
  const Finished version = run_program({engine.string(), "--version"}, options);
  if (version.status != 0) {
    if (may_lack_driver && version.output.find("libcuda.so.1: cannot open") != std::string::npos) return std::nullopt;
    throw refusal(version);
  }
  // The engine loads its back ends and names their features, and then exits, since this is no model.
  const Finished start = run_program(
      {engine.string(), "--model", "/dev/null", "--host", "127.0.0.1", "--port", "0", "--verbose"}, options);
  if (!start.status && start.output.find("system_info: ") == std::string::npos) throw refusal(start);
  return parse_traits(version.output, start.output);
}

std::vector<Gpu> gpus_for_trial(std::vector<Gpu> gpus) {
  if (gpus.empty()) return gpus;
  const Gpu roomiest = std::ranges::max(gpus, {}, &Gpu::free_bytes);
  std::erase_if(gpus, [&](const Gpu& gpu) { return gpu.free_bytes < room_for_trial && gpu.name != roomiest.name; });
  return gpus;
}

// The words are those of CUDA's, ROCm's, Vulkan's and Metal's own errors.
Trial judge_failure(const std::string& ending, std::string_view log, const std::vector<Gpu>& gpus) {
  const std::string place = place_of_trial(gpus);
  const auto unfit = line_with(log,
                               "unsupported toolchain|no kernel image|kernel image is invalid|invalid device function|"
                               "no device code compatible|PTX JIT comp|driver version is insufficient");
  if (unfit && !gpus.empty())
    return {Verdict::unfit_toolkit, fmt::format("the driver cannot run its code on {}: {}", place, *unfit)};
  const auto full = line_with(log, "out of memory|OutOfDeviceMemory|Insufficient Memory|busy or unavailable");
  LogTail tail(4);
  tail.append(log);
  const std::string cause = full.value_or(tail.complaint());
  const std::string account = fmt::format("llama-server {}{}{}", ending, cause.empty() ? "" : ": ", cause);
  if (full || std::ranges::any_of(gpus, [](const Gpu& gpu) { return gpu.free_bytes < room_for_trial; }))
    return {Verdict::undecided, fmt::format("{} has no room for a trial, so stop what uses it ({})", place, account)};
  return {Verdict::broken, fmt::format("it does not generate on {}: {}", place, account)};
}

Trial try_engine(const fs::path& engine, const std::vector<Gpu>& gpus) {
  const std::vector<Gpu> used = gpus_for_trial(gpus);
  fs::path folder;
  const ScopeExit clean_up([&folder] {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  });
  LaunchSpec spec;
  try {
    check_engine_config(read_file(spec.system_config), spec.system_config.string());
    folder = fs::absolute(fs::temp_directory_path()) / ("warmline-trial-" + random_hex(8));
    create_private_dir(folder);
    spec = trial_launch(engine, folder, used);
    replace_file(spec.model, trial_model(2 * std::max<std::size_t>(used.size(), 1)));
  } catch (const std::runtime_error& error) {
    return {Verdict::undecided, fmt::format("no trial can be set up: {}", error.what())};
  }
  try {
    return TrialRun(spec, used).judge();
  } catch (const std::system_error& error) {
    return {Verdict::broken, fmt::format("it does not start: {}", error.what())};
  }
}

}  // namespace warmline::workers::install
