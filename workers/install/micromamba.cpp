#include "workers/install/micromamba.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>

#include <bzlib.h>
#include <fmt/format.h>

#include "base/files.hpp"
#include "workers/launch/launch_spec.hpp"
#include "workers/launch/programs.hpp"

namespace warmline::workers::install {
namespace {

struct MicromambaPackage {
  System system;
  Processor processor;
  std::string_view path;
  std::uint64_t size_bytes;
  std::string_view sha256;
};

// From the channel's repodata.json, which is too large to fetch for one entry. A published package never changes.
constexpr auto micromamba_packages = std::to_array<MicromambaPackage>({
    {System::gnu_linux, Processor::x64, "linux-64/micromamba-2.9.0-0.tar.bz2", 6988090,
     "8761c382127e6363bd9e0a2451aa3ef90d071a79133f736e2f759a3bf13040dd"},
    {System::gnu_linux, Processor::arm64, "linux-aarch64/micromamba-2.9.0-0.tar.bz2", 8375287,
     "e705ffeed90ce0659eb546e4b1e1028c9eaf0bc9cc854867b19ac5ce0ba5852f"},
    {System::macos, Processor::x64, "osx-64/micromamba-2.5.0-1.tar.bz2", 6485655,
     "a3b4390290481d5ea22fe8014cb99c857117013beea05ad95fd9268239e04a26"},
    {System::macos, Processor::arm64, "osx-arm64/micromamba-2.5.0-1.tar.bz2", 6390394,
     "1fb6b0c237ac6fa07b3d33baa56c08f51316564cd5cfa536d5ff5ecf114efadb"},
});

// tar would need the bzip2 program for this, which a minimal system lacks.
std::string without_bzip2(std::string packed) {
  auto size = 64U << 20U;
  std::string plain(size, '\0');
  const int status =
      BZ2_bzBuffToBuffDecompress(plain.data(), &size, packed.data(), static_cast<unsigned>(packed.size()), 0, 0);
  if (status != BZ_OK) throw std::runtime_error(fmt::format("its package cannot be unpacked (bzip2 error {})", status));
  plain.resize(size);
  return plain;
}

}  // namespace

RemoteFile micromamba_package(const Machine& machine) {
  const auto* const found = std::ranges::find_if(micromamba_packages, [&](const MicromambaPackage& package) {
    return package.system == machine.system && package.processor == machine.processor;
  });
  if (found == micromamba_packages.end()) throw std::runtime_error("there is none for this system");
  // conda, mamba and micromamba read the same variable.
  std::string host = variable("CONDA_CHANNEL_ALIAS");
  if (host.empty()) host = "https://conda.anaconda.org";
  if (host.ends_with('/')) host.pop_back();
  return {.name = std::string(found->path),
          .url = fmt::format("{}/conda-forge/{}", host, found->path),
          .sha256 = std::string(found->sha256),
          .size_bytes = found->size_bytes};
}

std::filesystem::path unpack_micromamba(const std::filesystem::path& package) {
  const std::filesystem::path folder = package.parent_path();
  const std::filesystem::path archive = folder / "micromamba.tar";
  replace_file(archive, without_bzip2(read_file_or_throw(package)));
  run_checked({"tar", "-xf", archive.string(), "-C", folder.string(), "--no-same-owner", "bin/micromamba"});
  return folder / "bin" / "micromamba";
}

}  // namespace warmline::workers::install
