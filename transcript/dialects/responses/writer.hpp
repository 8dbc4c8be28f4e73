#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

#include "transcript/dialects/reply_writer.hpp"
#include "transcript/dialects/responses/request.hpp"

namespace warmline {

using ResponseDone = std::function<void(std::string_view id, std::string_view response_json)>;
using UnixClock = std::function<std::int64_t()>;  // in seconds

// The response's id is "resp_" and `request_id`. `on_done` may be empty. It gets a completed or incomplete response
// before the client does, whatever `store` says, and never a failed one. The writer keeps no reference to `request`.
// Without a `clock`, a response is completed at the time of its creation.
std::unique_ptr<ReplyWriter> responses_writer(const ResponsesRequest& request, std::string_view request_id,
                                              std::int64_t created_at, ResponseDone on_done, UnixClock clock = {});

}  // namespace warmline
