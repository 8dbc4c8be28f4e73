#include "tools/launch/agents.hpp"

#include <algorithm>
#include <stdexcept>

#include <fmt/format.h>
#include <re2/re2.h>

#include "base/ascii.hpp"
#include "config/load.hpp"
#include "transcript/json/document.hpp"
#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"
#include "workers/launch/child_process.hpp"

namespace warmline::cli {
namespace {

using Strings = std::vector<std::string>;

// Longer than warmline lets a turn wait for its slot and its first token.
constexpr std::size_t patience_s = 1800;
constexpr std::size_t patience_ms = patience_s * 1000;
constexpr std::size_t longest_output = 32'000;
constexpr const char* key_variable = "WARMLINE_API_KEY";

// An agent keeps this much of the context free for a reply.
std::size_t output_limit(std::size_t context) { return std::min(longest_output, context / 4); }

std::string value_in(const Strings& environment, std::string_view name) {
  for (const std::string_view entry : environment) {
    if (entry.starts_with(name) && entry.substr(name.size()).starts_with('='))
      return std::string(entry.substr(name.size() + 1));
  }
  return {};
}

std::string assignment(std::string_view name, const auto& value) { return fmt::format("{}={}", name, value); }

// `own` comes before the user's arguments, so that those win.
AgentRun run_with(const AgentSession& session, Strings own, const Strings& variables) {
  own.insert(own.end(), session.arguments.begin(), session.arguments.end());
  return {std::move(own), workers::with_variables(session.environment, variables)};
}

AgentRun claude_run(const AgentSession& session) {
  Strings variables{assignment("ANTHROPIC_BASE_URL", session.url), assignment("ANTHROPIC_AUTH_TOKEN", session.key),
                    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1"};
  for (const char* name : {"ANTHROPIC_MODEL", "CLAUDE_CODE_SUBAGENT_MODEL", "ANTHROPIC_DEFAULT_HAIKU_MODEL",
                           "ANTHROPIC_DEFAULT_SONNET_MODEL", "ANTHROPIC_DEFAULT_OPUS_MODEL",
                           "ANTHROPIC_DEFAULT_FABLE_MODEL", "ANTHROPIC_SMALL_FAST_MODEL"})
    variables.push_back(assignment(name, session.model));
  for (const char* name : {"CLAUDE_STREAM_IDLE_TIMEOUT_MS", "CLAUDE_ASYNC_AGENT_STALL_TIMEOUT_MS", "API_TIMEOUT_MS"})
    variables.push_back(assignment(name, patience_ms));
  // Without this it would rewrite "opus" as "opus[1m]" in the user's settings, as it does for any user of a key.
  variables.emplace_back("CLAUDE_CODE_DISABLE_1M_CONTEXT=1");
  if (session.context) {
    variables.push_back(assignment("CLAUDE_CODE_MAX_CONTEXT_TOKENS", *session.context));
    variables.push_back(assignment("CLAUDE_CODE_MAX_OUTPUT_TOKENS", output_limit(*session.context)));
  }
  // The `env` of the user's settings wins over the environment, and that of --settings wins over both.
  json::Object env;
  for (const std::string& entry : variables)
    env.text(entry.substr(0, entry.find('=')), entry.substr(entry.find('=') + 1));
  env.text("ANTHROPIC_API_KEY", "").text("ANTHROPIC_CUSTOM_HEADERS", "");
  const std::filesystem::path settings = session.folder / "settings.json";
  // With this, it takes no provider, address or key from any settings file.
  variables.emplace_back("CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST=1");

  static const RE2 cloud(
      "^(ANTHROPIC_|CLAUDE_CODE_(OAUTH_|API_KEY_|USE_(BEDROCK|VERTEX|FOUNDRY|MANTLE|GATEWAY|ANTHROPIC)))", RE2::Latin1);
  AgentSession clean = session;
  std::erase_if(clean.environment, [](const std::string& entry) { return RE2::PartialMatch(entry, cloud); });
  AgentRun run = run_with(clean, {"--settings", settings.string()}, variables);
  run.files[settings] = json::Object().text("apiKeyHelper", "").raw("env", env.str()).str();
  return run;
}

// A JSON string is a TOML string too.
AgentRun codex_run(const AgentSession& session) {
  Strings own{
      "-c",
      assignment("model", json::quote(session.model)),
      "-c",
      R"(model_provider="warmline")",
      "-c",
      fmt::format(R"(model_providers.warmline={{name="warmline",base_url={},env_key="{}",wire_api="responses"}})",
                  json::quote(session.url + "/v1"), key_variable)};
  if (session.context) own.insert(own.end(), {"-c", assignment("model_context_window", *session.context)});
  return run_with(session, std::move(own), {assignment(key_variable, session.key)});
}

AgentRun opencode_run(const AgentSession& session) {
  const std::string model = "warmline/" + session.model;
  json::Object entry;
  if (session.context)
    entry.raw(
        "limit",
        json::Object().number("context", *session.context).number("output", output_limit(*session.context)).str());
  json::Object options;
  options.text("baseURL", session.url + "/v1").text("apiKey", fmt::format("{{env:{}}}", key_variable));
  json::Object provider;
  provider.text("npm", "@ai-sdk/openai-compatible").raw("options", options.str());
  provider.raw("models", json::Object().raw(json::escape(session.model), entry.str()).str());
  json::Object agents;  // each may have a model of its own in the user's config
  for (const char* name : {"build", "plan", "general", "explore", "title", "summary", "compaction"})
    agents.raw(name, json::Object().text("model", model).str());
  json::Object config;
  config.text("model", model).text("small_model", model).raw("enabled_providers", R"(["warmline"])");
  config.raw("provider", json::Object().raw("warmline", provider.str()).str()).raw("agent", agents.str());
  return run_with(session, {},
                  {assignment("OPENCODE_CONFIG_CONTENT", config.str()), assignment(key_variable, session.key)});
}

// Only a settings file can give the context, and only the system's wins over the user's.
AgentRun qwen_run(const AgentSession& session) {
  const std::filesystem::path hidden = system_settings_file("qwen", session.environment);
  const json::Document system(trim(session.system_settings).empty() ? R"({"$version": 4})" : session.system_settings);
  if (!system.root().is_object())
    throw std::runtime_error(fmt::format("{} is not plain JSON, so its settings cannot be passed on", hidden.string()));
  json::Object generation;
  generation.number("timeout", patience_ms).number("streamIdleTimeoutMs", patience_ms);
  if (session.context) generation.number("contextWindowSize", *session.context);
  json::Object model;
  model.text("id", session.model).text("baseUrl", session.url + "/v1").text("envKey", key_variable);
  model.raw("generationConfig", generation.str());
  json::Object settings(system.root(), {"modelProviders", "fastModel"});
  settings.raw("modelProviders", json::Object().raw("openai", json::Array().add(model).str()).str())
      .text("fastModel", "");

  const std::filesystem::path file = session.folder / "settings.json";
  Strings variables{assignment("QWEN_CODE_SYSTEM_SETTINGS_PATH", file.string()),
                    assignment(key_variable, session.key),
                    assignment("OPENAI_API_KEY", session.key),
                    assignment("OPENAI_BASE_URL", session.url + "/v1"),
                    assignment("OPENAI_MODEL", session.model),
                    "QWEN_STREAM_MAX_LIFETIME_MS=0"};
  if (session.context) variables.push_back(assignment("QWEN_CODE_MAX_OUTPUT_TOKENS", output_limit(*session.context)));
  // It looks for the system's defaults beside the system's settings.
  if (value_in(session.environment, "QWEN_CODE_SYSTEM_DEFAULTS_PATH").empty())
    variables.push_back(
        assignment("QWEN_CODE_SYSTEM_DEFAULTS_PATH", (hidden.parent_path() / "system-defaults.json").string()));
  AgentRun run = run_with(session, {"--auth-type", "openai", "--model", session.model}, variables);
  run.files[file] = settings.str();
  return run;
}

// aider's .env files win over the environment, and the one that --env-file names is read last.
AgentRun aider_run(const AgentSession& session) {
  const std::string model = "openai/" + session.model;
  const std::string url = session.url + "/v1";
  const std::filesystem::path variables = session.folder / "variables.env";
  const std::filesystem::path metadata = session.folder / "metadata.json";
  AgentRun run = run_with(
      session,
      {"--model", model, "--weak-model", model, "--editor-model", model, "--openai-api-base", url, "--timeout",
       std::to_string(patience_s), "--env-file", variables.string(), "--model-metadata-file", metadata.string()},
      {});
  run.files[variables] =
      fmt::format("AIDER_OPENAI_API_KEY={}\nOPENAI_BASE_URL={}\n", json::quote(session.key), json::quote(url));
  json::Object facts;
  facts.text("litellm_provider", "openai").text("mode", "chat");
  if (session.context)
    facts.number("max_input_tokens", *session.context).number("max_output_tokens", output_limit(*session.context));
  run.files[metadata] = json::Object().raw(json::escape(model), facts.str()).str();
  return run;
}

const std::map<std::string, AgentRun (*)(const AgentSession&)>& agent_recipes() {
  static const std::map<std::string, AgentRun (*)(const AgentSession&)> recipes{{"aider", aider_run},
                                                                                {"claude", claude_run},
                                                                                {"codex", codex_run},
                                                                                {"opencode", opencode_run},
                                                                                {"qwen", qwen_run}};
  return recipes;
}

// A web proxy could not reach a server on this machine, and must not see its prompts.
void bypass_web_proxy(const std::string& url, Strings& environment) {
  const config::Address address = config::parse_url(url).address;
  if (!address.is_loopback()) return;
  const std::string lower = value_in(environment, "no_proxy");
  const std::string listed = lower.empty() ? value_in(environment, "NO_PROXY") : lower;
  const std::string all = listed == "*" ? listed : listed + (listed.empty() ? "" : ",") + address.host;
  environment = workers::with_variables(std::move(environment), {"no_proxy=" + all, "NO_PROXY=" + all});
}

}  // namespace

std::vector<std::string> agent_names() {
  Strings names;
  for (const auto& recipe : agent_recipes()) names.push_back(recipe.first);
  return names;
}

std::filesystem::path system_settings_file(const std::string& agent, const std::vector<std::string>& environment) {
  if (agent != "qwen") return {};
  if (std::string named = value_in(environment, "QWEN_CODE_SYSTEM_SETTINGS_PATH"); !named.empty()) return named;
#ifdef __APPLE__
  return "/Library/Application Support/QwenCode/settings.json";
#else
  return "/etc/qwen-code/settings.json";
#endif
}

AgentRun plan_agent_run(const std::string& agent, const AgentSession& session) {
  AgentRun run = agent_recipes().at(agent)(session);
  bypass_web_proxy(session.url, run.environment);
  return run;
}

}  // namespace warmline::cli
