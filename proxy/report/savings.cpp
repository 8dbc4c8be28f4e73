#include "proxy/report/savings.hpp"

#include <utility>

#include "router/store/codec.hpp"

namespace warmline::proxy {
namespace {

constexpr const char* savings_key = "savings";

}  // namespace

Savings::Savings(router::Database& database) : database_(database) {
  const std::string stored = database.get(savings_key).value_or("");
  router::Decoder in(stored);
  std::string model;
  for (Total total; in(model, total.seconds, total.tokens);) totals_[model] = total;
}

void Savings::add(const std::string& model, Total saved) {
  const std::scoped_lock lock(mutex_);
  Total& total = totals_[model];
  total = {total.seconds + saved.seconds, total.tokens + saved.tokens};
  has_changed_ = true;
}

Savings::Total Savings::of(const std::string& model) const {
  const std::scoped_lock lock(mutex_);
  const auto found = totals_.find(model);
  return found == totals_.end() ? Total() : found->second;
}

void Savings::store() {
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(has_changed_, false)) return;
  router::Encoder out;
  for (const auto& [model, total] : totals_) out(model, total.seconds, total.tokens);
  database_.put(savings_key, out.take());
}

}  // namespace warmline::proxy
