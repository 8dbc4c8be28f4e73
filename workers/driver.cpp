#include "workers/driver.hpp"

#include <fmt/format.h>

namespace warmline::workers {

std::string body_of(HttpReply reply, std::string_view path) {
  if (reply.status == 200) return std::move(reply.body);
  const bool denied = reply.status == 401 || reply.status == 403;
  const std::string message =
      fmt::format("{} answered {}{}", path, reply.status, denied ? ": check the worker's api_key" : "");
  throw EngineError(message, std::move(reply));
}

std::unique_ptr<Driver> make_driver(std::string_view engine, HttpClient http, const CallOptions& options) {
  if (engine == "detect") engine = detect_engine(http, options);
  if (engine == "llama") return llama_driver(std::move(http));
  if (engine == "warmline") return host_driver(std::move(http));
  for (const EngineTraits& traits : engine_table()) {
    if (traits.name == engine) return openai_driver(std::move(http), traits);
  }
  throw EngineError(fmt::format("there is no driver for {}", engine));
}

}  // namespace warmline::workers
