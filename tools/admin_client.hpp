#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "workers/calls/http_client.hpp"

namespace warmline::cli {

// The flags of every command that talks to a running warmline.
struct AdminOptions {
  std::string address;
  std::string config;
  bool json = false;
};

struct NoAnswer : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class AdminClient {
 public:
  // Throws config::ConfigError.
  explicit AdminClient(const AdminOptions& options);

  [[nodiscard]] const config::Url& url() const { return url_; }

  // Returns the body. Throws Error for a refusal, NoAnswer, or std::runtime_error if another program answers.
  [[nodiscard]] std::string call(std::string_view method, std::string_view path, std::string_view json = {}) const;

 private:
  struct Target {
    config::Url url;
    std::string token;
  };
  static Target target_of(const AdminOptions& options);
  explicit AdminClient(const Target& target);

  config::Url url_;
  workers::HttpClient http_;
};

}  // namespace warmline::cli
