#include "tools/bench/workload.hpp"

#include <algorithm>

#include <fmt/format.h>

namespace warmline::bench {
namespace {

constexpr std::size_t remark_bytes = 80;
constexpr std::size_t turns_per_remark = 5;

json::Object role(std::string_view name) { return json::Object().text("role", name); }

json::Object system_message(const Workload& workload) {
  Dice dice{workload.seed};
  const std::string opening =
      fmt::format("Session {}. You are a coding agent. Answer in one or two sentences.\n", workload.run_id);
  const std::size_t rest = workload.system_bytes - std::min(workload.system_bytes, opening.size());
  return role("system").text("content", opening + prose(dice, rest));
}

// Some templates put the tools before the system text, so they name the run too.
std::string tool_list(const Workload& workload) {
  constexpr std::string_view schema =
      R"({"type":"object","properties":{"path":{"type":"string"},"limit":{"type":"integer"}},"required":["path"]})";
  json::Object function;
  function.text("name", "read").text("description", fmt::format("Reads a file of session {}.", workload.run_id));
  function.raw("parameters", schema);
  return json::Array().add(json::Object().text("type", "function").raw("function", function.str())).str();
}

std::string chat_body(const Workload& workload, const json::Array& messages, std::size_t max_tokens) {
  json::Object body;
  body.text("model", workload.model).raw("messages", messages.str());
  if (workload.tools) body.raw("tools", tool_list(workload));
  body.number("max_tokens", max_tokens).number("temperature", 0);
  return body.flag("stream", true).raw("stream_options", R"({"include_usage":true})").str();
}

// From a quarter of the mean to 2.5 times it. Most are short, as tool results are.
std::size_t message_size(Dice& dice, std::size_t mean) {
  const double share = dice.share();
  return static_cast<std::size_t>(static_cast<double>(mean) * (0.25 + (2.25 * share * share)));
}

}  // namespace

SimulatedAgent::SimulatedAgent(const Workload& workload, std::size_t number)
    : workload_(workload), number_(static_cast<std::uint32_t>(number)) {
  Dice habits = dice(Purpose::drift);
  if (workload.drift) drift_ = Drift::draw(habits);
  history_.add(system_message(workload));
  Dice words = dice(Purpose::text);
  const std::string task = prose(words, message_size(words, workload.message_bytes));
  newest_.push_back({role("user"), fmt::format("Task {}: {}Which file do you need first?", number + 1, task)});
}

Dice SimulatedAgent::dice(Purpose purpose) const {
  return {workload_.seed, number_, turn_, static_cast<std::uint32_t>(purpose)};
}

std::string SimulatedAgent::name() const { return fmt::format("{}-{}", workload_.run_id, number_ + 1); }

double SimulatedAgent::think_s() const { return 2 * workload_.think_s * dice(Purpose::pause).share(); }

std::string SimulatedAgent::request() const {
  json::Array messages = history_;
  for (Said said : newest_) {
    if (drift_.newest_as_parts) {
      said.speaker.raw("content", json::Array().add(json::Object().text("type", "text").text("text", said.text)).str());
    } else {
      said.speaker.text("content", said.text);
    }
    messages.add(said.speaker);
  }
  return drift_.spell(chat_body(workload_, messages, workload_.max_tokens));
}

void SimulatedAgent::hear(const Reply& reply) {
  for (Said& said : newest_) history_.add(said.speaker.text("content", said.text));
  newest_.clear();
  Reply replayed = drift_.replay(reply);
  if (!reply.complete()) replayed.calls.clear();  // half a call cannot be run, and engines refuse its arguments
  history_.raw(replayed.message());
  ++turn_;

  Dice words = dice(Purpose::text);
  const std::size_t size = message_size(words, workload_.message_bytes);
  if (replayed.calls.empty()) {
    newest_.push_back({role("user"), "Here is the file:\n" + source_code(words, size) + "\nWhat should change?"});
    return;
  }
  for (const ReplyCall& call : replayed.calls)
    newest_.push_back(
        {role("tool").escaped("tool_call_id", call.id), source_code(words, size / replayed.calls.size())});
  if (words.below(turns_per_remark) == 0) newest_.push_back({role("user"), prose(words, remark_bytes)});
}

std::string shared_request(const Workload& workload) {
  return chat_body(workload, json::Array().add(system_message(workload)).add(role("user").text("content", "Hi")), 1);
}

}  // namespace warmline::bench
