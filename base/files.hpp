#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

// Reads, writes and hashes whole files.
namespace warmline {

// Reads a pipe too. Throws std::system_error, whose code is file_too_large if there are more than `max_bytes`.
[[nodiscard]] std::string read_file_or_throw(const std::filesystem::path& file, std::size_t max_bytes = SIZE_MAX);
// Empty if the file cannot be read.
[[nodiscard]] std::string read_file(const std::filesystem::path& file);

// A reader sees the old text or the new one. Throws std::system_error.
void replace_file(const std::filesystem::path& file, std::string_view text);

// In hex. Throws std::system_error.
[[nodiscard]] std::string sha256_of(const std::filesystem::path& file);

}  // namespace warmline
