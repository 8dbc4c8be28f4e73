#pragma once

#include <optional>
#include <string>
#include <vector>

#include "workers/install/build.hpp"

// Whether to change the engine, and which builds to try for that. No I/O.
namespace warmline::workers::install {

struct InstallRequest {
  std::optional<Backend> backend;  // empty: suit the machine
  std::string version;             // a tag to pin
  std::string source;              // a folder or a tag to compile
  bool upgrade = false;
  bool retry = false;
};

// The engine in use.
struct Current {
  std::optional<Build> build;  // empty for one that warmline did not install
  bool generates = true;
  bool passes_probes = true;
  bool uses_gpu = false;
};

struct Attempt {
  std::optional<Origin> origin;  // empty: a build that is in the cache already
  Backend backend = Backend::cpu;
  bool needs_gpu = false;  // it must list a device to be accepted
  bool operator==(const Attempt&) const = default;
};

struct Plan {
  std::vector<Attempt> attempts;  // the first that works is taken; with none, the current engine stays
  std::string version;            // every attempt must give this one, unless it is empty
  bool may_fail = false;          // if none works, the current engine stays and that is no error
  // If the newest build fails its trial, earlier ones with a higher number than this are tried. Empty: none is.
  std::optional<unsigned> goes_back_to;

  [[nodiscard]] bool may_go_back_to(const std::string& tag) const;
};

// Whether CUDA is asked for where there is no driver, as while an image is built.
[[nodiscard]] bool is_for_another_host(const InstallRequest& request, const Machine& machine);

// Throws std::runtime_error for a back end that this system cannot have.
[[nodiscard]] Plan plan_install(const InstallRequest& request, const Machine& machine,
                                const std::optional<Current>& current);

}  // namespace warmline::workers::install
