#pragma once

#include <memory>
#include <string>

#include "transcript/dialects/reply_writer.hpp"

namespace warmline {

// Relays a worker's events as they are. A chunk that holds only usage goes to a client that asked for it.
// OpenAI's JavaScript SDK keeps only the last piece of streamed reasoning, and would replay that as an edit. So its
// last chunk sets the reasoning to null, which comes back as dropped reasoning.
std::unique_ptr<ReplyWriter> chat_writer(bool wants_usage, std::string_view user_agent = {});

std::string openai_error(const Error& error);

// What a worker's error body or event says. A context overflow gets the code and the words that clients look for.
Error worker_error(int status, std::string_view body);
Error overflow_error(std::size_t prompt_tokens, std::size_t context);

}  // namespace warmline
