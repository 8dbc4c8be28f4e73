#pragma once

#include <string>
#include <string_view>

#include "transcript/json/outline.hpp"

namespace warmline::translation {

// The members that a response object repeats from its request, without braces. The schema requires most of them, so
// what the request leaves out gets the vendor's default.
std::string echoed_members(json::Value request);

// The same members, with the limit and the sampling of the chat body that is served.
std::string with_served_sampling(std::string_view echo, json::Value chat_body);

}  // namespace warmline::translation
