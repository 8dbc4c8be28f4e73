#include <mutex>

#include <fmt/format.h>

#include "transcript/json/text.hpp"
#include "workers/driver.hpp"
#include "workers/llama_engine.hpp"

namespace warmline::workers {
namespace {

json::Value entry_for(const JsonReply& status, std::string_view model) {
  for (const json::Value entry : status["models"]) {
    if (entry["id"].text() == model || status["models"].size() == 1) return entry;
  }
  throw EngineError(fmt::format("it has no model {}: set the worker's `model`", json::quote(model)));
}

// Another warmline, which owns the engines, slots and snapshots of its machine.
class HostDriver final : public Driver {
 public:
  explicit HostDriver(HttpClient http) : http_(std::move(http)) {}

  [[nodiscard]] std::string check(const CallOptions& options) const override {
    auto status = std::make_shared<const JsonReply>(body_of(http_.get(host_route, options), host_route));
    if (!(*status)["host"].is_string()) throw EngineError("it is not a warmline");
    const std::scoped_lock lock(mutex_);
    status_ = std::move(status);
    return (*status_)["process"].text();
  }

  [[nodiscard]] std::optional<Load> load(std::string_view model) const override {
    const auto status = latest();
    const json::Value entry = entry_for(*status, model);
    if ((*status)["draining"].is_true()) return Load{};
    return Load{entry["load"].count().value_or(0), entry["capacity"].count().value_or(0)};
  }

  [[nodiscard]] Profile probe(const ProbeInputs& inputs) const override {
    const auto status = latest();
    const json::Value entry = entry_for(*status, inputs.model);
    Profile profile{.engine = "warmline", .build = (*status)["version"].text()};
    profile.context = entry["context"].count().value_or(0);
    profile.slot.instance = (*status)["process"].text();
    profile.model = entry["id"].text();
    profile.pages = true;
    profile.host = (*status)["host"].text();
    profile.takes_tenants = (*status)["takes_tenants"].is_true();
    profile.isolates_tenants = (*status)["isolates_tenants"].is_true();
    return profile;
  }

 private:
  [[nodiscard]] std::shared_ptr<const JsonReply> latest() const {
    const std::scoped_lock lock(mutex_);
    if (!status_) throw EngineError("it has not been checked");
    return status_;
  }

  HttpClient http_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const JsonReply> status_;
};

}  // namespace

std::unique_ptr<Driver> host_driver(HttpClient http) { return std::make_unique<HostDriver>(std::move(http)); }

}  // namespace warmline::workers
