#pragma once

#include "workers/llama/composer.hpp"

namespace warmline::workers::llama {

// A reply, and how it was asked for. One that ran out of tokens has no key, and comes with a slot and an exact prompt.
struct Answered {
  std::shared_ptr<const Conversation> conversation;
  std::shared_ptr<const Composed> composed;
  Reply reply;
  Key key;
};

// Works out how the conversation's next prompt will start, remembers that for its next turn, and tells the lease's
// frontier. Under live continuation that is the sampled text; otherwise it is a prediction. Blocks, and throws nothing.
void learn_next_start(const LlamaEngine& engine, const Answered& turn, router::Lease& lease);

}  // namespace warmline::workers::llama
