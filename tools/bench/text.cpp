#include "tools/bench/text.hpp"

#include <array>
#include <span>
#include <string_view>

namespace warmline::bench {
namespace {

using Words = std::span<const std::string_view>;

constexpr auto nouns = std::to_array<std::string_view>(
    {"account", "buffer", "client", "column", "config", "cursor", "event", "field",  "folder", "header", "index",
     "invoice", "job",    "label",  "limit",  "order",  "parser", "queue", "record", "report", "schema", "session",
     "socket",  "table",  "task",   "timer",  "token",  "user",   "value", "window", "price",  "worker"});
constexpr auto verbs =
    std::to_array<std::string_view>({"build", "check", "close", "copy", "count", "fetch", "filter", "load", "merge",
                                     "open", "parse", "print", "save", "sort", "split", "update"});

// In these, N stands for a noun, V for a verb and # for a number.
constexpr auto sentences = std::to_array<std::string_view>({
    "Always V the N before you V the N. ",
    "The N may hold at most # entries, so V each N once. ",
    "If the N is missing, V the N and say which N failed.\n",
    "Do not V a N that the N still uses. ",
    "We expect the N to V its N within # seconds. ",
    "A naïve N would V every N again, which is too slow.\n",
});
constexpr auto statements = std::to_array<std::string_view>({
    "\ndef V_N(N, N=#):\n",
    "    N = V(N, \"N\")\n",
    "    if not N.N:\n        raise ValueError(\"cannot V the N\")\n",
    "    for N in N.V():\n        N.V(N)\n",
    "    \"\"\"We V the N first, since the N may V it later.\"\"\"\n",
    "    return N.V(N) + #\n",
});

std::string_view pick(Dice& dice, Words words) { return words[dice.below(words.size())]; }

std::string fill(Dice& dice, Words patterns, std::size_t bytes) {
  std::string text;
  while (text.size() < bytes) {
    const std::string_view pattern = pick(dice, patterns);
    for (std::size_t at = 0; at < pattern.size(); ++at) {
      const char next = at + 1 < pattern.size() ? pattern[at + 1] : ' ';
      const char mark = next >= 'a' && next <= 'z' ? '\0' : pattern[at];
      if (mark == 'N' || mark == 'V') {
        text += mark == 'N' ? pick(dice, nouns) : pick(dice, verbs);
      } else if (mark == '#') {
        text += std::to_string(2 + dice.below(98));
      } else {
        text += pattern[at];
      }
    }
  }
  return text;
}

}  // namespace

Dice::Dice(std::initializer_list<std::uint32_t> seeds) {
  std::seed_seq sequence(seeds);
  engine_.seed(sequence);
}

std::string prose(Dice& dice, std::size_t bytes) { return fill(dice, sentences, bytes); }
std::string source_code(Dice& dice, std::size_t bytes) { return fill(dice, statements, bytes); }

}  // namespace warmline::bench
