#pragma once

#include <cstddef>
#include <deque>
#include <filesystem>
#include <string>
#include <string_view>

#include "workers/descriptor.hpp"

namespace warmline::workers {

// The output of one run of an engine, appended to a private file. At `max_bytes` the file moves to "<file>.1".
// A file that cannot be written loses the log, not the engine. For one thread at a time.
class EngineLog {
 public:
  explicit EngineLog(std::filesystem::path file, std::size_t max_bytes = std::size_t{8} << 20);

  void append(std::string_view output);

  // The last lines, without those in which the engine quotes a prompt, so that it is fit for the proxy's log.
  [[nodiscard]] std::string tail() const;

 private:
  void open();
  void end_line();

  std::filesystem::path file_;
  std::size_t max_bytes_;
  Descriptor fd_;
  std::size_t size_ = 0;
  std::deque<std::string> lines_;
  std::string line_;
  bool quoting_ = false;
};

}  // namespace warmline::workers
