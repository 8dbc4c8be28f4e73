#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "tools/bench/summary.hpp"

namespace warmline::bench::curl {
class Connection;
}

namespace warmline::bench {

struct Target {
  std::string url;  // without /v1
  std::string api_key;
  std::string ca_file;
  std::string conversation_header;  // empty: none is sent
  std::chrono::milliseconds timeout{};
};

// The first that it lists. Throws std::runtime_error, which says what to do.
std::string first_model(const Target& target);

// Streams one chat completion at a time, over a connection that it keeps.
class Client {
 public:
  explicit Client(const Target& target);
  ~Client();

  // Fills `reply`. A failure is the sample's error.
  Sample ask(const std::string& body, const std::string& conversation, Reply& reply);

 private:
  const Target& target_;
  std::unique_ptr<curl::Connection> connection_;
};

}  // namespace warmline::bench
