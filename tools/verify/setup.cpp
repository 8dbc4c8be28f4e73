#include "tools/verify/setup.hpp"

#include <algorithm>
#include <array>
#include <fstream>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <re2/re2.h>
#include <sys/utsname.h>

#include "base/readable.hpp"
#include "transcript/keys/key.hpp"
#include "workers/launch/devices.hpp"
#include "workers/launch/engine_rules.hpp"
#include "workers/launch/gguf.hpp"
#include "workers/launch/launch_spec.hpp"
#include "workers/launch/programs.hpp"

namespace warmline::verify {
namespace {

// Each with its other spellings. Their values are numbers, or words from the engine's own lists.
constexpr auto flags_with_values = std::to_array<std::string_view>(
    {"--flash-attn -fa", "--cache-type-k -ctk", "--cache-type-v -ctv", "--batch-size -b", "--ubatch-size -ub",
     "--n-gpu-layers -ngl --gpu-layers", "--split-mode -sm", "--cache-reuse", "--cache-ram -cram",
     "--ctx-checkpoints -ctxcp", "--spec-type", "--rope-scaling", "--reasoning-format", "--threads -t"});
constexpr auto lone_flags =
    std::to_array<std::string_view>({"--swa-full", "--no-kv-offload -nkvo", "--cpu-moe -cmoe", "--context-shift"});

std::string machine() {
  utsname system{};
  ::uname(&system);
  return fmt::format("{} {}, {} cores", harmless(system.sysname), harmless(system.machine), workers::usable_cores());
}

// The products, such as "NVIDIA H100", behind names such as CUDA0.
std::string cards(const config::Config& config, const config::Launch& launch, json::Value devices) {
  std::string listing;
  std::vector<std::string> found;
  for (const json::Value device : devices) {
    if (device.escaped() == "CPU" || !launch.command.empty()) continue;
    if (listing.empty()) {
      const std::string engine = workers::find_engine(launch.binary.empty() ? config.engine.binary : launch.binary);
      const auto environment = workers::with_variables(workers::current_environment(), launch.env);
      listing = workers::run_program({engine, "--list-devices"},
                                     {workers::without_engine_settings(environment), workers::engine_start_timeout})
                    .output;
    }
    std::string product;
    RE2::PartialMatch(listing, "(?m)^ +" + RE2::QuoteMeta(device.text()) + R"(: (.*) \(\d+ MiB)", &product);
    found.push_back(fmt::format("{} ({})", harmless(device.text()), harmless(product)));
  }
  return fmt::to_string(fmt::join(found, ", "));
}

std::string architecture(const std::filesystem::path& file) {
  try {
    std::ifstream in(file, std::ios::binary);
    return harmless(workers::read_gguf(in).text("general.architecture"));
  } catch (const std::runtime_error&) {
    return {};  // it is named by its place on the hub
  }
}

std::string describe_model(const config::Model& model, json::Value meta, json::Value props) {
  std::vector<std::string> parts{model.launch ? architecture(model.launch->model) : ""};
  if (const auto count = meta["n_params"].count()) parts.push_back(grouped(*count) + " parameters");
  if (meta["ftype"]) parts.push_back(harmless(meta["ftype"].text()));
  if (props["chat_template"])
    parts.push_back("template " + Hasher("warmline verify")(props["chat_template"].raw()).hex().substr(0, 8));
  if (model.launch && !model.launch->draft.empty()) parts.emplace_back("with a draft");
  if (props["modalities"]["vision"].is_true()) parts.emplace_back("with a projector");
  std::erase(parts, "");
  return fmt::to_string(fmt::join(parts, ", "));
}

}  // namespace

std::string harmless(std::string_view text) {
  // A dot may stand only in a version.
  static const RE2 pattern(R"([\w ()-]{1,48}|v?\d{1,3}\.\d{1,3}\.\d{1,3}(\.?(post|dev|rc)\d+)?)");
  return RE2::FullMatch(text, pattern) ? std::string(text) : "?";
}

std::string telling_flags(const std::vector<std::string>& args) {
  const auto usual_name = [](std::string_view names) { return std::string(names.substr(0, names.find(' '))); };
  std::vector<std::string> shown;
  for (const std::string_view names : flags_with_values) {
    if (const auto value = workers::flag_value(args, names))
      shown.push_back(usual_name(names) + " " + harmless(*value));
  }
  for (const std::string_view names : lone_flags) {
    if (workers::find_flag(args, names)) shown.push_back(usual_name(names));
  }
  const auto all = static_cast<std::size_t>(
      std::ranges::count_if(args, [](const std::string& word) { return RE2::PartialMatch(word, "^--?[a-z]"); }));
  if (all > shown.size()) shown.push_back(fmt::format("({} not shown)", all - shown.size()));
  return fmt::to_string(fmt::join(shown, " "));
}

Setup describe_setup(PrivateServer& server, const config::Config& config, const std::vector<Worker>& workers,
                     std::string_view version) {
  const config::Model& model = config.models.front();
  const Worker& worker = workers.front();
  const json::Document props(server.get("/props"));
  const json::Document listed(server.get("/v1/models"));
  const json::Document status(server.admin_get("/api/models"));
  const std::string build = props["build_info"] ? props["build_info"].text() : std::string(version);
  std::string engine =
      fmt::format("{}{}, {} {}", worker.engine, build.empty() ? "" : " " + harmless(build.substr(0, build.find('+'))),
                  workers.size(), worker.is_launched ? "launched" : "attached");
  if (worker.slots > 0) engine += fmt::format(", {} slot{}", worker.slots, worker.slots == 1 ? "" : "s");
  if (worker.context > 0) engine += ", context " + grouped(worker.context);
  Setup setup{{"warmline", fmt::format("{} on {}", WARMLINE_VERSION, machine())},
              {"engine", engine},
              {"devices", model.launch ? cards(config, *model.launch, status["models"].first()["devices"]) : ""},
              {"flags", model.launch ? telling_flags(model.launch->args) : ""},
              {"model", describe_model(model, listed["data"].first()["meta"], props.root())}};
  std::erase_if(setup, [](const auto& row) { return row.second.empty(); });
  return setup;
}

}  // namespace warmline::verify
