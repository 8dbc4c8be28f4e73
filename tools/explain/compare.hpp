#pragma once

#include <string>

namespace warmline::cli {

struct CompareOptions {
  std::string earlier;  // files, each with a request's body
  std::string later;
  std::string dialect;  // chat, messages or responses; empty: each file's is told from its members
  std::string config;   // for its drift rules
  bool json = false;
};

// Prints whether the later request continues the earlier one as the cache sees it, or where it first differs.
// Throws config::ConfigError for a file that is not a request.
void compare_requests(const CompareOptions& options);

}  // namespace warmline::cli
