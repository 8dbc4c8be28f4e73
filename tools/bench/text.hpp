#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <random>
#include <string>

// Made-up text for `warmline bench`.
namespace warmline::bench {

// The standard distributions differ between libraries, and a seed must give one workload everywhere.
class Dice {
 public:
  Dice(std::initializer_list<std::uint32_t> seeds);

  std::size_t below(std::size_t limit) { return engine_() % limit; }
  double share() { return static_cast<double>(below(1000)) / 1000; }
  bool toss() { return below(2) == 1; }

 private:
  std::mt19937 engine_;
};

// Both end with the sentence or the line that reaches `bytes`.
std::string prose(Dice& dice, std::size_t bytes);
std::string source_code(Dice& dice, std::size_t bytes);

}  // namespace warmline::bench
