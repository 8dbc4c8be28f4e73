#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "workers/install/release.hpp"

// GitHub's REST API, or the mirror of it in $WARMLINE_GITHUB_API. All of these throw std::runtime_error.
namespace warmline::workers::install {

inline constexpr std::string_view engine_repository = "ggml-org/llama.cpp";

// The answer to GET /repos/`path`. It gives up within seconds if the API is out of reach.
[[nodiscard]] std::string ask_github(std::string_view path);

// With an empty tag, the newest that is no prerelease.
[[nodiscard]] Release fetch_release(std::string_view repository, const std::string& tag);

// Writes the asset to `file`. Throws unless the API gave a digest for it and what arrived has that digest.
void download(const Asset& asset, const std::filesystem::path& file);

}  // namespace warmline::workers::install
