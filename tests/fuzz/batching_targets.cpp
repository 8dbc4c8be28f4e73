#include "tests/fuzz/targets.hpp"
#include "transcript/json/outline.hpp"
#include "transcript/stream/token_echo.hpp"
#include "workers/batching/kv_events.hpp"
#include "workers/batching/protocol.hpp"

namespace warmline::fuzz {

// A batch of KV events, an engine's load or event sources, or a reply with token ids.
void batching_text(std::string_view input) {
  namespace batching = workers::batching;
  router::BlockIndex index(64);
  for (const router::KvEvent& event : batching::KvEventStream().take(0, input)) {
    promise(event.medium < 8, "a medium fits the index");
    index.apply(event);
  }
  const json::Outline outline = json::Outline::lenient(input);
  for (const batching::Protocol* protocol : {&batching::vllm_protocol, &batching::sglang_protocol}) {
    const batching::Loads loads = protocol->read_loads(input);
    promise(loads.ids.size() == loads.ranks.size() && loads.ids.size() <= batching::max_ranks, "each rank has an id");
    for (const router::LoadReport& load : loads.ranks)
      promise(load.kv_used >= 0 && load.kv_used <= 1, "use is a share");
    protocol->read_source(outline.root(), 0);
  }
  promise(TokenEcho().take_from(input).size() <= input.size(), "ids are only taken out");
}

}  // namespace warmline::fuzz
