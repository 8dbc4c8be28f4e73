#pragma once

#include "proxy/request/parsing.hpp"

namespace warmline::proxy {

// Translates a Responses request, with the stored responses that it follows, into `parsed.own_text`, and gives `form`
// its writer. Throws Error.
void read_responses(const RequestParser& parser, SharedResponses* shared, Received& received, Parsed& parsed,
                    ReplyForm& form);

}  // namespace warmline::proxy
