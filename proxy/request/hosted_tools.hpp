#pragma once

#include <string>
#include <vector>

namespace warmline::proxy {

// Tells the operator of the hosted tools that a translation has left out, each type once. Thread-safe.
void log_left_out(const std::vector<std::string>& types);

}  // namespace warmline::proxy
