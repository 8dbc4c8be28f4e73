#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

// The made-up texts that `warmline verify` sends. No I/O.
namespace warmline::verify {

// A text of about `bytes`, with the answer to each question somewhere in it. The seeds n and n + 1 differ in every
// answer.
[[nodiscard]] std::string notes(std::uint32_t seed, std::size_t bytes);
[[nodiscard]] std::string question(std::size_t number);

inline constexpr std::string_view system_text = "You are a careful assistant, and you answer briefly.";
inline constexpr std::string_view tool_request = "Call the tool read on the path notes.txt.";
inline constexpr std::string_view tool_list =
    R"([{"type":"function","function":{"name":"read","description":"Reads a file.","parameters":)"
    R"({"type":"object","properties":{"path":{"type":"string"},"limit":{"type":"integer"}},"required":["path"]}}}])";

}  // namespace warmline::verify
