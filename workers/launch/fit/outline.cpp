#include "workers/launch/fit/outline.hpp"

#include <algorithm>
#include <fstream>

#include <fmt/format.h>

#include "workers/launch/engine_command.hpp"
#include "workers/launch/engine_rules.hpp"
#include "workers/launch/model_file.hpp"

namespace warmline::workers {
namespace {

constexpr int checks_until_hung = 12;
// An embedder takes an input only if it fits one batch, whose memory grows with the square of its length.
constexpr std::size_t longest_embedded = 8192;
constexpr std::size_t longest_chosen = std::size_t{1} << 22U;  // so that the tokens of all slots fit 32 bits

constexpr std::string_view projector_flags = "-mm --mmproj";
constexpr std::string_view draft_flags = "-md --model-draft --spec-draft-model";

bool wants_hub_projector(const config::Launch& launch) {
  return named_files(launch).projector.empty() && launch.projector.empty() && !find_flag(launch.args, "--no-mmproj");
}

LaunchFiles with_hub_files(LaunchFiles files, const ModelPaths& paths, bool takes_projector) {
  files.model = paths.model;
  if (takes_projector) files.projector = paths.projector;
  return files;
}

GgufHeader header_or_none(const std::filesystem::path& file) {
  try {
    std::ifstream in(file, std::ios::binary);
    return read_gguf(in);
  } catch (const std::runtime_error&) {
    return {};  // a newer engine may read it
  }
}

MemoryUse estimate_file(const std::filesystem::path& file, std::string_view role) {
  return file.empty() ? MemoryUse() : estimate_memory(header_or_none(file), inspect_model(file, role).bytes);
}

// The user's own flags come before what the file says.
std::string kind_served(const std::vector<std::string>& args, FileKind kind, bool has_projector) {
  if (find_flag(args, "--embedding --embeddings"))
    kind = flag_value(args, "--pooling") == "rank" ? FileKind::reranking : FileKind::embedding;
  if (kind == FileKind::reranking || find_flag(args, "--rerank --reranking")) return "reranking";
  if (kind == FileKind::embedding) return "embedding";
  return has_projector ? "vision" : "chat";
}

// Only flags that stretch the positions allow more than the model was trained for.
void bound_context(Claim& claim, const config::Launch& launch, const ModelFile& file) {
  const bool stretches =
      find_flag(launch.args, "--rope-scaling --rope-scale --rope-freq-scale --override-kv").has_value();
  const std::size_t trained = std::min(file.trained_context, longest_chosen);
  const bool is_bounded = trained > 0 && !stretches;
  claim.longest = is_bounded ? trained : std::max(trained, usual_context);
  if (launch.context == config::trained_context) {
    claim.context = claim.longest;
  } else if (launch.context) {
    claim.context = is_bounded ? std::min(*launch.context, file.trained_context) : *launch.context;
  }
}

void fit_to_embedder(LaunchSpec& spec, const ModelFile& file, Claim& claim) {
  std::size_t context = claim.usual_size().context;
  if (!find_flag(spec.args, "-ub --ubatch-size")) context = std::min(context, longest_embedded);
  claim.context = context;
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

// Current builds leave a draft unused unless they know its type, and they tell only some heads' from their files.
void add_draft(std::vector<std::string>& args, const std::filesystem::path& file) {
  args.insert(args.end(), {"-md", file});
  if (find_flag(args, "--spec-type")) return;
  const GgufHeader header = header_or_none(file);
  if (describe_model(header).kind == FileKind::chat) args.insert(args.end(), {"--spec-type", "draft-simple"});
  if (header.text("general.architecture") == "eagle3") args.insert(args.end(), {"--spec-type", "draft-eagle3"});
}

void outline_files(LaunchOutline& outline, const config::Launch& launch, const LaunchFiles& files) {
  LaunchSpec& spec = outline.spec;
  Claim& claim = outline.claim;
  const ModelFile file = inspect_model(spec.model = files.model);
  outline.kind = kind_served(launch.args, file.kind, !files.projector.empty());
  if (!files.projector.empty() && !find_flag(spec.args, projector_flags))
    spec.args.insert(spec.args.end(), {"--mmproj", files.projector});
  if (!files.draft.empty() && !find_flag(spec.args, draft_flags)) add_draft(spec.args, files.draft);
  bound_context(claim, launch, file);
  if (file.kind != FileKind::chat) fit_to_embedder(spec, file, claim);
  outline.accessories = {{estimate_file(files.projector, "projector").fixed}, estimate_file(files.draft, "draft")};
  if (find_flag(launch.args, "--no-mmproj-offload")) outline.accessories.projector = {};
  const GgufHeader header = header_or_none(files.model);
  // The GPU's memory then sets the context no bound.
  if (keeps_kv_on_host(header, launch.args)) claim.longest = std::min(claim.longest, usual_context);
  claim.use = estimate_memory(header, file.bytes, launch.args);
  claim.use += outline.accessories.projector;
  claim.use += outline.accessories.draft;
  claim.margin = engine_margin(launch.args);
}

}  // namespace

LaunchFiles named_files(const config::Launch& launch) {
  const std::string projector = launch.projector == config::no_projector ? "" : launch.projector.string();
  return {launch.model, flag_value(launch.args, projector_flags).value_or(projector),
          flag_value(launch.args, draft_flags).value_or(launch.draft)};
}

LaunchFiles obtain_files(const config::Launch& launch, const Progress& progress) {
  LaunchFiles files = named_files(launch);
  if (!launch.command.empty()) return files;
  const bool sees = wants_hub_projector(launch);
  if (const auto hub = config::hub_model(files.model))
    files = with_hub_files(files, fetch_model(*hub, sees, progress), sees);
  if (const auto hub = config::hub_model(files.draft)) {
    files.draft = fetch_draft(*hub, progress);
    if (files.draft == files.model)
      throw std::runtime_error(hub->repository + " has no draft besides the model itself");
  }
  check_weights(files.model);
  return files;
}

std::optional<LaunchFiles> files_at_hand(const config::Launch& launch) {
  LaunchFiles files = named_files(launch);
  if (const auto hub = config::hub_model(files.model)) {
    const std::optional<ModelPaths> paths = cached_model(*hub);
    if (!paths) return std::nullopt;
    files = with_hub_files(files, *paths, wants_hub_projector(launch));
  }
  if (const auto hub = config::hub_model(files.draft)) {
    const std::optional<std::filesystem::path> draft = cached_draft(*hub);
    if (!draft) return std::nullopt;
    files.draft = *draft;
  }
  return files;
}

void check_weights(const std::filesystem::path& file) {
  const FileKind kind = inspect_model(file).kind;
  const auto refuse = [&](const char* what) {
    throw std::runtime_error(fmt::format("the model {} is only {}", file.string(), what));
  };
  if (kind == FileKind::projector) refuse("a projector");
  if (kind == FileKind::draft) refuse("a draft head; name it as launch.draft of the model that it drafts for");
  if (kind == FileKind::other) refuse("an adapter or an importance matrix");
}

LaunchOutline outline_launch(const config::Config& config, const std::string& name, const config::Launch& launch,
                             const LaunchFiles& files) {
  const bool is_command = !launch.command.empty();
  LaunchOutline outline{.spec = {.log_dir = log_dir_of(config),
                                 .name = name,
                                 .replicas = launch.replicas,
                                 .args = launch.args,
                                 .has_tenants = !config.tenants.empty(),
                                 .env = launch.env,
                                 .command = launch.command,
                                 .stop_timeout = launch.stop_timeout},
                        .claim = {.replicas = launch.replicas,
                                  .slots = launch.slots,
                                  .takes_all_cards = is_command || chooses_devices(launch.args),
                                  .is_known = !is_command || launch.memory}};
  // llama-server answers its health route while it computes. Another engine may not.
  outline.spec.patience =
      is_command ? config.timeouts.worker_first_token : checks_until_hung * config.timeouts.health_check;
  if (!is_command && config.snapshots.enabled) outline.spec.snapshot_dir = config.snapshots.dir;
  if (!is_command) outline_files(outline, launch, files);
  if (is_command || launch.memory) {
    // The user's figure holds for one size.
    const Size size = outline.claim.usual_size();
    std::tie(outline.claim.slots, outline.claim.context) = std::pair(size.slots, size.context);
    outline.claim.use = {launch.memory.value_or(0)};
    outline.claim.margin = 0;
  }
  return outline;
}

std::string group_of(const config::Launch& launch, std::string_view kind) {
  const bool helps = kind == "embedding" || kind == "reranking";
  return launch.stay.group.empty() && helps ? std::string(config::helper_group) : launch.stay.group;
}

bool is_kept(const config::Launch& launch, const config::Config& config) {
  return launch.stay.keep_loaded ||
         (!config.loading && launch.stay.idle_unload.value_or(config::Duration()) == config::Duration());
}

std::filesystem::path log_dir_of(const config::Config& config) { return config.data_dir / "logs"; }

}  // namespace warmline::workers
