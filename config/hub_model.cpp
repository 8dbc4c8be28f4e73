#include "config/hub_model.hpp"

#include <re2/re2.h>

#include "config/load.hpp"
#include "config/percent.hpp"

namespace warmline::config {
namespace {

// Without a scheme, "huggingface.co/..." may be a folder of clones. "hf.co/..." is how Ollama names a model.
const RE2& hub_site() {
  static const RE2 site(R"((?i)^(?:https?://(?:www\.)?(?:huggingface|hf)\.co|hf\.co)/)", RE2::Latin1);
  return site;
}

void require_hub_form(bool holds) {
  if (!holds) {
    throw ConfigError(
        "expected hf:OWNER/REPO:QUANT, as in hf:Qwen/Qwen3-8B-GGUF:Q4_K_M, or hf://OWNER/REPO@REVISION/FILE, or a "
        "link to a model's page or file");
  }
}

// Of what follows the scheme or the site. `before_revision` is a pattern. Escapes are left as they are.
HubModel hub_name_parts(const std::string& name, const std::string& before_revision) {
  static const RE2 other_type("(datasets|spaces|kernels|buckets|collections)/[^/:@]+/[^/].*", RE2::Latin1);
  if (std::string type; RE2::FullMatch(name, other_type, &type))
    throw ConfigError("only the hub's models can be served, and this is one of its " + type);
  const RE2 form(R"((?:models/)?(\w[\w.-]*/\w[\w.-]*)(?:)" + before_revision +
                     R"((refs/pr/\d+|refs/convert/[\w.-]+|[^/:]+))?(?:/([^:]*))?(?::(\w[\w./+ -]*))?)",
                 RE2::Latin1);
  HubModel found;
  require_hub_form(RE2::FullMatch(name, form, &found.repository, &found.revision, &found.path, &found.quant));
  return found;
}

HubModel linked_hub_model(std::string link) {
  link = link.substr(0, link.find('#'));
  HubModel found = hub_name_parts(link.substr(0, link.find('?')), "/(?:blob|resolve|raw|tree)/");
  require_hub_form(found.path.empty() || !found.revision.empty());  // another page, such as the discussions
  for (const QueryParameter& parameter : query_of(link)) {
    if (parameter.name == "show_file_info" && parameter.value) found.path = *parameter.value;
  }
  found.path = percent_decoded(found.path);
  return found;
}

}  // namespace

bool names_hub_model(std::string_view text) {
  return text.starts_with("hf:") || RE2::PartialMatch(std::string(text), hub_site());
}

std::optional<HubModel> hub_model(const std::filesystem::path& model) {
  static const RE2 revision(R"((\w[\w.+-]*(/\w[\w.+-]*)*)?)", RE2::Latin1);
  static const RE2 path(R"(([^./\x00-\x1f][^/\x00-\x1f]*(/|$))*)", RE2::Latin1);
  std::string text = model.native();
  if (!names_hub_model(text)) return std::nullopt;
  HubModel found = RE2::Replace(&text, hub_site(), "")
                       ? linked_hub_model(text)
                       : hub_name_parts(text.substr(text.starts_with("hf://") ? 5 : 3), "@");
  found.revision = percent_decoded(found.revision);
  require_hub_form(RE2::FullMatch(found.revision, revision) && RE2::FullMatch(found.path, path) &&
                   (found.repository + " " + found.quant).find("..") == std::string::npos);
  if (found.path.ends_with('/')) found.path.pop_back();
  if (found.revision == "main") found.revision.clear();
  if (found.quant == "latest") found.quant.clear();  // Ollama's word for the default
  return found;
}

std::string usual_name_of(const std::filesystem::path& model) {
  const std::optional<HubModel> hub = hub_model(model);
  return hub ? std::filesystem::path(hub->repository).filename() : model.stem();
}

}  // namespace warmline::config
