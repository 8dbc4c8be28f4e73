#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "workers/batching/engine_table.hpp"
#include "workers/engine.hpp"

// Some caches name their KV by the model's name or path, so new weights would read the KV of the old. Prompts therefore
// carry a name for the weights. Calls block, and throw Error.
namespace warmline::workers::batching {

// Numbers that are about equal for the same weights.
using Fingerprint = std::vector<double>;

// The logprobs of a completion that echoes its prompt. Empty if it has too few.
Fingerprint read_fingerprint(json::Value completion);

// `known` has a line for each set of weights: its name, and its fingerprint. Returns the first that is like this one.
std::optional<std::string_view> find_alike(std::string_view known, const Fingerprint& fingerprint);

// Both prefer the `cache.weights` of the config.
// For an engine that takes a salt, by what it makes of a fixed text. Nothing if it gives no logprobs.
std::optional<Key> name_by_logprobs(const Services& services, const Endpoint& endpoint, std::string_view model);

// For an engine that takes none, by the file that it has loaded, if it runs on this machine with a disk cache. None
// until the file has changed, so that its prompts stay as they are.
Key name_by_file(const Services& services, const Endpoint& endpoint, const EngineTraits& traits);

}  // namespace warmline::workers::batching
