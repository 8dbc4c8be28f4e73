#include "workers/remote/names.hpp"

#include <fmt/format.h>

#include "router/store/codec.hpp"

namespace warmline::workers::remote {
namespace {

constexpr std::size_t name_digits = 32;
constexpr std::size_t space_length = 2 * (name_digits + 1);

std::string hidden(const Sealer& sealer, std::string_view kind, const auto&... fields) {
  return sealer.name(router::Encoder()(kind, fields...).take()).hex();
}

}  // namespace

std::string Names::root() const { return fmt::format("warmline-{:.16}/", hidden(sealer_, "format 1")); }

std::string Names::tenant_folder(std::string_view tenant) const { return hidden(sealer_, "tenant", tenant) + "/"; }

std::string Names::model_folder(std::string_view model) const { return hidden(sealer_, "model", model) + "/"; }

std::string Names::space(std::string_view tenant, std::string_view model) const {
  return tenant_folder(tenant) + model_folder(model);
}

std::vector<std::string> Names::entries(const Trail& trail) const {
  const std::string family =
      fmt::format("{}c/{}/", space(trail.tenant, trail.model), hidden(sealer_, "opening", trail.requests.back()));
  std::vector<std::string> names;
  names.reserve(trail.requests.size());
  for (const Key request : trail.requests) names.push_back(family + hidden(sealer_, "request", request));
  return names;
}

std::string Names::alias(const Alias& alias) const {
  return fmt::format("f/{}/{}", hidden(sealer_, "front's opening", alias.model, alias.owner, alias.opening),
                     hidden(sealer_, "front's request", alias.owner, alias.request));
}

std::string Names::pack(std::string_view space, Key id) { return fmt::format("{}p/{}", space, id.hex()); }

std::string Names::space_of(std::string_view name) {
  const bool has_one = name.size() > space_length && name[name_digits] == '/' && name[space_length - 1] == '/';
  return std::string(name.substr(0, has_one ? space_length : 0));
}

bool Names::is_entry(std::string_view name) {
  return name.size() == space_length + 2 + name_digits + 1 + name_digits && !space_of(name).empty() &&
         name.substr(space_length).starts_with("c/");
}

std::string Names::family_of(std::string_view name) { return std::string(name.substr(0, name.rfind('/') + 1)); }

}  // namespace warmline::workers::remote
