// Writers of the responses in which the client sees nothing of the model's reply as it grows.
#pragma once

#include <memory>

#include "transcript/dialects/responses/envelope.hpp"

namespace warmline::translation {

// A response without output.
std::unique_ptr<ReplyWriter> warm_up_writer(const ResponsesRequest& request, Envelope envelope);

// A response whose only output is a compaction item. Its end throws Error (502) if the reply has no words.
std::unique_ptr<ReplyWriter> compaction_writer(const ResponsesRequest& request, Envelope envelope);

}  // namespace warmline::translation
