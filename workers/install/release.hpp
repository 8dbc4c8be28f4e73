#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "workers/install/machine.hpp"

// A release on GitHub, and which of llama.cpp's archives suit a machine. No I/O.
namespace warmline::workers::install {

struct Asset {
  std::string name;
  std::string url;
  std::string sha256;  // in hex; empty if the API gave none
  std::uint64_t size_bytes = 0;
};

struct Release {
  std::string tag;
  std::string date;  // of publication, as YYYY-MM-DD, or empty
  std::vector<Asset> assets;

  [[nodiscard]] const Asset* find(std::string_view name) const;
};

// Reads an answer of the release API. Throws std::runtime_error if it is not a release.
[[nodiscard]] Release parse_release(std::string_view text);

// One of llama.cpp's tags, "b12767" or "v1.0.0", from that or from the bare number. Safe in a URL and in a file name.
[[nodiscard]] std::optional<std::string> parse_tag(std::string_view text);

// What to unpack into one folder: the engine's archive, and for CUDA that of its libraries.
// Throws std::runtime_error if the release has none for this machine.
[[nodiscard]] std::vector<Asset> choose_archives(const Release& release, Backend backend, const Machine& machine);

}  // namespace warmline::workers::install
