#include "workers/install/makers.hpp"

#include <stdexcept>

#include "base/files.hpp"
#include "workers/install/commands.hpp"
#include "workers/install/github.hpp"

namespace warmline::workers::install {

MakersRelease resolve_release(const std::string& version, const std::filesystem::path& work) {
  const Release release = fetch_release(engine_repository, version);
  const Asset* pointer = release.find("nightly-tag.txt");
  if (pointer == nullptr) return {.archives = release};
  const auto file = work / "nightly-tag";
  download(*pointer, file);
  const auto tag = parse_tag(read_file(file));
  if (!tag) throw std::runtime_error("the nightly-tag.txt of " + release.tag + " names no build");
  return {fetch_release(engine_repository, *tag), release.tag};
}

Build makers_build(const MakersRelease& release, Backend backend, const std::vector<Asset>& archives) {
  Build build{.origin = Origin::makers,
              .backend = backend,
              .tag = release.archives.tag,
              .release = release.name,
              .date = release.archives.date};
  for (const Asset& archive : archives) {
    build.identity += (build.identity.empty() ? "" : " ") + archive.name + "@sha256:" + archive.sha256;
  }
  return build;
}

// Each archive has one top folder, and the programs look for their libraries beside themselves.
void unpack_archives(const std::vector<Asset>& archives, const std::filesystem::path& folder,
                     const std::filesystem::path& work) {
  const auto file = work / "archive.tar.gz";
  std::filesystem::create_directories(folder / "bin");
  for (const Asset& archive : archives) {
    download(archive, file);
    run_checked(
        {"tar", "-xzf", file.string(), "-C", (folder / "bin").string(), "--strip-components=1", "--no-same-owner"});
  }
}

}  // namespace warmline::workers::install
