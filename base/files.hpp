#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace warmline {

// Empty if it cannot be read.
[[nodiscard]] std::string read_file(const std::filesystem::path& file);

// A reader sees the old text or the new one. Throws std::system_error.
void replace_file(const std::filesystem::path& file, std::string_view text);

// In hex. Throws std::system_error.
[[nodiscard]] std::string sha256_of(const std::filesystem::path& file);

}  // namespace warmline
