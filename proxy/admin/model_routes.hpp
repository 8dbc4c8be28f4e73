#pragma once

#include "proxy/models/fleet.hpp"
#include "proxy/report/savings.hpp"

namespace warmline::proxy {

[[nodiscard]] std::string model_json(const Model& model, const Savings& savings);
[[nodiscard]] std::string models_json(const Fleet& fleet, const Savings& savings);

// The admin API's routes for one model. They throw Error.
struct ModelRoutes {
  [[nodiscard]] SharedModel named(std::string_view encoded) const;
  // The last lines of each replica's log, or those after the cursor of an earlier answer. It blocks on the disk.
  [[nodiscard]] std::string logs(const Model& model, std::size_t lines, const std::optional<std::string>& after) const;

  const config::Config& config;
  const Fleet& fleet;
};

}  // namespace warmline::proxy
