#include "tools/explain/request_file.hpp"

#include <system_error>

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/typed_text.hpp"
#include "config/load.hpp"
#include "tools/format.hpp"
#include "transcript/dialects/messages_request.hpp"
#include "transcript/dialects/responses/request.hpp"

namespace warmline::cli {
namespace {

constexpr std::size_t max_file_size = 256 * config::mib;

std::string read_request(const std::string& file) {
  std::string text;
  try {
    text = read_file_or_throw(file, max_file_size);
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::file_too_large) throw Error(413, "body_too_large", "it is larger than 256 MiB");
    throw Error(400, "unreadable", "it cannot be read");
  }
  if (!is_utf8_text(text)) throw Error(400, "unreadable", not_utf8_text);
  return with_plain_lines(text);
}

// A Messages request with none of these marks reads the same as a chat completion.
bool has_marks_of_messages(json::Value request) {
  if (request["system"] || request["stop_sequences"] || request["output_config"]) return true;
  for (const json::Value tool : request["tools"]) {
    if (tool["input_schema"]) return true;
  }
  for (const json::Value message : request["messages"]) {
    for (const json::Value block : message["content"]) {
      const std::string_view type = block["type"].escaped();
      if (block["source"] || block["signature"] || type == "tool_use" || type == "tool_result") return true;
    }
  }
  return static_cast<bool>(request["thinking"]["budget_tokens"]);
}

std::string dialect_of(json::Value request) {
  if (!request["messages"] && request["input"]) return "responses";
  return has_marks_of_messages(request) ? "messages" : "chat";
}

}  // namespace

RequestFile::RequestFile(const std::string& file, std::string dialect) : dialect_(std::move(dialect)) {
  try {
    read(file);
  } catch (const Error& error) {
    throw config::ConfigError(fmt::format("{}: {}", file, printable(error.what())));
  }
}

void RequestFile::read(const std::string& file) {
  body_ = read_request(file);
  sent_ = json::Outline::repairing(body_, json::default_depth);
  if (!sent_.root().is_object()) throw Error(400, "invalid_request", "the body must be a JSON object");
  if (dialect_.empty()) dialect_ = dialect_of(sent_.root());
  if (dialect_ == "responses" && sent_["previous_response_id"])
    throw bad_field("previous_response_id", "names history that only the server has: explain the request's id instead");
  if (dialect_ == "responses") chat_body_ = translate_responses(sent_.root(), {}).chat_body;
  if (dialect_ == "messages") chat_body_ = translate_messages(sent_.root()).chat_body;
  if (!chat_body_.empty()) chat_ = json::Outline(chat_body_, 2 * json::default_depth);
  transcript_.emplace(chat_body_.empty() ? sent_.root() : chat_.root(), json::max_values);
}

}  // namespace warmline::cli
