#include "transcript/dialects/responses/envelope.hpp"

#include <utility>

#include "transcript/dialects/block_writer.hpp"

namespace warmline::translation {
namespace {

// Codex compacts on the first of these, gives up on invalid_prompt, and retries the others.
std::string_view response_error_code(const Error& error) {
  if (error.fault() == Fault::overflow) return "context_length_exceeded";
  if (error.status() == 429) return "rate_limit_exceeded";
  return error.status() < 500 ? "invalid_prompt" : "server_error";
}

}  // namespace

// The schema demands the details wherever there are totals.
std::string usage_object(const Usage& usage) {
  if (!usage.prompt || !usage.completion) return "null";
  json::Object input;
  input.number("cached_tokens", usage.found().value_or(0)).number("cache_write_tokens", 0);
  json::Object out;
  out.number("input_tokens", *usage.prompt).raw("input_tokens_details", input.str());
  out.number("output_tokens", *usage.completion);
  out.raw("output_tokens_details", json::Object().number("reasoning_tokens", usage.reasoning.value_or(0)).str());
  return out.number("total_tokens", *usage.prompt + *usage.completion).str();
}

std::string response_error(const Error& error) {
  return json::Object().escaped("code", response_error_code(error)).text("message", error.what()).str();
}

Envelope::Envelope(const ResponsesRequest& request, std::string_view request_id, std::int64_t created_at,
                   ResponseDone on_done, UnixClock clock)
    : request_id_(request_id),
      echo_(request.echo),
      created_at_(created_at),
      on_done_(std::move(on_done)),
      clock_(std::move(clock)) {}

void Envelope::begin(std::string& out) {
  emit("created", "", json::Object().raw("response", response({})), out);
  in_progress(out);
}

void Envelope::in_progress(std::string& out, json::Object members) {
  members.raw("response", response({}));
  emit("in_progress", "", std::move(members), out);
}

void Envelope::emit(std::string_view subject, std::string_view step, json::Object members, std::string& out) {
  if (is_muted_) return;
  const std::string type = std::string("response.").append(subject).append(step);
  append_event(out, type, members.number("sequence_number", sequence_++));
}

std::string Envelope::end(const ResponseEnd& ending, std::string& out, json::Object members) {
  std::string last = response(ending);
  if (on_done_) on_done_("resp_" + request_id_, last);
  if (is_muted_) return last;
  members.raw("response", last);
  emit(ending.status, "", std::move(members), out);
  return last;
}

void Envelope::fail(const Error& error, std::string& out) {
  if (sequence_ == 0) begin(out);
  emit("failed", "", json::Object().raw("response", response({.status = "failed", .error = response_error(error)})),
       out);
}

json::Object Envelope::heading(std::string_view object) const {
  json::Object out;
  out.escaped("id", "resp_" + request_id_).escaped("object", object).number("created_at", created_at_);
  return out;
}

std::string Envelope::response(const ResponseEnd& ending) const {
  json::Object out = heading("response");
  if (ending.status == "completed") {
    out.number("completed_at", clock_ ? clock_() : created_at_);
  } else {
    out.raw("completed_at", "null");
  }
  out.escaped("status", ending.status).raw("error", ending.error);
  out.raw("incomplete_details", ending.incomplete_details).raw("output", output_.str()).raw("usage", ending.usage);
  return "{" + out.members() + (echo_.empty() ? "" : ",") + echo_ + "}";
}

}  // namespace warmline::translation
