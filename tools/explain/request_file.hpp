#pragma once

#include <optional>
#include <string>

#include "transcript/transcript.hpp"

namespace warmline::cli {

// A request's body from a file, in any dialect, as the transcript that the proxy would make of it.
class RequestFile {
 public:
  // With no `dialect`, it is told from the members. Throws config::ConfigError that names the file.
  RequestFile(const std::string& file, std::string dialect);

  [[nodiscard]] const std::string& dialect() const { return dialect_; }
  [[nodiscard]] std::string model() const { return sent_["model"].text(); }
  [[nodiscard]] const Transcript& transcript() const { return *transcript_; }

 private:
  void read(const std::string& file);

  std::string dialect_;
  std::string body_;
  json::Outline sent_;
  std::string chat_body_;
  json::Outline chat_;
  std::optional<Transcript> transcript_;
};

}  // namespace warmline::cli
