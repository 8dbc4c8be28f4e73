#include "config/hub_model.hpp"

#include <re2/re2.h>

#include "config/load.hpp"

namespace warmline::config {

std::optional<HubModel> hub_model(const std::filesystem::path& model) {
  static const RE2 form(R"(hf:(?://)?(\w[\w.-]*/\w[\w.-]*)(?::(\w[\w./-]*))?)");
  const std::string& text = model.native();
  if (!names_hub_model(text)) return std::nullopt;
  HubModel found;
  if (!RE2::FullMatch(text, form, &found.repository, &found.quant) || text.find("..") != std::string::npos)
    throw ConfigError("expected hf:OWNER/REPO:QUANT, as in hf:Qwen/Qwen3-8B-GGUF:Q4_K_M");
  return found;
}

}  // namespace warmline::config
