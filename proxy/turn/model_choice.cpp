#include "proxy/turn/model_choice.hpp"

#include <algorithm>

#include "proxy/request/presets.hpp"

namespace warmline::proxy {

// An attached worker stands in for engines that do not serve.
bool ModelChoice::needs_hold() const {
  if (hold_ || !model_->config().launch) return false;
  const Model::Workers members = model_->workers();
  const auto stands_in = [](const SharedWorker& worker) { return !worker->is_launched() && worker->takes_turns(); };
  const auto serves = [](const SharedWorker& worker) { return worker->is_launched() && worker->takes_turns(); };
  return std::ranges::none_of(*members, stands_in) ||
         (std::ranges::any_of(*members, serves) && model_->scheduler->is_loaded());
}

bool ModelChoice::may_sleep() const { return std::ranges::any_of(*model_->workers(), &Worker::may_sleep); }

http::Task<> ModelChoice::load(Waiting& waiting) {
  if (needs_hold()) hold_ = co_await waiting.load(*model_, tenant_, *settings_);
  const auto wake = [&] { model_->wake(waiting.cancelled()); };
  if (may_sleep()) co_await waiting.offload(wake);
}

SharedModel ModelChoice::fallback(const Fleet& fleet, const config::Tenant& tenant) const {
  SharedModel next = fleet.model_named(model_->config().fallback);
  const bool is_allowed = next && may_ask_for(tenant, next->config(), model_->config().fallback);
  return is_allowed && std::ranges::count(left_, next.get()) == 0 ? next : nullptr;
}

void ModelChoice::take(SharedModel next) {
  release();
  left_.push_back(model_.get());
  ++next->requests;
  --std::exchange(model_, std::move(next))->requests;
}

}  // namespace warmline::proxy
