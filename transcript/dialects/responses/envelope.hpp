#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "transcript/dialects/responses/writer.hpp"
#include "transcript/json/writer.hpp"

namespace warmline::translation {

// The members of a response that are known only at its end. All but the status are JSON.
struct ResponseEnd {
  std::string_view status = "in_progress";
  std::string usage = "null";
  std::string incomplete_details = "null";
  std::string error = "null";
};

// "null" if the worker has reported no totals.
std::string usage_object(const Usage& usage);
std::string response_error(const Error& error);

// One response object around its output items, and the numbered events that tell of it.
class Envelope {
 public:
  Envelope(const ResponsesRequest& request, std::string_view request_id, std::int64_t created_at, ResponseDone on_done,
           UnixClock clock);

  void begin(std::string& out);
  // An event that changes nothing in the response.
  void in_progress(std::string& out, json::Object members = {});
  // Its type is "response.", `subject` and `step`.
  void emit(std::string_view subject, std::string_view step, json::Object members, std::string& out);
  void add_output(std::string_view item) { output_.raw(item); }
  // Writes the last event, which also gets `members`, and gives the whole response.
  std::string end(const ResponseEnd& ending, std::string& out, json::Object members = {});
  void fail(const Error& error, std::string& out);
  // For a client that wants no stream.
  void mute() { is_muted_ = true; }

  [[nodiscard]] const std::string& request_id() const { return request_id_; }
  // The members that come first in a response or a compacted one.
  [[nodiscard]] json::Object heading(std::string_view object) const;

 private:
  [[nodiscard]] std::string response(const ResponseEnd& ending) const;

  std::string request_id_;
  std::string echo_;
  std::int64_t created_at_;
  ResponseDone on_done_;
  UnixClock clock_;
  json::Array output_;
  std::size_t sequence_ = 0;
  bool is_muted_ = false;
};

}  // namespace warmline::translation
