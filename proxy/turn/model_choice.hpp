#pragma once

#include "proxy/turn/waiting.hpp"

namespace warmline::proxy {

// The model that serves a request, and its hold on it.
class ModelChoice {
 public:
  explicit ModelChoice(const SharedModel& asked) { take(asked); }

  [[nodiscard]] const SharedModel& model() const { return use_.value().model; }

  // Waits until it is loaded, by warmline or by its server. Throws Error.
  http::Task<> load(Waiting& waiting, Loader& loader, const Health& health, std::string_view tenant,
                    const config::Config& config);
  // After a failure: takes the model's fallback if it has no worker. No model is taken twice.
  [[nodiscard]] bool fall_back(const Error& error, const Fleet& fleet, const config::Tenant& tenant);
  // The request needs its engine no more.
  void release() { claim_.reset(); }

 private:
  void take(const SharedModel& model);

  std::optional<ModelUse> use_;
  std::unique_ptr<Loader::Claim> claim_;
  std::vector<const Model*> left_;
};

}  // namespace warmline::proxy
