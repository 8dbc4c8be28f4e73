#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/error.hpp"
#include "base/http/message.hpp"
#include "config/config.hpp"
#include "config/reloadable.hpp"
#include "proxy/access/credentials.hpp"
#include "proxy/access/quota.hpp"

namespace warmline::proxy {

// One tenant's keys and limits. Thread-safe.
class Tenant {
 public:
  // A place among the tenant's concurrent requests, given back at the latest by the destructor.
  class Pass {
   public:
    [[nodiscard]] const Tenant& tenant() const { return *tenant_; }
    void end() { place_.reset(); }
    // Sets what the request costs in all, in place of any earlier estimate.
    void charge(std::size_t tokens, Seconds now);

   private:
    friend class Tenant;
    explicit Pass(const Tenant& tenant)
        : tenant_(&tenant), place_(tenant.quota_, [](Quota* quota) { quota->open.leave(); }) {}
    const Tenant* tenant_;
    std::size_t charged_ = 0;
    std::unique_ptr<Quota, void (*)(Quota*)> place_;
  };

  struct Refusal {
    Error error;
    Seconds wait;

    [[nodiscard]] std::string retry_after() const;
  };

  Tenant(const config::Tenant& settings, Quota& quota);

  // Empty where no tenants are listed.
  [[nodiscard]] const std::string& name() const { return settings_.name; }
  [[nodiscard]] const config::Tenant& settings() const { return settings_; }
  [[nodiscard]] Quota& quota() const { return *quota_; }
  // `now` is a steady clock's.
  [[nodiscard]] std::variant<Pass, Refusal> admit(Seconds now) const;
  // Nothing while it has tokens left.
  [[nodiscard]] std::optional<Refusal> lacks_tokens(Seconds now) const;

 private:
  friend class Tenants;

  config::Tenant settings_;
  std::vector<config::Secret> keys_;
  Quota* quota_;
};

// Tells whose request it is, by its API key. Thread-safe.
class Tenants {
 public:
  explicit Tenants(const std::vector<config::Tenant>& tenants) : listed_(make(tenants)) {}

  // The result lives as long as this does. Throws Error (401).
  [[nodiscard]] const Tenant& identify(const http::Head& head) const;
  // Tenants that keep their name keep what they have used. From one thread at a time.
  void replace(const std::vector<config::Tenant>& tenants) { listed_.replace(make(tenants)); }

 private:
  std::vector<Tenant> make(const std::vector<config::Tenant>& tenants);

  std::map<std::string, Quota> quotas_;
  Tenant everyone_{{}, quotas_[""]};
  Reloadable<std::vector<Tenant>> listed_;
};

}  // namespace warmline::proxy
