#include "tools/simulate/request_log_reader.hpp"

#include <algorithm>
#include <set>
#include <stdexcept>
#include <unordered_map>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "transcript/json/outline.hpp"

namespace warmline::router::sim {
namespace {

constexpr std::string_view line_start = R"({"time":)";
constexpr std::size_t logged_block = 64;
constexpr std::size_t most_logged_tokens = 1U << 24U;
constexpr double latest_time_s = 1e12;

struct LoggedTurn {
  double time = 0;
  std::size_t input = 0;
  std::size_t output = 0;
  std::string conversation;  // empty: it shares nothing
  std::string head;
  std::size_t head_tokens = 0;
  std::size_t known_tokens = 0;
};

LoggedTurn read_turn(json::Value line) {
  const auto tokens = [&](std::string_view name) {
    const std::optional<std::size_t> count = line[name] ? line[name].count() : 0;
    if (!count || *count > most_logged_tokens)
      throw std::runtime_error(fmt::format("\"{}\" must be a whole number up to {}", name, most_logged_tokens));
    return *count;
  };
  const double time = line["time"].number().value_or(-1);
  if (time < 0 || time > latest_time_s) throw std::runtime_error("\"time\" must be a Unix time");
  return {time,
          std::max<std::size_t>(tokens("prompt_tokens"), 1),
          tokens("completion_tokens"),
          line["conversation"].text(),
          line["head"].text(),
          tokens("head_tokens"),
          tokens("known_tokens")};
}

// The log has no hashes of blocks. They are made up, so that a prompt repeats its conversation's last one as far as it
// was known, or else the tools and system text of others.
Trace trace_of(std::vector<LoggedTurn> turns) {
  std::ranges::stable_sort(turns, {}, &LoggedTurn::time);
  std::vector<TraceEntry> requests;
  std::unordered_map<std::string, RequestId> latest_of_conversation;
  std::unordered_map<std::string, RequestId> first_with_head;
  std::size_t conversations = 0;
  std::int64_t blocks_named = 0;
  for (const LoggedTurn& turn : turns) {
    TraceEntry request{.input = turn.input, .output = turn.output, .delay = Seconds(turn.time - turns.front().time)};
    const auto repeat = [&](RequestId earlier, std::size_t tokens) {
      const std::vector<std::int64_t>& blocks = requests[earlier].blocks;
      const std::size_t count = std::min(std::min(tokens, turn.input) / logged_block, blocks.size());
      if (count > request.blocks.size())
        request.blocks.assign(blocks.begin(), blocks.begin() + static_cast<std::ptrdiff_t>(count));
    };
    request.conversation = conversations;
    if (!turn.conversation.empty()) {
      if (const auto [first, is_new] = first_with_head.try_emplace(turn.head, requests.size()); !is_new)
        repeat(first->second, turn.head_tokens);
      if (const auto [latest, is_new] = latest_of_conversation.try_emplace(turn.conversation, requests.size());
          !is_new) {
        request.conversation = requests[latest->second].conversation;
        repeat(std::exchange(latest->second, requests.size()), turn.known_tokens);
      }
    }
    conversations = std::max(conversations, request.conversation + 1);
    while (request.blocks.size() < turn.input / logged_block) request.blocks.push_back(blocks_named++);
    requests.push_back(std::move(request));
  }
  return {std::move(requests), logged_block, Conversations::logged};
}

}  // namespace

std::optional<Trace> parse_request_log(std::string_view text, std::string_view source, std::string_view model) {
  if (text.find(line_start) == std::string_view::npos || text.find(R"("route":)") == std::string_view::npos)
    return std::nullopt;
  std::vector<LoggedTurn> turns;
  std::set<std::string> models;
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    const std::size_t start = line.find(line_start);
    if (start == std::string_view::npos) continue;
    try {
      // The last line of a log that is still being written may be cut off.
      const json::Outline turn =
          text.empty() ? json::Outline::lenient(line.substr(start)) : json::Outline(line.substr(start));
      if (!turn["prompt_tokens"]) continue;
      models.insert(turn["model"].text());
      if (model.empty() || turn["model"].text() == model) turns.push_back(read_turn(turn.root()));
    } catch (const std::exception& error) {
      throw std::runtime_error(fmt::format("{}:{}: {}", source, number, error.what()));
    }
  }
  if (models.empty())
    throw std::runtime_error(fmt::format("{}: the log has no answered turns with token counts", source));
  if (turns.empty() || (model.empty() && models.size() > 1))
    throw std::runtime_error(
        fmt::format("{}: choose one of its models with --model: {}", source, fmt::join(models, ", ")));
  return trace_of(std::move(turns));
}

}  // namespace warmline::router::sim
