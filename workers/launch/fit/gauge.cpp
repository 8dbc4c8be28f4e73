#include "workers/launch/fit/gauge.hpp"

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include <fmt/format.h>

#include "base/files.hpp"
#include "base/private_dir.hpp"
#include "base/random_hex.hpp"
#include "telemetry/log.hpp"
#include "workers/launch/devices.hpp"
#include "workers/launch/engine_command.hpp"
#include "workers/launch/engine_health.hpp"
#include "workers/launch/engine_log.hpp"
#include "workers/launch/engine_rules.hpp"
#include "workers/launch/fit/memory_report.hpp"
#include "workers/launch/reserved_port.hpp"

namespace warmline::workers {
namespace {

// An engine that says nothing of its memory goes on to load the model, and then answers.
MemoryReport report_of(const LaunchSpec& spec, const std::function<bool()>& cancelled) {
  constexpr std::size_t secret_bytes = 24;
  constexpr std::chrono::milliseconds pause{20};
  const ReservedPort port;
  const std::string key = random_hex(secret_bytes);
  const HttpClient client(Peer({{"127.0.0.1", port.number()}}, key), pause);
  ChildProcess child(engine_command(spec, {.environment = current_environment()}, 0, port.number(), key));
  const auto deadline = std::chrono::steady_clock::now() + engine_start_timeout;
  MemoryReport report(spec.args);
  while (!report.projected && !report.has_given_up && !cancelled() && std::chrono::steady_clock::now() < deadline) {
    const bool has_ended = child.ending().has_value();
    const std::string output = child.read(pause);
    if (output.empty() && (has_ended || is_healthy(client))) break;
    report.read(output);
  }
  return report;
}

std::uint64_t less(std::uint64_t a, std::uint64_t b) { return a - std::min(a, b); }

std::filesystem::path measured_file(const std::filesystem::path& folder, const LaunchSpec& spec) {
  return log_file(folder, spec.name).replace_extension(".txt");
}

std::string measured_key(LaunchSpec spec) {
  spec.slots = spec.context = 0;
  return launch_identity(spec);
}

}  // namespace

std::optional<MemoryUse> measure_memory(LaunchSpec spec, const Accessories& accessories,
                                        const std::function<bool()>& cancelled) {
  constexpr std::size_t padding = 256;  // the engine rounds a context up to a multiple of this
  // Working buffers grow with the context only up to one batch, which is all of an embedder's context.
  const std::size_t batch = std::strtoul(flag_value(spec.args, "-ub --ubatch-size").value_or("").c_str(), nullptr, 10);
  const std::size_t least = std::max({spec.context / 4, std::min(batch, spec.context), padding});
  const std::size_t shorter = (least + padding - 1) / padding * padding;
  const std::size_t longer = std::max(spec.context, 2 * shorter);
  spec.snapshot_dir.clear();
  // The user's flags must not keep the engine from telling.
  std::erase(spec.args, "--log-disable");
  if (find_flag(spec.args, "-lv --verbosity --log-verbosity")) spec.args.insert(spec.args.end(), {"-lv", "4"});
  spec.args.insert(spec.args.end(), {"--fit", "on"});
  MemoryReport report;
  const auto projected = [&](std::size_t slots, std::size_t context) {
    std::tie(spec.slots, spec.context) = std::pair(slots, context);
    report = report_of(spec, cancelled);
    return report.projected;
  };
  const std::optional<std::uint64_t> base = projected(1, shorter);
  const std::optional<std::uint64_t> with_more_context = base ? projected(1, longer) : std::nullopt;
  const std::optional<std::uint64_t> with_two_slots = with_more_context ? projected(2, shorter) : std::nullopt;
  if (!base || !with_more_context || !with_two_slots) return std::nullopt;

  MemoryUse use{.per_token = (less(*with_more_context, *base) + longer - shorter - 1) / (longer - shorter)};
  use.per_slot = less(*with_two_slots, *base + (use.per_token * shorter));
  use.fixed = less(*base, use.per_slot + (use.per_token * shorter));
  use += report.projector ? MemoryUse{*report.projector} : accessories.projector;
  if (!report.counts_draft) use += accessories.draft;
  return use;
}

std::optional<Measured> recall_measured(const std::filesystem::path& folder, const LaunchSpec& spec) {
  std::istringstream text(read_file(measured_file(folder, spec)));
  std::string key;
  Measured found;
  text >> key >> found.use.fixed >> found.use.per_slot >> found.use.per_token >> found.context;
  return text && key == measured_key(spec) ? std::optional(found) : std::nullopt;
}

void remember_measured(const std::filesystem::path& folder, const LaunchSpec& spec, const Measured& measured) {
  const MemoryUse& use = measured.use;
  try {
    create_private_dir(folder);
    replace_file(measured_file(folder, spec), fmt::format("{} {} {} {} {}\n", measured_key(spec), use.fixed,
                                                          use.per_slot, use.per_token, measured.context));
  } catch (const std::runtime_error& error) {
    log::warn("the memory of model {} will be measured again at its next load: {}", spec.name, error.what());
  }
}

}  // namespace warmline::workers
