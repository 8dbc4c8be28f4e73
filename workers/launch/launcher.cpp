#include "workers/launch/launcher.hpp"

#include <algorithm>

#include "base/files.hpp"
#include "telemetry/log.hpp"
#include "workers/install/machine.hpp"
#include "workers/launch/engine_command.hpp"
#include "workers/launch/engine_rules.hpp"
#include "workers/launch/fit/pinning.hpp"
#include "workers/launch/model_file.hpp"

namespace warmline::workers {
namespace {

constexpr std::size_t longest_measured = 131072;

std::filesystem::path program_of(const config::Config& config, const config::Launch& launch) {
  if (launch.command.empty()) return find_engine(launch.binary.empty() ? config.engine.binary : launch.binary);
  if (auto found = find_program(launch.command.front())) return *found;
  throw std::runtime_error(fmt::format("{} is neither an executable file nor on PATH", launch.command.front()));
}

// Under CUDA_VISIBLE_DEVICES and its like, one name can stand for different cards.
std::string card_of(const Gpu& gpu, const std::vector<std::string>& env) {
  std::string card = gpu.name;
  for (const std::string& entry : env) {
    if (entry.find("_VISIBLE_DEVICES=") != std::string::npos) card += " " + entry;
  }
  return card;
}

std::filesystem::path measured_dir(const config::Config& config) { return config.data_dir / "memory"; }

// Whether the engine is asked what the model takes.
bool is_measurable(const config::Launch& launch) { return launch.command.empty() && !launch.memory; }

// What can be told without a download or an engine, with what was measured earlier. Its `spec.context` is the one that
// the model had last, or else the usual one. Throws std::runtime_error.
std::optional<LaunchOutline> outline_at_hand(const config::Config& config, const std::string& name,
                                             const config::Launch& launch) {
  const std::optional<LaunchFiles> files = files_at_hand(launch);
  if (!files) return std::nullopt;
  LaunchOutline outline = outline_launch(config, name, launch, *files);
  outline.spec.binary = program_of(config, launch);
  const auto measured = is_measurable(launch) ? recall_measured(measured_dir(config), outline.spec) : std::nullopt;
  if (measured) outline.claim.use = measured->use;
  const bool was_chosen = measured && !outline.claim.context;
  outline.spec.context = was_chosen ? measured->context : outline.claim.usual_size().context;
  return outline;
}

std::optional<MemoryUse> measured_use(const config::Config& config, const LaunchOutline& outline,
                                      const Progress& progress) {
  if (const auto known = recall_measured(measured_dir(config), outline.spec)) return known->use;
  LaunchSpec spec = outline.spec;
  spec.context = outline.claim.context.value_or(std::min(outline.claim.longest, longest_measured));
  return measure_memory(std::move(spec), outline.accessories, [&] { return !progress(1); });
}

void tell_choice(const LaunchOutline& outline, const config::Launch& launch, const Size& size) {
  const std::string& name = outline.spec.name;
  const Claim& claim = outline.claim;
  const double gib = static_cast<double>(claim.bytes(size)) / config::gib;
  if (launch.context > size.context && (outline.kind == "chat" || outline.kind == "vision"))
    log::info("model {} gets a context of {} tokens, which is all that it was trained for", name, size.context);
  if (!claim.context && size.context < claim.longest) {
    log::info(
        "model {} gets a context of {} tokens, of the {} that it was trained for, and so takes about {:.1f} GiB. To "
        "choose yourself, set its context and slots",
        name, size.context, claim.longest, gib);
  }
}

}  // namespace

std::vector<config::Finding> inspect_launches(const config::Config& config, const config::Config& unchanged) {
  std::vector<config::Finding> findings;
  const auto check = [&](const std::string& path, const auto& step) {
    try {
      step();
    } catch (const std::runtime_error& error) {
      const config::Finding finding{path, error.what()};
      if (std::ranges::count(findings, path, &config::Finding::path) == 0) findings.push_back(finding);
    }
  };
  for (std::size_t i = 0; i < config.models.size(); ++i) {
    const std::optional<config::Launch>& launch = config.models[i].launch;
    if (!launch || std::ranges::count(unchanged.models, launch, &config::Model::launch) > 0) continue;
    const std::string at = fmt::format("models[{}].launch.", i);
    if (!launch->command.empty()) {
      check(at + "command", [&] { program_of(config, *launch); });
      continue;
    }
    if (config.models[i].folder.empty() && !config::names_hub_model(launch->model.native()))
      check(at + "model", [&] { check_weights(launch->model); });
    const LaunchFiles files = named_files(*launch);
    if (!files.projector.empty())
      check(at + "projector", [&] { static_cast<void>(inspect_model(files.projector, "projector")); });
    if (!files.draft.empty() && !config::names_hub_model(files.draft.native()))
      check(at + "draft", [&] { static_cast<void>(inspect_model(files.draft, "draft")); });
    check(at + "args", [&] { check_engine_args(launch->args); });
    check(at + "env", [&] { check_engine_env(launch->env); });
    check(launch->binary.empty() ? "engine.binary" : at + "binary", [&] { program_of(config, *launch); });
    check("engine", [] {
      const std::filesystem::path file = LaunchSpec().system_config;
      check_engine_config(read_file(file), file.string());
    });
  }
  return findings;
}

ModelFacts facts_of(const config::Config& config, const std::string& name, const config::Launch& launch) {
  if (!launch.command.empty()) return {};
  try {
    const std::optional<LaunchOutline> outline = outline_at_hand(config, name, launch);
    if (!outline) return {.context = launch.context.value_or(usual_context)};
    return {outline->kind, outline->spec.context, launch.slots.value_or(0)};
  } catch (const std::runtime_error&) {
    return {};  // its load will tell
  }
}

LaunchPlan Launcher::plan(const config::Config& config, const std::string& name, const config::Launch& launch,
                          const Progress& progress) {
  const std::filesystem::path binary = program_of(config, launch);
  LaunchOutline outline = outline_launch(config, name, launch, obtain_files(launch, progress));
  LaunchSpec& spec = outline.spec;
  spec.binary = binary;
  Room room{.devices = devices_of(config, launch, spec, progress), .loading = config.loading};
  for (Gpu& gpu : room.devices) {
    spec.gpus.push_back(gpu.name);
    gpu.name = card_of(gpu, launch.command.empty() ? spec.env : std::vector<std::string>());
  }
  room.is_host_memory = room.devices.empty();
  if (room.is_host_memory) room.devices = {{"CPU", usable_memory()}};
  const auto measured =
      !room.is_host_memory && is_measurable(launch) ? measured_use(config, outline, progress) : std::nullopt;
  if (!progress(1)) throw std::runtime_error("the load was stopped");
  Claim& claim = outline.claim;
  claim.use = measured.value_or(claim.use);
  const Noted noted{launch, outline.kind, claim};
  note_claim(name, noted);
  claim = noted.within(config, launch, room.is_host_memory);

  LaunchPlan plan{.devices = room.devices};
  for (Gpu& gpu : room.devices)
    gpu.free_bytes = config.loading ? config.loading->memory.value_or(gpu.free_bytes) : gpu.free_bytes;
  if (!claim.slots || !claim.context) room.others = other_claims(config, spec);
  const Size size = choose_size(claim, room);
  tell_choice(outline, launch, size);
  if (measured) remember_measured(measured_dir(config), spec, {*measured, size.context});
  std::tie(spec.slots, spec.context, spec.cards) = std::tie(size.slots, size.context, size.cards);
  spec.token_bytes = claim.context ? 0 : claim.use.per_token;
  if (launch.command.empty()) plan.facts = {outline.kind, size.context, size.slots};
  plan.replica_bytes = claim.is_known ? launch.memory.value_or(claim.bytes(size)) : 0;
  plan.spec = std::move(spec);
  return plan;
}

Claim Launcher::Noted::within(const config::Config& config, const config::Launch& now, bool is_host_memory) const {
  Claim current = claim;
  current.group = group_of(now, kind);
  current.is_kept = is_kept(now, config);
  if (is_host_memory) current.margin = 0;
  return current;
}

void Launcher::note_claim(const std::string& name, Noted noted) {
  const std::scoped_lock lock(claims_mutex_);
  claims_[name] = std::move(noted);
}

// Each model's header is read once, since a folder may hold hundreds.
std::vector<Claim> Launcher::other_claims(const config::Config& config, const LaunchSpec& spec) {
  const bool is_host_memory = spec.gpus.empty();
  const std::scoped_lock lock(claims_mutex_);
  std::vector<Claim> claims;
  for (const config::Model& model : config.models) {
    if (!model.launch || model.name == spec.name) continue;
    if (!is_host_memory && !may_share_gpus(spec.gpus, spec.env, *model.launch)) continue;
    Noted& noted = claims_[model.name];
    try {
      if (noted.launch != *model.launch || !noted.claim.is_known) {
        const std::optional<LaunchOutline> outline = outline_at_hand(config, model.name, *model.launch);
        noted = outline ? Noted{*model.launch, outline->kind, outline->claim} : Noted{.claim = {.is_known = false}};
      }
      claims.push_back(noted.within(config, *model.launch, is_host_memory));
    } catch (const std::runtime_error&) {
      claims_.erase(model.name);  // it cannot load, so it takes nothing
    }
  }
  return claims;
}

std::vector<Gpu> Launcher::devices_of(const config::Config& config, const config::Launch& launch,
                                      const LaunchSpec& spec, const Progress& progress) {
  if (launch.command.empty()) {
    const bool stays_on_cpu = flag_value(launch.args, "-dev --device") == "none";
    std::vector<Gpu> gpus = stays_on_cpu ? std::vector<Gpu>() : listed_gpus(spec, progress);
    // The arguments may name only devices that warmline would not choose, such as those of another back end.
    const auto is_barred = [&](const Gpu& gpu) { return !allows_gpu(launch.args, gpu.name); };
    if (!std::ranges::all_of(gpus, is_barred)) std::erase_if(gpus, is_barred);
    return gpus;
  }
  // Only a llama-server can list the GPUs.
  const auto lister = find_program(config.engine.binary.empty() ? bundled_engine() : config.engine.binary);
  return launch.memory && lister ? listed_gpus({.binary = *lister}, progress) : std::vector<Gpu>();
}

std::vector<Gpu> Launcher::listed_gpus(const LaunchSpec& spec, const Progress& progress) {
  const std::string key = launch_identity({.binary = spec.binary, .env = spec.env});
  const std::scoped_lock lock(mutex_);
  if (const auto known = listings_.find(key); known != listings_.end()) return known->second;
  std::vector<Gpu> gpus = list_gpus(spec.binary, spec.env, [&] { return !progress(1); });
  if (!progress(1)) throw std::runtime_error("the load was stopped");
  for (Gpu& gpu : gpus) gpu.free_bytes = first_free_.try_emplace(card_of(gpu, spec.env), gpu.free_bytes).first->second;
  if (gpus.empty() && !chooses_devices(spec.args) && install::inspect_machine([&] { return !progress(1); }).has_gpu) {
    log::warn(
        "RUNNING ON THE CPU: this host has a GPU, but {} lists none. Run warmline engine install --upgrade, or set "
        "engine.binary to a build for this GPU",
        spec.binary.string());
    return gpus;  // the listing may have failed by chance, so the next load asks again
  }
  return listings_[key] = gpus;
}

}  // namespace warmline::workers
