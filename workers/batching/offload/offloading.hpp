#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "workers/batching/engine_table.hpp"
#include "workers/batching/offload/lmcache.hpp"
#include "workers/engine.hpp"

namespace warmline::workers::batching {

// What a probe found of the KV that an engine keeps beyond its GPU.
struct OffloadFindings {
  std::optional<router::OffloadShape> shape;  // none: it keeps none
  Key weights;                                // a name for them, which its prompts carry; none: they need none
  std::optional<Lmcache> lmcache;
  bool locates = false;  // it has the routes in its traits
  std::string notes;     // for the operator
};

// `served` is the model's entry in the engine's list. Blocks, and throws Error.
OffloadFindings probe_offload(const Services& services, const Endpoint& endpoint, const EngineTraits& traits,
                              std::string_view model, json::Value served, RouteReader& routes);

// The sum of a counter in Prometheus's text, or nothing if it has no such counter.
std::optional<double> read_counter(std::string_view metrics, std::string_view name);

// Whether the engine's metrics show that it has asked a connector for KV.
bool shows_connector(const EngineTraits& traits, std::string_view metrics);

// What an answer of the route that locates a conversation says, for a prompt of `tokens`. Nothing if it is no such
// answer.
std::optional<router::Located> read_located(json::Value answer, std::size_t& tokens);

// Makes the calls that use an engine's lower tiers. None of them can fail a turn. Thread-safe.
class Offloading {
 public:
  // All three outlive it.
  Offloading(const Engine& engine, const EngineTraits& traits, const OffloadFindings& found)
      : engine_(engine), traits_(traits), found_(found) {}

  // Whether the engine may hold a conversation otherwise than the router thinks, and can be asked.
  [[nodiscard]] bool should_locate(const router::RouteRequest& route) const;
  // Adds its answer about this chat request to the route. Blocks.
  void locate(std::string_view chat, router::RouteRequest& route, const Cancelled& cancelled) const;
  void note_served(std::uint64_t conversation) const;

  // Each begins to read a conversation from disk into memory.
  void load(std::string chat) const;
  void prefetch(std::uint64_t conversation, Tokens ids, std::string salt) const;
  // LMCache takes a chunk that is being read for a missing one, so a turn has to wait for its prefetch.
  [[nodiscard]] bool is_prefetching(std::uint64_t conversation) const;
  void await_prefetch(std::uint64_t conversation) const;

  // vLLM's tiers store only prompts, and what follows a missing chunk cannot be read. So the chunks that end in a reply
  // are sent again as prompts, which its GPU still has. `ids` are the prompt's and the reply's.
  [[nodiscard]] bool stores_replies() const;
  void store_reply(Tokens ids, std::size_t prompt_tokens, std::string salt, http::Fields headers) const;

 private:
  struct Errands {
    std::string_view step;  // under which their failures are counted
    std::size_t most = 0;
    std::atomic<std::size_t> under_way = 0;
  };

  // Runs `call` on the pool. It is dropped while too many of its kind are under way.
  void in_background(Errands& errands, std::function<void(const HttpClient&)> call) const;

  const Engine& engine_;
  const EngineTraits& traits_;
  const OffloadFindings& found_;
  mutable RecentValues<Seconds> served_{1024};  // by conversation
  mutable Errands prefetches_{"prefetch", 16};
  mutable Errands stores_{"settle", 256};  // they wait in the engine's queue, and a dropped one leaves a gap for good
};

}  // namespace warmline::workers::batching
