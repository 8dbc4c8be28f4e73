#include <stdexcept>
#include <string>

#include "tests/fuzz/targets.hpp"
#include "workers/install/build.hpp"
#include "workers/install/github.hpp"
#include "workers/install/trial.hpp"

namespace warmline::fuzz {
namespace {

namespace install = workers::install;

bool is_plain_name(const std::string& tag) {
  return !tag.empty() && !tag.starts_with('.') && !tag.starts_with('-') &&
         tag.find_first_of("/?#%* \n") == std::string::npos;
}

void read_as_release(std::string_view input) {
  const install::Release release = install::parse_release(input);
  promise(is_plain_name(release.tag), "a release's tag is safe in a path");
  for (const workers::RemoteFile& asset : release.assets) {
    promise(asset.sha256.empty() || asset.sha256.size() == 64, "a digest is whole or absent");
  }
  const install::Machine machine{
      .system = install::System::gnu_linux, .processor = install::Processor::x64, .cuda = install::Toolkit{13, 0}};
  for (const auto backend : {install::Backend::cpu, install::Backend::cuda, install::Backend::hip}) {
    for (const workers::RemoteFile& asset : install::choose_archives(release, backend, machine)) {
      promise(asset.name.find(release.tag) != std::string::npos, "an archive is of the release's own build");
    }
  }
}

void read_as_record(const std::string& text) {
  for (const auto& build : {install::parse_record(text), install::parse_folder_name(text)}) {
    if (!build) continue;
    const std::string record = install::write_record(*build);
    const auto again = install::parse_record(record);
    promise(again && install::write_record(*again) == record, "a record reads back as it was written");
  }
}

void read_as_tags(std::string_view input) {
  const std::vector<std::string> tags = install::earlier_releases(input, "v9.0.0");
  promise(tags.size() <= 4, "few earlier releases are tried");
  for (const std::string& tag : tags) promise(is_plain_name(tag), "an earlier release's tag is safe in a path");
}

template <typename Reader>
void may_refuse(Reader reader) {
  try {
    reader();
  } catch (const std::runtime_error& error) {
    promise(*error.what() != '\0', "a refusal names its cause");
  }
}

}  // namespace

// An answer of the release API, a tag, a build's record, or what an engine or a GPU's tool prints.
void install_text(std::string_view input) {
  const std::string text(input);
  if (const auto tag = install::parse_tag(text)) {
    promise(is_plain_name(*tag) && install::parse_tag(*tag) == tag, "a tag is safe in a path, and has one spelling");
  }
  const install::Machine machine = install::machine_from({text, text, text, text, text, text, text});
  promise(machine.has_gpu || machine.backend == install::Backend::cpu, "a GPU back end needs a GPU");
  read_as_record(text);
  may_refuse([&] { read_as_release(text); });
  may_refuse([&] { read_as_tags(text); });
  const install::Trial trial = install::judge_failure("ended", text, {{.name = "CUDA0"}});
  promise(!trial.passed() && trial.finding.size() < 4096, "a failure is never a pass, and its account is short");
  may_refuse([&] { static_cast<void>(install::parse_traits(text, text)); });
}

}  // namespace warmline::fuzz
