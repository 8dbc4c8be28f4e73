#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/readable.hpp"
#include "transcript/json/outline.hpp"

// Values as people read them in a terminal. A missing one is "-".
namespace warmline::cli {

using warmline::grouped;
using warmline::in_seconds;
using warmline::printable;

std::string shown(json::Value string);
std::string grouped(json::Value count);
std::string in_bytes(json::Value count);
std::string in_milliseconds(json::Value ms);
std::string percent(json::Value part, json::Value whole);
// The text of an excerpt as the "earlier" or the "later" request has it, with an ellipsis where it is cut off.
std::string side_of(json::Value excerpt, std::string_view side);

using Row = std::vector<std::string>;
// Pads the cells to columns.
void print_table(const std::vector<Row>& rows);
void print_line(std::string_view line = {});

}  // namespace warmline::cli
