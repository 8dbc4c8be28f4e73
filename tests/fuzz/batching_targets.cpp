#include "tests/fuzz/targets.hpp"
#include "transcript/json/outline.hpp"
#include "transcript/stream/token_echo.hpp"
#include "workers/batching/kv_events.hpp"
#include "workers/batching/offload/offloading.hpp"
#include "workers/batching/offload/weights_name.hpp"
#include "workers/batching/protocol.hpp"

namespace warmline::fuzz {

// A batch of KV events, an engine's load or event sources, what it or its LMCache tells of stored KV, or a
// reply with token ids.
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
  std::size_t tokens = 0;
  if (const std::optional<router::Located> located = batching::read_located(outline.root(), tokens))
    promise(located->in_memory <= tokens && located->on_disk <= tokens, "no more is stored than the prompt has");
  promise(batching::read_counter(input, "vllm:num_requests_running").value_or(0) >= 0, "a counter is not negative");
  const batching::LmcacheStatus status = batching::read_lmcache_status(outline.root(), "m");
  promise(status.model.empty() || status.model.starts_with("m"), "no other model is taken");
  const batching::Fingerprint fingerprint = batching::read_fingerprint(outline.root());
  promise(batching::find_alike(input, fingerprint).value_or("\n").ends_with('\n'), "a known name is a whole line");
  promise(TokenEcho().take_from(input).size() <= input.size(), "ids are only taken out");
}

}  // namespace warmline::fuzz
