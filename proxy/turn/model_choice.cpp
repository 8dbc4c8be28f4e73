#include "proxy/turn/model_choice.hpp"

#include <algorithm>

namespace warmline::proxy {

void ModelChoice::take(const SharedModel& model) {
  claim_.reset();
  use_.emplace(model);
}

http::Task<> ModelChoice::load(Waiting& waiting, Loader& loader, const Health& health, std::string_view tenant,
                               const config::Config& config) {
  if (!claim_ && model()->config().launch) claim_ = co_await waiting.load(loader, model(), tenant, config);
  const auto wake = [&] { health.wake(*model(), waiting.cancelled()); };
  if (Health::may_sleep(*model())) co_await waiting.call_engines(*model(), wake);
}

bool ModelChoice::fall_back(const Error& error, const Fleet& fleet, const config::Tenant& tenant) {
  const bool is_out = std::ranges::none_of(*model()->workers(), &Worker::takes_turns);
  if (error.blame() == Blame::client || !(is_out || error.is_outage())) return false;
  const SharedModel next = fleet.model_named(model()->config().fallback);
  if (!next || !tenant.may_use(next->config()) || std::ranges::count(left_, next.get()) > 0) return false;
  left_.push_back(model().get());
  take(next);
  return true;
}

}  // namespace warmline::proxy
