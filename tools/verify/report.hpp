#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tools/verify/judge.hpp"

// What `warmline verify` prints. Nothing in it may name the user's files, hosts, models or keys.
namespace warmline::verify {

struct Cost {
  std::string name;
  double seconds = 0;
  std::size_t tokens = 0;  // of the prompt; 0 for a save or a restore
  std::size_t bytes = 0;   // of the engine's file
};

// Names and values, such as "engine" and "llama b9222".
using Setup = std::vector<std::pair<std::string, std::string>>;

struct Report {
  Setup setup;
  Noise noise;
  std::vector<Check> checks;
  std::vector<Cost> costs;
};

[[nodiscard]] std::string as_json(const Report& report);
void print_report(const Report& report);

}  // namespace warmline::verify
