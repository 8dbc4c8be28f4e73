#pragma once

#include <string>
#include <vector>

#include "config/config.hpp"

namespace warmline::config {

class Value;

struct KeyInfo {
  std::string path;           // such as "models[].launch.slots"
  std::string default_value;  // as a file would spell it; empty if there is none
};

// Every key that takes a value.
[[nodiscard]] std::vector<KeyInfo> describe_keys();

// The paths of the keys that differ, such as "models[0].launch.slots". A list whose length differs counts as one key.
[[nodiscard]] std::vector<std::string> changed_keys(const Config& before, const Config& after);

// Overwrites the settings that the document names. Throws ConfigError.
void read_settings(const Value& document, Config& config);

// These throw ConfigError.
[[nodiscard]] Role parse_role(std::string_view text);
[[nodiscard]] KvEvents parse_kv_events(std::string_view text);

}  // namespace warmline::config
