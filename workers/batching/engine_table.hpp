#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "workers/batching/protocol.hpp"
#include "workers/model_names.hpp"

// All that differs between the engines that manage their own cache.
namespace warmline::workers::batching {

// Which name a worker is sent, where its config gives none and it does not list the model's own.
enum class Naming : std::uint8_t {
  sole,   // the one that it lists, if there is just one
  first,  // the first that it lists: the others are aliases and adapters
  any,    // the model's own, since it takes every name
};

// How an engine shows the KV that it keeps beyond its GPU.
struct OffloadTraits {
  std::string_view counter;         // in its load route: it rises only if the engine has such a tier
  std::array<Reading, 2> settings;  // one of which is true or a name if it has
  bool skips_replies = false;       // it stores only prompts there
  // Each takes a chat request. One tells what the engine has of it, and the other reads that into memory.
  std::string_view locate_route;
  std::string_view load_route;
};

struct EngineTraits {
  std::string_view name;  // as the config spells it
  // An engine is detected by the `owned_by` of its models, or else by a value that no other has.
  std::string_view owner;
  Reading mark;
  std::string_view health;  // a route. It is down unless the status is 200
  Reading pages;            // true if it shortens long prompts by itself
  Naming naming = Naming::sole;
  OtherNames other_names = OtherNames::served;
  std::string_view default_tag;        // what it appends to a model's name in its list
  std::string_view counting_flag;      // without it, the engine does not report cached tokens
  bool takes_salt = false;             // `cache_salt` separates its cache
  bool only_max_tokens = false;        // it ignores `max_completion_tokens`
  const Protocol* protocol = nullptr;  // null: just the OpenAI API
  Reading counts;                      // true if it was given the counting flag
  bool names_ranks_by_place = false;   // a request names a rank by its place among the server's own, not by its id
  OffloadTraits offload;
  std::string_view usual_weights;  // the file that it loads by default, if its disk cache serves any weights alike
  std::string_view caveat;         // for the operator's log
};

// In the order of detection. The last one stands for any OpenAI-compatible server.
std::span<const EngineTraits> engine_table();

}  // namespace warmline::workers::batching
