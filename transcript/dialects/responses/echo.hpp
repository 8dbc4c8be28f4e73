#pragma once

#include <string>

#include "transcript/json/outline.hpp"

namespace warmline::translation {

// The members that a response object repeats from its request, without braces. The schema requires most of them, so
// what the request leaves out gets the vendor's default.
std::string echoed_members(json::Value request);

}  // namespace warmline::translation
