#include "workers/launch/launcher.hpp"

#include <algorithm>

#include "base/files.hpp"
#include "telemetry/log.hpp"
#include "workers/install/machine.hpp"
#include "workers/launch/engine_command.hpp"
#include "workers/launch/engine_rules.hpp"
#include "workers/launch/model_file.hpp"

namespace warmline::workers {
namespace {

constexpr int checks_until_hung = 12;
constexpr std::uint64_t working_memory = 512 * config::mib;  // of an engine, besides its weights and its KV cache
// An embedder takes an input only if it fits one batch, whose memory grows with the square of its length.
constexpr std::size_t longest_embedded = 8192;

constexpr std::string_view projector_flags = "-mm --mmproj";

std::filesystem::path program_of(const config::Config& config, const config::Launch& launch) {
  if (launch.command.empty()) return find_engine(launch.binary.empty() ? config.engine.binary : launch.binary);
  if (auto found = find_program(launch.command.front())) return *found;
  throw std::runtime_error(fmt::format("{} is neither an executable file nor on PATH", launch.command.front()));
}

// The one that the config names, by its key or in its arguments.
std::filesystem::path own_projector(const config::Launch& launch) {
  if (const auto at = find_flag(launch.args, projector_flags); at && *at + 1 < launch.args.size())
    return launch.args[*at + 1];
  return launch.projector == config::no_projector ? std::filesystem::path() : launch.projector;
}

ModelFile inspect_weights(const std::filesystem::path& file) {
  const ModelFile model = inspect_model(file);
  if (model.kind == FileKind::projector || model.kind == FileKind::other) {
    throw std::runtime_error(
        fmt::format("the model {} is only {}", file.string(),
                    model.kind == FileKind::projector ? "a projector" : "an adapter or an importance matrix"));
  }
  return model;
}

// The user's own flags come before what the file says.
FileKind kind_served(const config::Launch& launch, const ModelFile& file) {
  if (find_flag(launch.args, "--rerank --reranking")) return FileKind::reranking;
  if (!find_flag(launch.args, "--embedding --embeddings")) return file.kind;
  const auto pooling = find_flag(launch.args, "--pooling");
  const bool ranks = pooling && *pooling + 1 < launch.args.size() && launch.args[*pooling + 1] == "rank";
  return ranks ? FileKind::reranking : FileKind::embedding;
}

ModelFacts facts_from(const config::Launch& launch, const ModelFile& file, bool has_projector) {
  const FileKind kind = kind_served(launch, file);
  const bool stretches =
      find_flag(launch.args, "--rope-scaling --rope-scale --rope-freq-scale --override-kv").has_value();
  std::size_t context =
      file.trained_context == 0 || stretches ? launch.context.value_or(32768) : std::min(launch.context.value_or(32768), file.trained_context);
  if (file.kind != FileKind::chat && !find_flag(launch.args, "-ub --ubatch-size"))
    context = std::min(context, longest_embedded);
  if (kind == FileKind::chat) return {has_projector ? "vision" : "chat", context};
  return {kind == FileKind::embedding ? "embedding" : "reranking", context};
}

void fit_to_embedder(LaunchSpec& spec, const ModelFile& file, std::size_t context) {
  spec.context = context;
  spec.snapshot_dir.clear();
  std::vector<std::string> first;
  if (!find_flag(spec.args, "--embedding --embeddings --rerank --reranking"))
    first.emplace_back(file.kind == FileKind::reranking ? "--reranking" : "--embeddings");
  // One that was converted without its pooling would give a vector for each token.
  if (!file.pools && file.kind == FileKind::embedding && !find_flag(spec.args, "--pooling --rerank --reranking"))
    first.insert(first.end(), {"--pooling", "mean"});
  if (!find_flag(spec.args, "-b --batch-size")) first.insert(first.end(), {"-b", std::to_string(context)});
  if (!find_flag(spec.args, "-ub --ubatch-size")) first.insert(first.end(), {"-ub", std::to_string(context)});
  spec.args.insert(spec.args.begin(), first.begin(), first.end());
}

bool wants_hub_projector(const config::Launch& launch) {
  return own_projector(launch).empty() && launch.projector.empty() && !find_flag(launch.args, "--no-mmproj");
}

// Under CUDA_VISIBLE_DEVICES and its like, one name can stand for different cards.
std::string card_of(const Gpu& gpu, const std::vector<std::string>& env) {
  std::string card = gpu.name;
  for (const std::string& entry : env) {
    if (entry.find("_VISIBLE_DEVICES=") != std::string::npos) card += " " + entry;
  }
  return card;
}

ModelPaths obtain(const config::Launch& launch, const Progress& progress) {
  const std::optional<config::HubModel> hub = config::hub_model(launch.model);
  const std::filesystem::path own = own_projector(launch);
  ModelPaths paths = hub ? fetch_model(*hub, wants_hub_projector(launch), progress) : ModelPaths{launch.model};
  if (!own.empty()) paths.projector = own;
  return paths;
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
    if (!config::names_hub_model(launch->model.native())) check(at + "model", [&] { inspect_weights(launch->model); });
    if (const auto projector = own_projector(*launch); !projector.empty())
      check(at + "projector", [&] { static_cast<void>(inspect_model(projector, "projector")); });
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

ModelFacts facts_of(const config::Launch& launch) {
  if (!launch.command.empty()) return {};
  try {
    const std::optional<config::HubModel> hub = config::hub_model(launch.model);
    const std::optional<ModelPaths> paths = hub ? cached_model(*hub) : ModelPaths{launch.model};
    if (!paths) return {.context = launch.context.value_or(32768)};
    const bool sees = !own_projector(launch).empty() || (wants_hub_projector(launch) && !paths->projector.empty());
    return facts_from(launch, inspect_model(paths->model), sees);
  } catch (const std::runtime_error&) {
    return {};  // its load will tell
  }
}

std::filesystem::path log_dir_of(const config::Config& config) { return config.data_dir / "logs"; }

LaunchPlan Launcher::plan(const config::Config& config, const std::string& name, const config::Launch& launch,
                          const Progress& progress) {
  LaunchPlan plan{.spec = {.binary = program_of(config, launch),
                           .log_dir = log_dir_of(config),
                           .name = name,
                           .replicas = launch.replicas,
                           .slots = launch.slots.value_or(2),
                           .context = launch.context.value_or(32768),
                           .args = launch.args,
                           .has_tenants = !config.tenants.empty(),
                           .env = launch.env,
                           .command = launch.command,
                           .stop_timeout = launch.stop_timeout},
                  .replica_bytes = launch.memory.value_or(0),
                  .picks_devices = !launch.command.empty() || chooses_devices(launch.args)};
  LaunchSpec& spec = plan.spec;
  // llama-server answers its health route while it computes. Another engine may not.
  spec.patience =
      launch.command.empty() ? checks_until_hung * config.timeouts.health_check : config.timeouts.worker_first_token;
  if (launch.command.empty()) {
    const ModelPaths paths = obtain(launch, progress);
    const ModelFile file = inspect_weights(spec.model = paths.model);
    const bool sees = !paths.projector.empty();
    const std::uint64_t weights = file.bytes + (sees ? inspect_model(paths.projector, "projector").bytes : 0);
    plan.facts = facts_from(launch, file, sees);
    if (file.kind == FileKind::chat && plan.facts.context < launch.context)
      log::info("model {} gets a context of {} tokens, which is all that it was trained for", name, plan.facts.context);
    if (config.snapshots.enabled) spec.snapshot_dir = config.snapshots.dir;
    if (sees && !find_flag(spec.args, projector_flags))
      spec.args.insert(spec.args.end(), {"--mmproj", paths.projector});
    if (file.kind != FileKind::chat) fit_to_embedder(spec, file, plan.facts.context);
    plan.replica_bytes =
        launch.memory.value_or(weights + (file.token_bytes * spec.slots * spec.context) + working_memory);
    plan.devices = gpus_of(spec, progress);
  } else if (launch.memory) {
    // Only a llama-server can list the GPUs.
    const std::filesystem::path lister = config.engine.binary.empty() ? bundled_engine() : config.engine.binary;
    if (const auto found = find_program(lister)) plan.devices = gpus_of({.binary = *found}, progress);
  }
  for (const Gpu& gpu : plan.picks_devices ? std::vector<Gpu>() : plan.devices) spec.gpus.push_back(gpu.name);
  for (Gpu& gpu : plan.devices) gpu.name = card_of(gpu, launch.command.empty() ? spec.env : std::vector<std::string>());
  if (plan.devices.empty()) plan.devices = {{"CPU", usable_memory()}};
  return plan;
}

std::vector<Gpu> Launcher::gpus_of(const LaunchSpec& spec, const Progress& progress) {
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
