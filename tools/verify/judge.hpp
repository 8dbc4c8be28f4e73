#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// From what was measured to a verdict. No I/O.
namespace warmline::verify {

enum class Verdict : std::uint8_t { passed, failed, skipped };

// How far the engine alone strays from its own fresh prefill.
struct Noise {
  std::vector<double> samples;
  bool engine_reuses = false;  // it counted cached tokens for a raw prompt that extended the last

  [[nodiscard]] double largest() const;
  // A turn that lies further from a fresh prefill is wrong.
  [[nodiscard]] double limit() const;
};

// Distances from a fresh prefill of the prompt that a turn should have had. Missing: the engine gave no logprobs.
struct Distances {
  std::optional<double> turn;
  std::optional<double> other_prompt;  // with another text in its first message
};

struct Check {
  std::string name;
  Verdict verdict = Verdict::skipped;
  std::string note;  // holds nothing of the user's
  Distances distances;
  bool is_of_cache = false;
};

// Where a turn's cached tokens should come from.
enum class Origin : std::uint8_t { memory, snapshot, prefill_ahead };

struct CachedTurn {
  Origin origin = Origin::memory;
  std::string source;  // as in X-Warmline-Cache
  std::string miss;
  std::optional<std::size_t> cached;  // by the engine's count
  std::size_t prompt = 0;
  std::size_t earlier_prompt = 0;  // of the turn before
};

// Whether this reason for a miss says that a restore was tried.
[[nodiscard]] bool is_failed_restore(std::string_view miss);

struct SplicedTurn {
  std::size_t prompt = 0;
  std::size_t expected_prompt = 0;
  std::optional<bool> has_expected_text;  // if the engine tells what it read
};

[[nodiscard]] Check judge(std::string name, const CachedTurn& turn, const Distances& distances, const Noise& noise);
[[nodiscard]] Check judge(std::string name, const SplicedTurn& turn, const Distances& distances, const Noise& noise);

// Failed if any check has. Otherwise passed, if a check of the cache has.
[[nodiscard]] Verdict overall(const std::vector<Check>& checks);

}  // namespace warmline::verify
