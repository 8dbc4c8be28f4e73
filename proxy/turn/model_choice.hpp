// The model that serves a request, and the request's hold on it.
#pragma once

#include "proxy/models/fleet.hpp"
#include "proxy/request/planning.hpp"
#include "proxy/turn/waiting.hpp"

namespace warmline::proxy {

class ModelChoice {
 public:
  ModelChoice(SharedModel asked, std::string_view tenant, const Settings& settings)
      : model_(std::move(asked)), tenant_(tenant_number(tenant)), settings_(settings) {
    ++model_->requests;
  }
  ModelChoice(const ModelChoice&) = delete;
  ModelChoice& operator=(const ModelChoice&) = delete;
  ~ModelChoice() { --model_->requests; }

  [[nodiscard]] const SharedModel& model() const { return model_; }

  // Whether `load` has anything to do.
  [[nodiscard]] bool may_wait() const { return needs_hold() || may_sleep(); }
  // Waits until it is loaded, by warmline or by its server. Throws Error.
  http::Task<> load(Waiting& waiting);
  // The request needs its engine no more.
  void release() { hold_.reset(); }

  // The model to take if this one has no worker, or null. No model is taken twice.
  [[nodiscard]] SharedModel fallback(const Fleet& fleet, const config::Tenant& tenant) const;
  void take(SharedModel next);

 private:
  [[nodiscard]] bool needs_hold() const;
  [[nodiscard]] bool may_sleep() const;

  SharedModel model_;
  std::uint64_t tenant_;
  const Settings& settings_;
  std::shared_ptr<void> hold_;
  std::vector<const Model*> left_;
};

}  // namespace warmline::proxy
