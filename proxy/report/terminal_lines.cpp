#include "proxy/report/terminal_lines.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/readable.hpp"

namespace warmline::proxy {
namespace {

constexpr Seconds long_prefill{1};
constexpr std::size_t bar_width = 20;
constexpr std::size_t longest_product = 40;

// A User-Agent starts with the client's own name and version.
std::string who_asked(const TurnReport& turn) {
  const std::string_view agent = turn.user_agent;
  const std::string_view product = agent.substr(0, std::min(agent.find(' '), longest_product));
  return fmt::format("{}{}{}", turn.tenant, turn.tenant.empty() ? "" : ", ",
                     product.empty() ? std::string_view(turn.client) : product);
}

std::string per_second(double rate) {
  return (rate < 100 ? fmt::format("{:.1f}", rate) : grouped(static_cast<std::size_t>(std::llround(rate)))) + " tok/s";
}

std::string what_was_read(const TurnReport& turn) {
  const std::string_view source = name(turn.source);
  if (!turn.usage.prompt) return std::string(source);
  const std::size_t prompt = *turn.usage.prompt;
  const std::optional<std::size_t> found = turn.usage.found();
  if (!found) return fmt::format("{}, {} in", source, grouped(prompt));
  return fmt::format("{}, {} in ({} new)", source, grouped(prompt), grouped(prompt - std::min(prompt, *found)));
}

std::string what_was_served(const TurnReport& turn) {
  std::vector<std::string> parts{what_was_read(turn)};
  const bool is_timed = turn.was_streamed && turn.first_token_s;
  if (is_timed) parts.push_back("first token " + in_seconds(*turn.first_token_s));
  if (const std::size_t sampled = turn.usage.completion.value_or(0); sampled > 0) {
    parts.push_back(grouped(sampled) + " out");
    const double decoding_s = is_timed ? turn.total_s - *turn.first_token_s : 0;
    if (sampled > 1 && decoding_s > 0)
      parts.back() += " at " + per_second(static_cast<double>(sampled - 1) / decoding_s);
  }
  if (!is_timed) parts.push_back("took " + in_seconds(turn.total_s));
  if (turn.miss) parts.push_back(fmt::format("missed: {}", name(turn.miss->reason)));
  return fmt::to_string(fmt::join(parts, ", "));
}

std::string what_became_of(const TurnReport& turn) {
  if (turn.is_probe) return fmt::format("a probe, answered {}", turn.status);
  if (turn.is_cancelled()) return "cancelled after " + in_seconds(turn.total_s);
  if (turn.error.empty()) return what_was_served(turn);
  return fmt::format("failed with {} {}{}", turn.status, turn.error,
                     turn.total_s < 1 ? "" : " after " + in_seconds(turn.total_s));
}

// In whole seconds, so that the line is not redrawn all the time.
std::string roughly(double seconds) { return seconds < 120 ? fmt::format("{:.0f} s", seconds) : in_seconds(seconds); }

std::string how_far(const TurnProgress& turn) {
  if (!turn.prompt_tokens) return "for " + roughly(turn.in_phase.count());
  const std::size_t fresh = *turn.prompt_tokens - turn.cached_tokens.value_or(0);
  if (!turn.prefilled_tokens || fresh == 0)
    return fmt::format("of a prompt of {} tokens, for {}", grouped(*turn.prompt_tokens),
                       roughly(turn.in_phase.count()));
  const std::size_t done = *turn.prefilled_tokens;
  const double share = static_cast<double>(done) / static_cast<double>(fresh);
  std::string bar(static_cast<std::size_t>(share * bar_width), '#');
  bar.resize(bar_width, '.');
  std::string text = fmt::format("[{}] {} of {}", bar, grouped(done), grouped(fresh));
  if (const std::optional<double> rate = turn.tokens_per_second)
    text += fmt::format(", {} left at {}", roughly(static_cast<double>(fresh - done) / *rate), per_second(*rate));
  return text;
}

}  // namespace

std::string terminal_line(const TurnReport& turn) {
  if (turn.status == 200 && turn.worker.empty()) return {};
  std::string subject = turn.model;
  if (subject.empty()) subject = turn.path.empty() ? "a request" : turn.method + " " + turn.path;
  std::string line = fmt::format("{}: {} ({})", subject, what_became_of(turn), who_asked(turn));
  // For `warmline explain`.
  if (turn.miss || (!turn.error.empty() && !turn.worker.empty())) line += " " + turn.id;
  return printable(line);
}

std::string prefill_line(std::span<const TurnProgress> turns) {
  const auto is_long = [](const TurnProgress& turn) {
    return turn.phase == TurnPhase::prefill && turn.in_phase >= long_prefill;
  };
  const auto first = std::ranges::find_if(turns, is_long);
  if (first == turns.end()) return {};
  const auto others = std::ranges::count_if(turns, is_long) - 1;
  return printable(fmt::format("{}: prefill {}{}", first->model, how_far(*first),
                               others == 0 ? "" : fmt::format(" (and {} more)", others)));
}

}  // namespace warmline::proxy
