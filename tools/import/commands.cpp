#include "tools/import/commands.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <optional>

#include <fmt/format.h>
#include <re2/re2.h>

#include "base/ascii.hpp"
#include "config/command_line.hpp"
#include "config/load.hpp"
#include "config/units.hpp"
#include "tools/import/macros.hpp"
#include "workers/launch/engine_rules.hpp"

namespace warmline::cli::importing {
namespace {

constexpr std::string_view hub_flags = "-hf -hfr --hf-repo -hff --hf-file -hfd -hfrd --hf-repo-draft --spec-draft-hf";
constexpr std::string_view token_flags = "-hft --hf-token";
constexpr std::string_view size_flags = "-c --ctx-size -np --parallel";

bool mentions_port(const std::string& text) { return text.find(port_macro) != std::string::npos; }
std::string variable_name(const std::string& entry) { return entry.substr(0, entry.find('=')); }
bool sets_variable(const std::string& word) { return word != variable_name(word) && is_word(variable_name(word), "_"); }

// The flags of a llama-server, sorted by where warmline wants them.
struct SortedFlags {
  std::string model;
  std::string projector;
  Words hub;
  Words sizes;
  Tree args = Tree::list();
  Notes notes;
};

// Why a launched engine must not get this flag, if it must not.
std::optional<std::string> objection_to(const Words& entry) {
  if (std::ranges::any_of(entry, mentions_port)) return "the port is not known before the engine starts";
  if (workers::find_flag({entry.front()}, token_flags)) return "other users could read it, and the engine runs offline";
  try {
    workers::check_engine_args({entry.front()});
    return std::nullopt;
  } catch (const std::runtime_error& error) {
    const std::string_view text = error.what();
    return std::string(text.substr(text.find(": ") + 2));
  }
}

void sort_flag(const Words& entry, SortedFlags& sorted) {
  const auto is = [&](std::string_view flags) { return workers::find_flag({entry.front()}, flags).has_value(); };
  const bool has_value = entry.size() > 1;
  std::size_t taken = 2;
  if (!is_flag(entry.front())) {
    taken = 0;
  } else if (has_value && (is("-m --model") || is("-mm --mmproj"))) {
    (is("-m --model") ? sorted.model : sorted.projector) = entry[1];
  } else if (has_value && (is(hub_flags) || is(size_flags))) {
    Words& kept = is(hub_flags) ? sorted.hub : sorted.sizes;
    kept.insert(kept.end(), {entry[0], entry[1]});
  } else if (is("-kvu --kv-unified")) {
    sorted.sizes.push_back(entry[0]);
    taken = 1;
  } else if (!is("--host --port")) {
    const std::optional<std::string> objection = objection_to(entry);
    if (objection) sorted.notes.push_back(fmt::format("{} is left out: {}.", entry.front(), *objection));
    if (!objection) sorted.args.children.push_back(Tree::string(joined_words(entry)));
    taken = entry.size();
  }
  for (std::size_t i = taken; i < entry.size(); ++i) sorted.args.children.push_back(Tree::string(entry[i]));
}

SortedFlags sort_flags(const Words& words) {
  Words apart;
  for (const std::string& word : words) {
    const bool has_value = word.starts_with("--") && word != variable_name(word) && is_flag(variable_name(word));
    apart.push_back(has_value ? variable_name(word) : word);
    if (has_value) apart.push_back(word.substr(word.find('=') + 1));
  }
  SortedFlags sorted;
  for (const Words& entry : by_flag(apart)) sort_flag(entry, sorted);
  return sorted;
}

// The flag that one of llama-server's variables stands for. Nothing for a variable that is not known here.
std::optional<Words> flag_for_variable(const std::string& entry) {
  static const RE2 regular(
      "LLAMA_ARG_(MODEL|HF_REPO|HF_FILE|MMPROJ|ALIAS|HOST|PORT|THREADS|CTX_SIZE|N_PREDICT|N_GPU_LAYERS|N_CPU_MOE|"
      "DEVICE|"
      "SPLIT_MODE|TENSOR_SPLIT|MAIN_GPU|OVERRIDE_TENSOR|FLASH_ATTN|CACHE_TYPE_[KV]|CACHE_REUSE|POOLING|FIT|FIT_TARGET|"
      "TOP_[KP]|MIN_P|REASONING|CHAT_TEMPLATE(?:_FILE|_KWARGS)?|(JINJA|EMBEDDINGS|RERANKING|NO_MMAP|MLOCK|SWA_FULL))");
  static const std::map<std::string, std::string> irregular{
      {"LLAMA_ARG_N_PARALLEL", "--parallel"},    {"LLAMA_ARG_BATCH", "--batch-size"},
      {"LLAMA_ARG_UBATCH", "--ubatch-size"},     {"LLAMA_ARG_TEMPERATURE", "--temp"},
      {"LLAMA_ARG_THINK", "--reasoning-format"}, {"LLAMA_ARG_THINK_BUDGET", "--reasoning-budget"}};
  const std::string name = variable_name(entry);
  const std::string value = entry.substr(name.size() + 1);
  if (irregular.contains(name)) return Words{irregular.at(name), value};
  std::string stem;
  std::string switch_name;
  if (!RE2::FullMatch(name, regular, &stem, &switch_name)) return std::nullopt;
  const std::string flag = "--" + replaced(lowercase(stem), "_", "-");
  if (switch_name.empty()) return Words{flag, value};
  const bool is_on = value == "1" || value == "true" || value == "on" || value == "enabled";
  return is_on ? std::optional(Words{flag}) : std::nullopt;
}

// A launched llama-server takes its settings only from flags. Returns those that stand for the variables it removes.
Words flags_for_variables(Words& env, Notes& notes) {
  Words flags;
  std::erase_if(env, [&](const std::string& entry) {
    try {
      workers::check_engine_env({entry});
      if (!mentions_port(entry)) return false;
    } catch (const std::runtime_error&) {
      if (const std::optional<Words> flag = flag_for_variable(entry)) {
        flags.insert(flags.end(), flag->begin(), flag->end());
        return true;
      }
    }
    notes.push_back(fmt::format("The variable {} is left out. If the engine needs it, add its flag to launch.args.",
                                variable_name(entry)));
    return true;
  });
  return flags;
}

Tree environment_of(const Words& env) {
  Tree map = Tree::map();
  for (const std::string& entry : env) map.set(variable_name(entry), Tree::string(entry.substr(entry.find('=') + 1)));
  return map;
}

// What the flags would set if they were pasted into `launch.args`. Throws config::ConfigError.
config::Launch as_pasted(const Words& flags) {
  config::Launch launch{.args = {"llama-server"}};
  launch.args.insert(launch.args.end(), flags.begin(), flags.end());
  config::adopt_command_line(launch);
  return launch;
}

void add_sizes(SortedFlags& sorted, Tree& launch) {
  try {
    const config::Launch sizes = as_pasted(sorted.sizes);
    if (const auto context = sizes.context) {
      const bool is_round = *context > 0 && *context % config::kib == 0;
      launch.set("context",
                 Tree::bare(is_round ? fmt::format("{}k", *context / config::kib) : std::to_string(*context)));
    }
    if (sizes.slots) launch.set("slots", Tree::bare(std::to_string(*sizes.slots)));
  } catch (const config::ConfigError&) {
    // A number comes from the environment, so the flags must wait until the config is read.
    const Tree pasted = Tree::list({"llama-server", joined_words(sorted.sizes)});
    sorted.args.children.insert(sorted.args.children.begin(), pasted.children.begin(), pasted.children.end());
  }
}

// ik_llama.cpp's server has the same name, but refuses flags that warmline passes.
bool is_llama_server(const std::string& program) {
  static const RE2 name(R"((?:^|/)llama-server[^/]*$)");
  static const RE2 other(R"((?i)ik[-_]llama|\.(?:sh|py)$)");
  return RE2::PartialMatch(program, name) && !RE2::PartialMatch(program, other);
}

// Nothing unless the command is a llama-server with one model.
std::optional<Tree> engine_launch(Words words, Words env, Notes& notes) {
  if (words.front() == "env" || words.front() == "/usr/bin/env") words.erase(words.begin());
  const auto program = std::ranges::find_if_not(words, sets_variable);
  if (program == words.end() || !is_llama_server(*program)) return std::nullopt;
  env.insert(env.end(), words.begin(), program);
  Notes own_notes;
  Words flags = flags_for_variables(env, own_notes);
  flags.insert(flags.end(), program + 1, words.end());
  SortedFlags sorted = sort_flags(flags);
  const config::Launch hub = as_pasted(sorted.hub);
  if (sorted.model.empty() && hub.model.empty()) return std::nullopt;

  Tree launch = Tree::map();
  launch.set("binary", Tree::string(*program));
  launch.set("model", Tree::string(sorted.model.empty() ? hub.model.string() : sorted.model));
  launch.set_unless_empty("projector", Tree::string(sorted.projector));
  launch.set_unless_empty("draft", Tree::string(hub.draft.string()));
  add_sizes(sorted, launch);
  launch.set_unless_empty("env", environment_of(env));
  launch.set_unless_empty("args", sorted.args);
  notes.insert(notes.end(), own_notes.begin(), own_notes.end());
  notes.insert(notes.end(), sorted.notes.begin(), sorted.notes.end());
  const auto is_for_hub = [](const std::string& e) { return e.starts_with("HF_") || e.starts_with("LLAMA_CACHE="); };
  if (!sorted.hub.empty() && (std::ranges::any_of(env, is_for_hub) || workers::find_flag(flags, token_flags)))
    notes.emplace_back("warmline downloads the model itself, so set HF_TOKEN or HF_HUB_CACHE in its own environment.");
  return launch;
}

struct ProxyUrl {
  bool is_local = false;  // and plain HTTP, with no path
  std::string port;       // digits, the port's macro, or empty
};

ProxyUrl read_proxy(const std::string& url) {
  static const RE2 local(R"(http://(?:localhost|127\.0\.0\.1|0\.0\.0\.0)(?::[^/]*)?/?)");
  static const RE2 port(R"(:(\d+|\$\{PORT\})(?:/|$))");
  if (url.empty()) return {true, std::string(port_macro)};
  ProxyUrl proxy{.is_local = RE2::FullMatch(url, local)};
  RE2::PartialMatch(url, port, &proxy.port);
  return proxy;
}

// Puts the port's macro in place of a fixed port: on the host's side of a container's mapping, or else where the
// command names a port. Returns whether there was such a place.
bool free_port(Words& words, Words& env, const std::string& port) {
  const RE2 mapping(fmt::format(R"(^((?:-p|--publish=)?(?:[\d.]+:)?){}(:\d+(?:/tcp)?)$)", port));
  const RE2 named(fmt::format(R"((?i)(port[= ]+|(?:localhost|\d\.\d+\.\d+\.\d+):){}(\b))", port));
  const auto replace_in = [](Words& all, const RE2& pattern) {
    int count = 0;
    for (std::string& word : all) count += RE2::GlobalReplace(&word, pattern, R"(\1${PORT}\2)");
    return count;
  };
  if (replace_in(words, mapping) > 0) return true;
  int count = replace_in(words, named) + replace_in(env, named);
  for (std::size_t i = 1; i < words.size(); ++i) {
    const std::string& before = words[i - 1];
    if (words[i] != port || (is_flag(before) && before != "-p" && !before.ends_with("port"))) continue;
    words[i] = port_macro;
    ++count;
  }
  return count > 0;
}

// warmline stops a command with SIGTERM, on which this shell runs the command that stops it.
Words with_stop_command(const Words& words, const Words& stop) {
  std::string stop_line;
  for (const std::string& word : stop) {
    const std::string quoted = joined_words({word});
    stop_line.append(stop_line.empty() ? "" : " ")
        .append(replaced(quoted, "${PID}", quoted.starts_with('\'') ? "'$!'" : "$!"));
  }
  Words all{"sh", "-c", fmt::format(R"(stop() {{ {}; wait; }}; trap stop TERM; "$@" & wait $!)", stop_line), "sh"};
  all.insert(all.end(), words.begin(), words.end());
  return all;
}

Tree command_launch(const Tree& model, Words words, Words env, Notes& notes) {
  static const RE2 llama(R"(llama[-_]server[^/\s]*(?:\s|$)|llama[-.]cpp[-:])");
  if (RE2::PartialMatch(model["cmd"].text, llama))
    notes.emplace_back(
        "It runs as it is written, so its conversations are not saved when it unloads. For that, warmline must "
        "start llama.cpp's own llama-server directly, with launch.model.");
  if (const std::string& path = model["checkEndpoint"].text; !path.empty() && path != "/health" && path != "/v1/models")
    notes.emplace_back("checkEndpoint is left out: the model is up once /health or /v1/models answers.");
  if (!model["useModelName"].text.empty())
    notes.emplace_back("useModelName is left out: the engine is sent the name that its /v1/models lists.");

  // Only a command's words can hold the port.
  const auto with_port = std::ranges::stable_partition(env, std::not_fn(mentions_port));
  words.insert(words.begin(), with_port.begin(), with_port.end());
  env.erase(with_port.begin(), with_port.end());
  if (sets_variable(words.front())) words.insert(words.begin(), "env");
  const Words stop = split_command(model["cmdStop"].text);

  Tree launch = Tree::map();
  launch.set("command", Tree::string(wrapped_command(stop.empty() ? words : with_stop_command(words, stop))));
  launch.set_unless_empty("env", environment_of(env));
  if (const std::string& seconds = model["unloadTimeout"].text; !seconds.empty() && seconds != "0")
    launch.set("stop_timeout", duration_of(seconds));
  return launch;
}

Tree attached_worker(const Tree& model, Notes& notes) {
  notes.emplace_back(
      "warmline cannot tell its cmd which port to use, so it neither starts nor stops this server. Start it "
      "yourself, or write a launch.command that takes ${PORT}.");
  Tree worker = Tree::map();
  worker.set("url", Tree::string(model["proxy"].text));
  worker.set_unless_empty("model", Tree::string(model["useModelName"].text));
  Tree workers = Tree::list();
  workers.children.push_back(std::move(worker));
  return workers;
}

// Outside Windows, a backslash would be read as an escape.
Words words_of(std::string command, Notes& notes) {
  static const RE2 drive(R"((?:^|[\s"'])[A-Za-z]:\\)");
  static const RE2 separator(R"(\\+([\w.]))");
  if (RE2::PartialMatch(command, drive)) {
    RE2::GlobalReplace(&command, separator, R"(/\1)");
    notes.emplace_back("Its paths are those of Windows. Correct them for this system.");
  }
  return split_command(command);
}

}  // namespace

Tree translate_command(const Tree& model, Notes& notes) {
  Words words = words_of(model["cmd"].text, notes);
  if (words.empty()) throw config::ConfigError("it has no cmd");
  Words env = model["env"].texts();
  if (std::erase_if(env, std::not_fn(sets_variable)) > 0)
    notes.emplace_back("An env entry is not NAME=value, and is left out.");

  Tree out = Tree::map();
  if (std::optional<Tree> launch = engine_launch(words, env, notes)) {
    if (!split_command(model["cmdStop"].text).empty())
      notes.emplace_back("cmdStop is left out: warmline saves the conversations, and then stops the engine.");
    out.set("launch", std::move(*launch));
    return out;
  }
  const ProxyUrl proxy = read_proxy(model["proxy"].text);
  const bool has_port = std::ranges::any_of(words, mentions_port) || std::ranges::any_of(env, mentions_port);
  if (has_port || (proxy.is_local && is_digits(proxy.port) && free_port(words, env, proxy.port))) {
    if (!proxy.is_local)
      notes.emplace_back(
          "proxy is left out: the command must answer at http://127.0.0.1:${PORT}, with no further path.");
    out.set("launch", command_launch(model, std::move(words), std::move(env), notes));
  } else if (proxy.port != port_macro) {
    out.set("workers", attached_worker(model, notes));
  } else {
    throw config::ConfigError("its cmd has no ${PORT}, and no proxy says where it listens");
  }
  return out;
}

Tree engine_args_in(const Words& words) { return sort_flags({std::ranges::find_if(words, is_flag), words.end()}).args; }

Tree duration_of(const std::string& value) {
  if (is_digits(value)) return Tree::bare(config::format_duration(config::parse_duration(value + "s")));
  return Tree::bare(value.ends_with('}') || is_digits(value.substr(value.size() - 1)) ? value + "s" : value);
}

}  // namespace warmline::cli::importing
