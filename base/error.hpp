#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace warmline {

enum class Blame : std::uint8_t { client, worker, warmline };

// What went wrong, as far as that tells who is to blame and whether another attempt could do better.
enum class Fault : std::uint8_t {
  // The client's.
  request,
  overflow,   // the prompt does not fit the context
  cancelled,  // no one waits for the answer any more
  // warmline's.
  own,      // a limit, a shortage or a bug
  changed,  // the worker's engine is no longer the one that was planned for
  // The worker's.
  declined,     // it answered, but not as asked, and would do so again
  unreachable,  // the request never got there
  busy,
  erred,  // a server error or a broken reply, which may be the request's doing
  died,   // it went away with the request in hand
  silent,
};

// Any refusal or failure. If the client is told about it, each dialect writes it in its own shape.
class Error : public std::runtime_error {
 public:
  // `code` is a fixed snake_case name that labels a counter; `param` names the offending field, if there is one.
  Error(Fault fault, int status, std::string code, const std::string& message, std::string param = {})
      : std::runtime_error(message), fault_(fault), status_(status), code_(std::move(code)), param_(std::move(param)) {}
  // The client's fault below status 500, and otherwise warmline's.
  Error(int status, std::string code, const std::string& message, std::string param = {})
      : Error(status < 500 ? Fault::request : Fault::own, status, std::move(code), message, std::move(param)) {}

  [[nodiscard]] Fault fault() const { return fault_; }
  [[nodiscard]] Blame blame() const {
    if (fault_ >= Fault::declined) return Blame::worker;
    return fault_ >= Fault::own ? Blame::warmline : Blame::client;
  }
  [[nodiscard]] bool is_worth_retrying() const { return fault_ == Fault::changed || fault_ > Fault::declined; }
  // Something in the request, other than its length, was not taken.
  [[nodiscard]] bool is_refusal() const {
    return (fault_ == Fault::request || fault_ == Fault::declined) && (status_ == 400 || status_ == 422);
  }
  // No answer came, so the worker is out of service until it passes a check.
  [[nodiscard]] bool is_outage() const { return fault_ == Fault::unreachable || fault_ >= Fault::died; }

  [[nodiscard]] int status() const { return status_; }
  [[nodiscard]] const std::string& code() const { return code_; }
  [[nodiscard]] const std::string& param() const { return param_; }
  // The escaped URL of the image that was refused, where that is known.
  [[nodiscard]] std::string_view image() const { return image_ ? *image_ : std::string_view(); }
  [[nodiscard]] Error about_image(std::string_view url) const {
    Error error = *this;
    error.image_ = std::make_shared<const std::string>(url);
    return error;
  }
  // What the engine has in its own error beside the message, such as its `type`, as members of a JSON object.
  [[nodiscard]] std::string_view details() const { return details_ ? *details_ : std::string_view(); }
  [[nodiscard]] Error with_details(std::string_view members) const {
    Error error = *this;
    error.details_ = std::make_shared<const std::string>(members);
    return error;
  }

 private:
  Fault fault_;
  int status_;
  std::string code_;
  std::string param_;
  std::shared_ptr<const std::string> image_;
  std::shared_ptr<const std::string> details_;
};

// `complaint` completes a sentence that starts with the field's name.
inline Error bad_field(const std::string& field, const std::string& complaint) {
  return {400, "invalid_request", "'" + field + "' " + complaint, field};
}

inline Error context_overflow(const std::string& message) {
  return {Fault::overflow, 400, "context_length_exceeded", message, "messages"};
}

inline Error client_gone() { return {Fault::cancelled, 499, "client_gone", "the client closed its connection"}; }
inline Error no_worker() { return {503, "no_worker", "no worker of this model is up"}; }
inline Error out_of_descriptors() {
  return {503, "out_of_descriptors", "warmline has reached its limit on open files (ulimit -n)"};
}

inline Error worker_unreachable(const std::string& why) { return {Fault::unreachable, 502, "worker_unreachable", why}; }
inline Error worker_died(const std::string& why) { return {Fault::died, 502, "worker_failed", why}; }
inline Error worker_silent(const std::string& why) { return {Fault::silent, 504, "worker_timeout", why}; }
inline Error worker_changed() {
  return {Fault::changed, 503, "worker_changed", "the worker's model changed while the request waited"};
}
inline Error kills_workers() {
  return {502, "request_kills_workers", "workers have died on this request twice, so it is refused for a while"};
}

}  // namespace warmline
