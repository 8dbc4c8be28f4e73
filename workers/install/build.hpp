#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "workers/install/machine.hpp"

// What is known of one build of the engine, and its record. No I/O.
namespace warmline::workers::install {

enum class Origin : std::uint8_t { makers, conda_forge, source };

// What an engine tells of itself when it is started.
struct Traits {
  bool predates_releases = false;  // it is from before llama.cpp had version numbers
  bool lacks_vector_code = false;
};

struct Build {
  Origin origin = Origin::makers;
  Backend backend = Backend::cpu;
  std::string tag;       // "b12767"; empty for a folder of source
  std::string release;   // "v1.0.0", if the tag was found through that
  std::string date;      // YYYY-MM-DD, or empty
  std::string identity;  // equal for two installs of the same build: digests, or a package's name
  bool pinned = false;
  std::optional<Traits> traits;  // empty until it has been started

  [[nodiscard]] bool is(std::string_view version) const { return version == tag || version == release; }
};

[[nodiscard]] std::string_view name_of(Origin origin);

// "llama.cpp v1.0.0 (b12767) for cuda, from its makers"
[[nodiscard]] std::string describe(const Build& build);

[[nodiscard]] std::string write_record(const Build& build);
[[nodiscard]] std::optional<Build> parse_record(std::string_view text);

// For a build without a record, whose folder is named as in "9222-cpu". Release 0.1.0 installed these.
[[nodiscard]] std::optional<Build> parse_folder_name(const std::string& name);

// From what the engine prints for --version, and in a verbose start. What it does not say is not held against it.
// Throws std::runtime_error if it says that it has no code for the CPU, without which it loads no model.
[[nodiscard]] Traits parse_traits(const std::string& version, const std::string& log);

[[nodiscard]] std::string date_of(std::chrono::sys_days day);

// One line on what is wrong with this build and how to get a better one, if anything is.
[[nodiscard]] std::optional<std::string> advice(const Build& build, std::chrono::sys_days today);

}  // namespace warmline::workers::install
