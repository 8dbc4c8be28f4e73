#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "workers/calls/download.hpp"
#include "workers/install/machine.hpp"

// Releases on GitHub, or on the mirror of its API in $WARMLINE_GITHUB_API, and which of their archives suit a machine.
namespace warmline::workers::install {

inline constexpr std::string_view engine_repository = "ggml-org/llama.cpp";

struct Release {
  std::string tag;
  std::string date;                // of publication, as YYYY-MM-DD, or empty
  std::vector<RemoteFile> assets;  // a digest is empty if the API gave none

  [[nodiscard]] const RemoteFile* find(std::string_view name) const;
};

// Reads an answer of the release API. Throws std::runtime_error if it is not a release.
[[nodiscard]] Release parse_release(std::string_view text);

// A tag of llama.cpp, "b12767" or "v1.0.0", from that or from the bare number. Safe in a URL and in a file name.
[[nodiscard]] std::optional<std::string> parse_tag(std::string_view text);

// What to unpack into one folder: the engine's archive, and for CUDA that of its libraries.
// Throws std::runtime_error if the release has none for this machine.
[[nodiscard]] std::vector<RemoteFile> choose_archives(const Release& release, Backend backend, const Machine& machine);

// The version of CUDA or ROCm in an archive's name, if it has one.
[[nodiscard]] std::optional<Toolkit> toolkit_in(const std::string& name);

// Which releases to fall back on, of those in the API's list of tags: the 1st, 3rd, 9th and 27th before `newest`, or
// the oldest. The steps grow, since a change that warmline cannot work with is in every release after it.
[[nodiscard]] std::vector<std::string> earlier_releases(std::string_view tags, const std::string& newest);

// The answer to GET /repos/`path`. Throws std::runtime_error, within seconds if the API is out of reach.
[[nodiscard]] std::string ask_github(std::string_view path);

// With an empty tag, the newest that is no prerelease. Throws std::runtime_error.
[[nodiscard]] Release fetch_release(std::string_view repository, const std::string& tag);

// As earlier_releases, of the engine's tags. Throws std::runtime_error.
[[nodiscard]] std::vector<std::string> fetch_earlier_releases(const std::string& newest);

}  // namespace warmline::workers::install
