#pragma once

#include <cstddef>
#include <string_view>

#include "proxy/http/exchange.hpp"

namespace warmline::http {

// Undoes a request's Content-Encoding: gzip, deflate or zstd. The result may have `limit` bytes, and counts against
// the body's share as it grows. Throws Error.
void decode_body(Body& body, std::string_view content_encoding, std::size_t limit);

}  // namespace warmline::http
