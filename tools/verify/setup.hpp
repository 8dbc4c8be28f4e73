#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tools/verify/private_server.hpp"
#include "tools/verify/report.hpp"

// Describes the machine, the engine and the model for a bug report, without a name that the user chose.
namespace warmline::verify {

// The text if it is short, and is neither a path nor an address. Otherwise "?".
[[nodiscard]] std::string harmless(std::string_view text);

// The engine's flags that bear on its cache or its rounding. Of the others, there is only the number.
[[nodiscard]] std::string telling_flags(const std::vector<std::string>& args);

// `version` is what an attached engine has told.
[[nodiscard]] Setup describe_setup(PrivateServer& server, const config::Config& config,
                                   const std::vector<Worker>& workers, std::string_view version);

}  // namespace warmline::verify
