#pragma once

#include <string>
#include <vector>

#include "transcript/json/outline.hpp"

// What `warmline doctor` makes of a server's status and its recent turns. No I/O.
namespace warmline::cli {

// The misses of one model that have one cause and one cure.
struct Ailment {
  std::string model;
  std::string reason;
  std::string cure;
  std::string config;  // YAML to merge into the config file, if that is the cure
  std::string effect;  // of a drift rule, on what the model reads
  std::size_t turns = 0;
  std::size_t lost_tokens = 0;
  json::Value example;  // the turn that lost the most
};

struct Diagnosis {
  std::size_t turns = 0;
  std::vector<Ailment> ailments;   // the costliest first
  std::vector<std::string> notes;  // on workers and models, whether or not turns have missed
};

// The result holds views of `turns`.
Diagnosis diagnose(json::Value status, json::Value turns);

}  // namespace warmline::cli
