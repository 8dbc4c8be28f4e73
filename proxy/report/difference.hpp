#pragma once

#include <span>
#include <string>

#include "config/config.hpp"
#include "transcript/keys/drift_rules.hpp"

// Finds the first place at which a later request says something else than an earlier one. No I/O.
namespace warmline::proxy {

// Each text is whole characters, and has at most the size that was asked for.
struct Difference {
  [[nodiscard]] std::string json() const;

  std::string where;
  std::string before;  // what both have up to that place
  std::string earlier;
  std::string later;
  bool starts_earlier = false;  // `before` is cut off
  bool earlier_goes_on = false;
  bool later_goes_on = false;
  bool is_in_call = false;  // of a reply
  config::Drift rules;      // that would hide it, where those were sought
};

Difference text_difference(std::string where, std::string_view earlier, std::string_view later, std::size_t size);
Difference tools_difference(json::Value earlier, json::Value later, std::size_t size);
// `earlier` and `later` are whole chat bodies.
Difference options_difference(json::Value earlier, json::Value later, std::size_t size);
// Compares the messages of one link, less what the rules hide. `later` may be empty. `index` is the link's place in the
// request.
Difference message_difference(std::span<const Message> earlier, std::span<const Message> later, std::size_t index,
                              const DriftRules& rules, std::size_t size);

}  // namespace warmline::proxy
