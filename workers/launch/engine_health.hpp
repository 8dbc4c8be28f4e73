#pragma once

#include "workers/calls/http_client.hpp"

namespace warmline::workers {

// Whether a launched engine has loaded its model.
inline bool is_healthy(const HttpClient& client) {
  constexpr std::chrono::milliseconds patience{500};
  try {
    const int status = client.get("/health", {patience, {}}).status;
    return status == 200 || (status == 404 && client.get("/v1/models", {patience, {}}).status < 500);
  } catch (const Error&) {
    return false;
  }
}

}  // namespace warmline::workers
