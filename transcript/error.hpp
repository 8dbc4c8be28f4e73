#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace warmline {

// A refusal or failure that the client is told about. Each dialect writes it in its own shape.
class Error : public std::runtime_error {
 public:
  // `code` is a fixed snake_case name that labels a counter; `param` names the offending field, if there is one.
  Error(int status, std::string code, const std::string& message, std::string param = {})
      : std::runtime_error(message), status_(status), code_(std::move(code)), param_(std::move(param)) {}

  [[nodiscard]] int status() const { return status_; }
  [[nodiscard]] const std::string& code() const { return code_; }
  [[nodiscard]] const std::string& param() const { return param_; }

 private:
  int status_;
  std::string code_;
  std::string param_;
};

// `complaint` completes a sentence that starts with the field's name.
inline Error bad_field(const std::string& field, const std::string& complaint) {
  return {400, "invalid_request", "'" + field + "' " + complaint, field};
}

inline Error client_gone() { return {499, "client_gone", "the client closed its connection"}; }
inline Error no_worker() { return {503, "no_worker", "no worker of this model is up"}; }
inline Error out_of_descriptors() {
  return {503, "out_of_descriptors", "warmline has reached its limit on open files (ulimit -n)"};
}

inline constexpr const char* context_overflow = "context_length_exceeded";

}  // namespace warmline
