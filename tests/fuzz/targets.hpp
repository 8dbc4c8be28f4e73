#pragma once

#include <cstdio>
#include <cstdlib>
#include <string_view>

// Each target takes any bytes. It may refuse them only in the way that its parser promises.
namespace warmline::fuzz {

void json_text(std::string_view input);
void chat_request(std::string_view input);
void messages_request(std::string_view input);
void responses_request(std::string_view input);
void worker_reply(std::string_view input);
void paged_text(std::string_view input);

void http_message(std::string_view input);
void config_file(std::string_view input);
void stored_value(std::string_view input);
void engine_text(std::string_view input);
void trace_file(std::string_view input);
void install_text(std::string_view input);
void batching_text(std::string_view input);
void model_text(std::string_view input);
void report_text(std::string_view input);
void terminal_text(std::string_view input);
void snapshot_bytes(std::string_view input);
void remote_bytes(std::string_view input);
void import_file(std::string_view input);

inline void promise(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "broken promise: %s\n", what);
  std::abort();
}

}  // namespace warmline::fuzz
