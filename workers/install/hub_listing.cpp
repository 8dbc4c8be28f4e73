#include "workers/install/hub_listing.hpp"

#include <algorithm>
#include <stdexcept>

#include <re2/re2.h>

#include "transcript/json/outline.hpp"
#include "workers/launch/model_file.hpp"

namespace warmline::workers {
namespace {

// As a whole word, so that F16 is not BF16 and Q4_K is not Q4_K_M. Of Q4_K_M and UD-Q4_K_M, the shorter name wins.
std::optional<std::string> with_tag(const std::vector<std::string>& paths, std::string_view tag) {
  const RE2 word("(?i)(^|[-./_])" + RE2::QuoteMeta(std::string(tag)) + "([-./]|$)", RE2::Latin1);
  std::optional<std::string> best;
  for (const std::string& path : paths) {
    if (RE2::PartialMatch(path, word) && (!best || path.size() < best->size())) best = path;
  }
  return best;
}

std::optional<std::string> preferring(std::vector<std::string> paths, std::string_view first, std::string_view second) {
  std::ranges::sort(paths);
  for (const std::string_view tag : {first, second}) {
    if (auto found = with_tag(paths, tag)) return found;
  }
  return paths.empty() ? std::nullopt : std::optional(paths.front());
}

}  // namespace

std::vector<HubFile> parse_hub_tree(std::string_view json) {
  static const RE2 safe_path(R"([^./\x00-\x1f][^/\x00-\x1f]*(/[^./\x00-\x1f][^/\x00-\x1f]*)*)", RE2::Latin1);
  static const RE2 digest("[0-9a-f]{64}");
  const json::Outline tree = json::Outline::lenient(json);
  if (!tree.root().is_array()) throw std::runtime_error("the hub's list of files is not a JSON array");
  std::vector<HubFile> files;
  for (const json::Value entry : tree.root()) {
    HubFile file{entry["path"].text(), entry["size"].count().value_or(0), entry["lfs"]["oid"].text()};
    if (entry["type"].text() != "file" || !RE2::FullMatch(file.path, safe_path) || !is_gguf_name(file.path)) continue;
    if (!RE2::FullMatch(file.sha256, digest)) file.sha256.clear();
    files.push_back(std::move(file));
  }
  return files;
}

std::optional<std::string> choose_model(std::vector<std::string> paths, std::string_view quant) {
  std::erase_if(paths, [](const std::string& path) { return !is_model_name(path); });
  std::ranges::sort(paths);
  return quant.empty() ? preferring(std::move(paths), "Q4_K_M", "Q8_0") : with_tag(paths, quant);
}

std::optional<std::string> choose_projector(std::vector<std::string> paths, const std::string& model) {
  std::erase_if(paths, [](const std::string& path) { return !is_projector_name(path); });
  const auto is_of_another = [&](const std::string& path) { return family_of(path) != family_of(model); };
  if (!std::ranges::all_of(paths, is_of_another)) std::erase_if(paths, is_of_another);
  return preferring(std::move(paths), "F16", "BF16");
}

}  // namespace warmline::workers
