#pragma once

#include "proxy/models/model.hpp"

// Uses the KV that engines keep beyond their GPUs. A failure costs only cache.
namespace warmline::proxy {

// The engine that served a conversation last, if it should be asked what it still has. Otherwise null.
std::shared_ptr<const workers::Engine> engine_to_locate(const Model& model, const workers::Submission& submission);

// Whether some worker that is up can be told to read a conversation from its disk.
bool prefetches(const Model& model);

// While a turn is queued, the worker that it waits for can read its KV from disk. Does not block.
void prefetch_for(const Model& model, const workers::Submission& submission);

}  // namespace warmline::proxy
