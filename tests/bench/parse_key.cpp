// What the proxy does with every request before it can be routed: parse, key, and match against the index.
#include <cstdlib>
#include <filesystem>
#include <random>
#include <string>

#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include "router/history/history.hpp"
#include "router/store/index.hpp"
#include "transcript/json/writer.hpp"
#include "transcript/keys/recognizer.hpp"

namespace warmline {
namespace {

constexpr std::size_t max_messages = 20'000;

// Escaped text with one `escape` in every 32 bytes.
std::string prose(std::size_t seed, std::size_t bytes, std::string_view escape = "\\n") {
  std::minstd_rand random(seed + 1);
  std::string text;
  while (text.size() < bytes) {
    for (std::size_t i = escape.size(); i < 32; ++i) text += "etaoin shrdlu "[random() % 14];
    text += escape;
  }
  return text;
}

json::Object said(std::string_view role, const std::string& text) {
  return json::Object().text("role", role).escaped("content", text);
}

std::string call(std::size_t id, std::size_t tool, const std::string& text) {
  const std::string arguments =
      json::Object().text("path", "src/main.cpp").escaped("text", text).number("line", id).str();
  const json::Object function = json::Object().text("name", fmt::format("tool_{}", tool)).text("arguments", arguments);
  return json::Object()
      .text("id", fmt::format("call_{}", id))
      .text("type", "function")
      .raw("function", function.str())
      .str();
}

json::Object result(std::size_t id, const std::string& text) {
  return said("tool", text).text("tool_call_id", fmt::format("call_{}", id));
}

std::string request(const json::Array& messages, std::size_t tool_count = 0, std::size_t description_bytes = 0) {
  json::Array tools;
  for (std::size_t i = 0; i < tool_count; ++i) {
    tools.raw(fmt::format(R"({{"type":"function","function":{{"name":"tool_{}","description":"{}","parameters":{}}}}})",
                          i, prose(i, description_bytes),
                          R"({"type":"object","properties":{"path":{"type":"string"},"text":{"type":"string"},)"
                          R"("line":{"type":"integer","default":1}},"required":["path"]})"));
  }
  return json::Object().text("model", "m").raw("tools", tools.str()).raw("messages", messages.str()).str();
}

// 200 messages of 2 KB.
std::string chat(std::string_view escape) {
  json::Array messages;
  messages.add(said("system", prose(0, 2048, escape)));
  for (std::size_t i = 1; i < 200; ++i) messages.add(said(i % 2 == 1 ? "user" : "assistant", prose(i, 2048, escape)));
  return request(messages);
}

// 20 tools, and 100 rounds of reasoning, a call and its result.
std::string tool_loop() {
  json::Array messages;
  messages.add(said("system", prose(0, 8192))).add(said("user", prose(1, 512)));
  for (std::size_t i = 0; i < 100; ++i) {
    const std::string calls = json::Array().raw(call(i, i % 20, prose(i, 256))).str();
    messages.add(said("assistant", prose(i, 64)).escaped("reasoning_content", prose(i, 448)).raw("tool_calls", calls));
    messages.add(result(i, prose(i, 2816)));
  }
  return request(messages, 20, 512);
}

// As many tools as calls, all in one reply, and each result in a link of its own.
std::string crowded(std::size_t count) {
  json::Array calls;
  for (std::size_t i = 0; i < count; ++i) calls.raw(call(i, i, ""));
  json::Array messages;
  messages.add(said("user", "Go.")).add(said("assistant", "").raw("tool_calls", calls.str()));
  for (std::size_t i = 0; i < count; ++i) messages.add(result(i, "done")).add(said("user", "And?"));
  return request(messages, count);
}

struct Keyed {
  Keyed(std::string& body, const Hasher& hasher)
      : outline(json::Outline::repairing(body, json::default_depth)),
        transcript(outline.root(), max_messages),
        canonical(canonicalize(transcript, hasher, {}, "tenant", "m")) {}

  json::Outline outline;
  Transcript transcript;
  Canonical canonical;
};

void parse_and_key(benchmark::State& state, std::string body) {
  const Hasher hasher("secret");
  body.reserve(body.size() + json::padding);
  for ([[maybe_unused]] auto pass : state) {
    Key key = Keyed(body, hasher).canonical.links.back().key;
    benchmark::DoNotOptimize(key);
  }
  state.SetBytesProcessed(state.iterations() * static_cast<std::int64_t>(body.size()));
  state.counters["body_bytes"] = static_cast<double>(body.size());
}

void recognize_and_key(benchmark::State& state, std::string body) {
  const Hasher hasher("secret");
  const DriftRules rules;
  Recognizer recognizer(hasher, std::size_t{1} << 27U);
  body.reserve(body.size() + json::padding);
  for ([[maybe_unused]] auto pass : state) {
    Recognizer::Reading reading(recognizer, body, "messages", json::default_depth, "tenant");
    const Transcript transcript(reading.outline().root(), max_messages);
    Key key = reading.canonicalize(transcript, rules, "tenant", "m").links.back().key;
    benchmark::DoNotOptimize(key);
  }
  state.SetBytesProcessed(state.iterations() * static_cast<std::int64_t>(body.size()));
}

void parse_and_key_crowded(benchmark::State& state) {
  parse_and_key(state, crowded(static_cast<std::size_t>(state.range(0))));
}

// With `respelled`, every reply was first served in other bytes.
void known_history(benchmark::State& state, std::string body, bool respelled) {
  std::string dir = (std::filesystem::temp_directory_path() / "warmline-bench-XXXXXX").string();
  if (mkdtemp(dir.data()) == nullptr) return state.SkipWithError("cannot make a temporary folder");
  {
    router::Database database(dir);
    router::Index index(database, std::uint64_t{1} << 30U, std::chrono::hours(1));
    router::Index::Scope records(index, "tenant", "m", {});
    const Hasher hasher(database.secret());
    const Keyed first(body, hasher);
    router::History(first.transcript, first.canonical, hasher, records, {}).commit({});
    database.empty_log();

    std::string replay = body;
    for (std::size_t at = 0; respelled && (at = replay.find(":\"assistant\"", at)) != std::string::npos; at += 2) {
      replay.insert(at + 1, " ");
    }
    const Keyed next(replay, hasher);
    for ([[maybe_unused]] auto pass : state) {
      auto runs = router::History(next.transcript, next.canonical, hasher, records, {}).runs();
      benchmark::DoNotOptimize(runs);
    }
  }
  std::filesystem::remove_all(dir);
}

BENCHMARK_CAPTURE(parse_and_key, chat, chat("\\n"))->Unit(benchmark::kMicrosecond);
BENCHMARK_CAPTURE(parse_and_key, tool_loop, tool_loop())->Unit(benchmark::kMicrosecond);
BENCHMARK_CAPTURE(parse_and_key, unicode_escapes, chat("\\u00e9"))->Unit(benchmark::kMicrosecond);
BENCHMARK_CAPTURE(recognize_and_key, chat, chat("\\n"))->Unit(benchmark::kMicrosecond);
BENCHMARK_CAPTURE(recognize_and_key, tool_loop, tool_loop())->Unit(benchmark::kMicrosecond);
BENCHMARK_CAPTURE(recognize_and_key, unicode_escapes, chat("\\u00e9"))->Unit(benchmark::kMicrosecond);
BENCHMARK(parse_and_key_crowded)->Arg(999)->Arg(9999)->Unit(benchmark::kMicrosecond);
BENCHMARK_CAPTURE(known_history, verbatim, chat("\\n"), false)->Unit(benchmark::kMicrosecond);
BENCHMARK_CAPTURE(known_history, respelled, tool_loop(), true)->Unit(benchmark::kMicrosecond);
BENCHMARK_CAPTURE(known_history, crowded, crowded(9999), true)->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace warmline
