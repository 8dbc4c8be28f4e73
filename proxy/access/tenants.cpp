#include "proxy/access/tenants.hpp"

#include <cmath>
#include <utility>

#include <fmt/format.h>

namespace warmline::proxy {

Tenant::Tenant(const config::Tenant& settings, Quota& quota) : settings_(settings), quota_(&quota) {
  if (!settings.api_key.empty()) keys_.push_back(config::Secret::of_setting(settings.api_key));
  for (const std::string& key : settings.api_keys) keys_.push_back(config::Secret::of_setting(key));
}

std::string Tenant::Refusal::retry_after() const { return fmt::format("{:.0f}", std::ceil(wait.count())); }

void Tenant::Pass::charge(std::size_t tokens, Seconds now) {
  const double more = static_cast<double>(tokens) - static_cast<double>(std::exchange(charged_, tokens));
  if (const std::size_t rate = tenant_->settings_.tokens_per_minute; rate != 0) tenant_->quota_->spend(more, rate, now);
}

std::optional<Tenant::Refusal> Tenant::lacks_tokens(Seconds now) const {
  const Seconds wait = quota_->wait_for_tokens(now);
  if (settings_.tokens_per_minute == 0 || wait == Seconds::zero()) return std::nullopt;
  const auto cause =
      fmt::format("this key may use {} tokens a minute, not counting cached ones", settings_.tokens_per_minute);
  return Refusal{{429, "token_limit_exceeded", cause}, wait};
}

std::variant<Tenant::Pass, Tenant::Refusal> Tenant::admit(Seconds now) const {
  if (std::optional<Refusal> refusal = lacks_tokens(now)) return *refusal;
  if (!quota_->open.enter(settings_.max_concurrent)) {
    const auto cause = fmt::format("this key may have {} requests under way at once", settings_.max_concurrent);
    return Refusal{{429, "concurrency_limit_exceeded", cause}, Seconds(1)};
  }
  Pass pass(*this);
  const Seconds wait = quota_->take(settings_.requests_per_minute, settings_.burst, now);
  if (wait == Seconds::zero()) return pass;
  const auto cause = fmt::format("this key may send {} requests a minute", settings_.requests_per_minute);
  return Refusal{{429, "rate_limit_exceeded", cause}, wait};
}

std::vector<Tenant> Tenants::make(const std::vector<config::Tenant>& tenants) {
  std::vector<Tenant> made;
  made.reserve(tenants.size());
  for (const config::Tenant& tenant : tenants) made.emplace_back(tenant, quotas_[tenant.name]);
  return made;
}

const Tenant& Tenants::identify(const http::Head& head) const {
  const std::vector<Tenant>& listed = *listed_;
  if (listed.empty()) return everyone_;
  bool offered = false;
  for (const std::string_view key : {bearer_token(head), head.field("x-api-key")}) {
    if (key.empty()) continue;
    offered = true;
    const config::Secret secret(key);
    const Tenant* found = nullptr;
    for (const Tenant& tenant : listed) {
      if (std::ranges::count(tenant.keys_, secret) > 0) found = &tenant;
    }
    if (found != nullptr) return *found;
  }
  throw Error(401, "invalid_api_key",
              offered ? "the API key is not known" : "an API key is needed, in 'Authorization: Bearer' or 'x-api-key'");
}

}  // namespace warmline::proxy
