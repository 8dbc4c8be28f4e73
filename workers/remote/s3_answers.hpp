// Reads the XML in which S3 answers.
#pragma once

#include "workers/remote/objects.hpp"

namespace warmline::workers::remote {

// Of ListObjectsV2. Nothing unless it is one, and whole.
[[nodiscard]] std::optional<Page> read_listing(std::string_view xml);

// Such as "SlowDown", or empty. The rest of an error may quote the key and the session token.
[[nodiscard]] std::string error_code_in(std::string_view xml);

}  // namespace warmline::workers::remote
