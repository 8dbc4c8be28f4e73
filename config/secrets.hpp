#pragma once

#include <set>
#include <string>
#include <string_view>

#include "config/config.hpp"

namespace warmline::config {

// The config's API keys, tokens and passwords, and the environment's keys for S3 if it uses that.
[[nodiscard]] std::set<std::string> secrets_of(const Config& config);

// Whether a variable, as "NAME=value", holds one of the secrets or a telling part of one, or is a variable from which
// warmline's own commands take a key.
[[nodiscard]] bool reveals_secret(std::string_view variable, const std::set<std::string>& secrets);

}  // namespace warmline::config
