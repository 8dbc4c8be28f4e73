#include "workers/launch/engine_rules.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <stdexcept>

#include <fmt/format.h>
#include <re2/re2.h>

namespace warmline::workers {
namespace {

struct Refusal {
  std::string_view flags;
  std::string_view reason;
  bool overridden = false;  // in a config file it does no harm, since warmline's own arguments win
};

constexpr std::string_view own_address = "warmline picks the engine's address";
constexpr std::string_view own_model = "set launch.model instead";
constexpr std::string_view own_context = "set launch.context instead";
constexpr std::string_view empties_slots = "it lets the engine empty a slot unnoticed";

constexpr auto refusals = std::to_array<Refusal>({
    {"--host --port", own_address, true},
    {"--reuse-port --api-prefix --ssl-key-file --ssl-cert-file", own_address},
    {"--api-key --api-key-file", "warmline gives the engine a random key; list tenants to protect the proxy"},
    {"-np --parallel", "set launch.slots instead", true},
    {"-c --ctx-size", own_context, true},
    {"--kv-unified-per-slot", own_context},
    {"-m --model", own_model, true},
    {"-mu --model-url -hf -hfr --hf-repo -hff --hf-file -dr --docker-repo --models-dir --models-preset", own_model},
    {"-hfd -hfrd --hf-repo-draft --spec-draft-hf", "set launch.draft instead, as in hf:OWNER/REPO:QUANT"},
    {"--slot-save-path", "set snapshots.dir instead", true},
    {"-kvu --kv-unified --cache-idle-slots", empties_slots, true},
    {"--sleep-idle-seconds", empties_slots},
    {"--no-slots --no-cache-prompt", "warmline depends on what it turns off", true},
    {"--connect --connect-code", "it opens the engine, and every tenant's prompts, to other machines"},
    {"-ag --agent --tools --tools-runtime --allow-unauthenticated-tools --mcp-servers-config --mcp-servers-json "
     "--ui-mcp-proxy --webui-mcp-proxy --ui-mcp-proxy-allow-private-urls",
     "it lets the engine run commands or reach other hosts for a caller"},
});

// These change neither the KV nor its format, except in how it is rounded. A flag that is not listed may.
constexpr std::string_view harmless_flags =
    // Sampling and output
    "--samplers -s --seed --sampler-seq --sampling-seq --ignore-eos --temp --temperature --top-k --top-p --min-p "
    "--top-nsigma --top-n-sigma --xtc-probability --xtc-threshold --typical --typical-p --repeat-last-n "
    "--repeat-penalty --presence-penalty --frequency-penalty --dry-multiplier --dry-base --dry-allowed-length "
    "--dry-penalty-last-n --dry-sequence-breaker --adaptive-target --adaptive-decay --dynatemp-range --dynatemp-exp "
    "--mirostat --mirostat-lr --mirostat-ent -l --logit-bias --grammar --grammar-file -j --json-schema -jf "
    "--json-schema-file -bs --backend-sampling -n --predict --n-predict -r --reverse-prompt --reasoning-format -rea "
    "--reasoning --reasoning-effort --reasoning-budget --reasoning-budget-message --chat-template-kwargs --jinja "
    // Threads, batches and devices
    "-t --threads -tb --threads-batch --threads-http -C --cpu-mask -Cr --cpu-range --cpu-strict --prio --poll -Cb "
    "--cpu-mask-batch -Crb --cpu-range-batch --cpu-strict-batch --prio-batch --poll-batch --numa -b --batch-size -ub "
    "--ubatch-size -cb --cont-batching -ngl --gpu-layers --n-gpu-layers -dev --device -sm --split-mode -ts "
    "--tensor-split -mg --main-gpu -ot --override-tensor -cmoe --cpu-moe -ncmoe --n-cpu-moe -ncffn --n-cpu-ffn -fit "
    "--fit -fitt --fit-target -fitc --fit-ctx -kvo --kv-offload -nkvo --no-kv-offload --op-offload --no-op-offload "
    "--mlock --mmap --no-mmap -lm --load-mode --warmup --no-warmup --mmproj-offload --no-mmproj-offload "
    // What is compared in another way
    "-m --model -hf -hfr --hf-repo -hff --hf-file -c --ctx-size -np --parallel -kvu --kv-unified -no-kvu "
    "--no-kv-unified --models-dir --models-preset --models-max "
    // Serving and logging
    "--host --port --api-key --api-key-file -hft --hf-token -a --alias --tags -to --timeout --metrics --props --slots "
    "--slot-save-path -cram --cache-ram --cache-idle-slots --no-cache-idle-slots -ctxcp --ctx-checkpoints "
    "--swa-checkpoints -cms --checkpoint-min-step -sps --slot-prompt-similarity --no-webui --no-ui --offline --perf "
    "--no-perf -v --verbose -lv --verbosity --log-verbosity --log-disable --log-file --log-colors --log-prefix "
    "--log-timestamps";

// Such as --gpt-oss-20b-default.
constexpr Refusal engine_preset{"", "it is a preset, which picks its own model, port and context"};

bool is_among(std::string_view flag, std::string_view flags) {
  return fmt::format(" {} ", flags).find(fmt::format(" {} ", flag)) != std::string::npos;
}

std::string flag_of(const std::string& arg) {
  std::string flag = arg.substr(0, arg.find_first_of("= "));
  if (flag.starts_with("--")) std::ranges::replace(flag, '_', '-');  // as the engine does
  return flag;
}

const Refusal* refusal_of(const std::string& flag) {
  static const RE2 presets("--(embd|fim|gpt-oss|vision)-.*-(default|spec)");
  if (RE2::FullMatch(flag, presets)) return &engine_preset;
  const auto* const found = std::ranges::find_if(refusals, [&](const Refusal& r) { return is_among(flag, r.flags); });
  return found == refusals.end() ? nullptr : found;
}

// A key is a flag without its dashes, or the name of the flag's variable.
const Refusal* refusal_of_setting(std::string key, std::string_view value) {
  static const RE2 variable("^LLAMA_(ARG_)?");
  static const RE2 negation("^no-");
  if (RE2::Replace(&key, variable, "")) {
    for (char& c : key) c = c == '_' ? '-' : static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  }
  const bool negated = RE2::Replace(&key, negation, "");
  // Any other flag counts whatever its value.
  const bool is_switch = is_among(key, "ag agent ui-mcp-proxy webui-mcp-proxy");
  if (is_switch && is_among(value, "on enabled true 1") == negated) return nullptr;
  const Refusal* found = refusal_of("--" + key);
  return found != nullptr ? found : refusal_of("-" + key);
}

// AIP_MODE makes it listen where Vertex AI wants it.
bool sets_engine(const std::string& entry) {
  static const RE2 settings("^(LLAMA_(ARG|SERVER)_|(LLAMA_API_KEY|AIP_MODE|XDG_CONFIG_HOME)=)", RE2::Latin1);
  return RE2::PartialMatch(entry, settings);
}

}  // namespace

std::optional<std::size_t> find_flag(const std::vector<std::string>& args, std::string_view flags) {
  for (std::size_t at = args.size(); at-- > 0;) {
    if (args[at].starts_with('-') && is_among(flag_of(args[at]), flags)) return at;
  }
  return std::nullopt;
}

std::optional<std::string> flag_value(const std::vector<std::string>& args, std::string_view flags) {
  const std::optional<std::size_t> at = find_flag(args, flags);
  return at && *at + 1 < args.size() ? std::optional(args[*at + 1]) : std::nullopt;
}

std::vector<std::string> without_harmless_flags(std::span<const std::string> args) {
  static const RE2 flag("--?[a-zA-Z].*", RE2::Latin1);  // and no negative number
  std::vector<std::string> kept;
  bool is_harmless = false;
  for (const std::string& arg : args) {
    if (RE2::FullMatch(arg, flag)) is_harmless = is_among(flag_of(arg), harmless_flags);
    if (!is_harmless) kept.push_back(arg);
  }
  return kept;
}

void check_engine_args(const std::vector<std::string>& args) {
  for (const std::string& arg : args) {
    const std::string flag = flag_of(arg);
    if (const Refusal* refusal = refusal_of(flag))
      throw std::runtime_error(fmt::format("launch.args must not hold {}: {}", flag, refusal->reason));
  }
}

void check_engine_env(const std::vector<std::string>& env) {
  if (const auto found = std::ranges::find_if(env, sets_engine); found != env.end()) {
    throw std::runtime_error(fmt::format("launch.env must not set {}: give the engine its flags in launch.args",
                                         found->substr(0, found->find('='))));
  }
}

void check_engine_config(std::string_view ini, std::string_view path) {
  static const RE2 header(R"(\[[ \t]*([^\]]*?)[ \t]*\])", RE2::Latin1);
  static const RE2 setting(R"(([\w.-]+)[ \t]*=[ \t]*([^;#]*?)[ \t]*([;#].*)?)", RE2::Latin1);
  bool applies = true;  // other sections are for the models of a router
  for (std::size_t start = 0, end = 0; start < ini.size(); start = end + 1) {
    end = std::min(ini.find_first_of("\r\n", start), ini.size());
    const std::string line(ini.substr(start, end - start));
    std::string name;
    std::string value;
    if (line.starts_with('[') && RE2::PartialMatch(line, header, &name)) {
      applies = name.empty() || name == "*" || name == "default";
    } else if (applies && RE2::FullMatch(line, setting, &name, &value)) {
      if (const Refusal* refusal = refusal_of_setting(name, value); refusal != nullptr && !refusal->overridden)
        throw std::runtime_error(
            fmt::format("a launched engine reads {}, which must not set {}: {}", path, name, refusal->reason));
    }
  }
}

std::vector<std::string> without_engine_settings(std::vector<std::string> environment) {
  std::erase_if(environment, sets_engine);
  environment.emplace_back("XDG_CONFIG_HOME=/dev/null");
  return environment;
}

}  // namespace warmline::workers
