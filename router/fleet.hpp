#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "router/caches/cache_model.hpp"
#include "router/caches/rank.hpp"
#include "router/history/miss.hpp"
#include "router/queue/server_load.hpp"
#include "router/rendezvous.hpp"
#include "router/slots/catalog.hpp"
#include "router/slots/frontier.hpp"
#include "router/slots/marks.hpp"
#include "router/speeds.hpp"

// The values that routing works on.
namespace warmline::router {

// When requests name their slot. Otherwise the engine picks it, and looks in its own RAM cache.
enum class Pinning : std::uint8_t {
  always,
  until_full,  // until a conversation would lose its slot
  never,
};

// What a probe found out about a worker.
struct WorkerShape {
  std::size_t slots = 0;    // 0: it manages its own cache, and takes any number of requests
  std::size_t context = 0;  // tokens per slot; 0: unknown
  Rewind rewind = Rewind::free;
  Rewind restored_rewind = Rewind::free;
  Key identity;  // none: it gets no snapshots
  Pinning pinning = Pinning::always;
  bool keeps_idle_slots = true;        // otherwise each request empties them
  bool shifts = false;                 // it moves cached tokens to where a prompt has them again
  std::size_t checkpoints = SIZE_MAX;  // the most that a slot keeps
  std::size_t micro_batch = usual_micro_batch;
  bool prefills_ahead = false;  // it can be given idle work
  std::uint64_t place = 0;      // its name among replicas
  // Of one that manages its own cache.
  std::size_t ranks = 1;
  std::size_t kv_tokens = 0;            // of each rank; 0: unknown
  bool is_fleet = false;                // it routes and queues for engines of its own
  bool splits = false;                  // it can hand a prefill to another worker, and take one
  std::optional<OffloadShape> offload;  // none: it keeps no KV beyond its GPU
};

// What the operator says of a worker.
struct WorkerSettings {
  double weight = 1;
  std::size_t max_concurrent = 0;  // 0: any number
  bool only_prefills = false;      // unless no other worker is left
  std::shared_ptr<ServerLoad> server = std::make_shared<ServerLoad>();
};

enum class Phase : std::uint8_t {
  idle,
  serving,
  upkeep,  // leased, but its frontier is about to be free or saved, and is worth waiting for
};

// The end of a request, by which the next turn of its conversation is known even after the slot has moved on.
struct Ending {
  Seconds time{};
  std::size_t prompt = 0;
  std::uint64_t tail = 0;  // a hash of that prompt's last tokens

  static Ending of(const Frontier& frontier, Seconds now);
  [[nodiscard]] bool precedes(const Prompt& next) const;
};

struct Slot {
  Frontier frontier;
  Phase phase = Phase::idle;
  bool had_upkeep = false;  // idle work has run since the last turn
  bool idle_saved = false;
  bool saved = false;        // idle work was told to save this frontier
  bool saves_block = false;  // its request has yet to save its system block
  Seconds leased{};
  Seconds reviewed{};  // when it was last asked whether a save would pay
  Ending ending;
};

// A summary of a worker's slots, so that a decision need not visit them all.
struct Tally {
  std::size_t load = 0;
  std::size_t idle = 0;
  std::size_t spare = 0;  // the idle slot that is cheapest to give up
  std::size_t spare_tokens = 0;
  Seconds spare_used{};
  bool spare_saved = false;
  std::size_t leased_tokens = SIZE_MAX;  // of the smallest frontier in a slot that is not idle
};

// The requests that a fleet has from others, and how many it takes in all.
struct SharedLoad {
  std::size_t foreign = 0;
  std::size_t capacity = assumed_capacity;
};

struct WorkerState {
  std::uint64_t id = 0;  // stays the same over restarts of the proxy
  WorkerSettings settings;
  WorkerShape shape;
  std::vector<Slot> slots;  // none if it manages its own cache
  bool up = false;
  bool draining = false;
  std::uint64_t epoch = 0;     // rises when its frontiers become void
  std::size_t unslotted = 0;   // requests under way that lease no slot
  std::size_t requests = 0;    // under way, with a slot or without
  std::size_t neighbours = 0;  // requests under way on its server for other models
  SharedLoad shared;
  std::uint64_t last_grant = 0;
  double next_turn = 0;  // equal workers take new conversations in this order. It rises by the inverse of the weight
  Seconds stays_awake = Seconds::max();  // the least idle time after which its engine was found asleep
  Tally tally;
  std::vector<Rank> ranks = std::vector<Rank>(1);  // it never shrinks, so past `shape.ranks` are only old requests
  Speeds speeds;
  Offload offload;

  [[nodiscard]] bool pinned() const { return !slots.empty(); }
  [[nodiscard]] std::size_t load() const;
  [[nodiscard]] bool is_at_limit() const {
    return settings.max_concurrent > 0 && requests + neighbours >= settings.max_concurrent;
  }
  // The requests that its engine has from other models, replicas or clients.
  [[nodiscard]] std::size_t foreign() const;
  [[nodiscard]] bool takes_turns() const { return up && !draining; }
  [[nodiscard]] bool takes_idle_work() const {
    return takes_turns() && shape.prefills_ahead && !settings.only_prefills && has_spare_capacity();
  }
  // One more request would wait for no other, and push none out of the engine's memory.
  [[nodiscard]] bool has_spare_capacity() const;
  // Whether a request to this rank would have to wait for a reply to end.
  [[nodiscard]] bool is_full(std::size_t rank) const;
};

// What a worker has said that it holds of a prompt, in tokens.
struct Located {
  std::uint64_t worker = 0;
  std::size_t in_memory = 0;
  std::size_t on_disk = 0;  // 0 unless it would read them
  Seconds wait{};           // until the first token, by its own estimate
};

// What a request needs.
struct RouteRequest {
  std::uint64_t tenant = 0;  // a number for it; tenants take turns in the queue
  Key scope;
  Prompt prompt;  // without tokens, nothing can be reused from a slot
  std::size_t block_end = 0;
  std::uint64_t affinity = 0;  // the worker that served the deepest known prefix
  bool continues = false;      // that prefix is a conversation, not just a system prompt
  bool edits = false;          // it changes a conversation that was served, and is unlikely to go back
  bool is_raw = false;         // it has no turns, and replaces a prompt that it mostly repeats
  std::optional<bool> shifts;  // the client's wish, in place of its worker's habit
  Tokens delimiters;           // the tokens between messages
  bool whole_worker = false;   // an engine with slots spreads it over those of its own choice, beside any lease
  bool is_idle_work = false;   // no client waits for it
  std::vector<std::size_t> avoid;
  std::optional<std::size_t> only;
  std::optional<Home> home;          // where replicas or fronts have to agree on its worker
  std::size_t estimated_tokens = 0;  // the prompt's size, where it has no tokens
  // Only workers that manage their own cache need these.
  bool is_counted = false;                                   // an engine has told that size
  std::vector<PrefixKey> prefixes;                           // shortest first
  std::shared_ptr<const std::vector<std::uint64_t>> blocks;  // its grid_hashes, where engines send events
  std::uint64_t conversation = 0;                            // the same on all its turns; 0: it has no turns
  std::size_t affinity_rank = 0;
  std::optional<Located> located;
  bool repeats = false;  // the same request has been served before
  bool streams = false;
  bool may_split = false;
  int priority = 0;    // a lower one yields to a higher one in the queue
  Seconds max_hold{};  // how long it may be held back to keep other conversations cached

  [[nodiscard]] bool opens() const { return !continues || repeats; }
  [[nodiscard]] std::size_t length() const { return prompt.tokens ? prompt.size() : estimated_tokens; }
  // Nothing if that is a guess.
  [[nodiscard]] std::optional<std::size_t> counted_length() const {
    return (prompt.tokens ? prompt.exact : is_counted) ? std::optional(length()) : std::nullopt;
  }
};

// How to make a slot ready, in the order of these fields.
struct Plan {
  Source source = Source::cold;
  std::size_t resume = 0;           // the predicted reuse, in tokens
  std::optional<std::size_t> save;  // the old frontier, at this position
  bool clear = false;
  std::optional<Snapshot> restore;  // pinned in the catalog until the lease ends
  std::vector<Mark> marks;
  std::vector<std::size_t> pauses;  // among the marks: the prefill stops there, which leaves a checkpoint
  bool shifts = false;              // the slot has more of the prompt further on, which its engine can move
  std::optional<Reason> loss;       // why a deeper state was out of reach, if the router knows of one
};

struct SlotLease {
  std::size_t index = 0;
  Frontier frontier;  // as it was when leased
  Plan plan;
};

// The right to send one request to a worker, or to do idle work there. It is given back by Router::release.
struct Grant {
  std::size_t worker = 0;
  std::uint64_t epoch = 0;
  Source source = Source::cold;
  std::optional<Reason> loss;
  std::optional<Reason> moved;      // why it is not sent to its home
  std::optional<SlotLease> slot;    // none: the engine picks its own slots
  bool is_whole = false;            // its engine may take any of its slots, leased or not
  std::vector<SlotLease> evicted;   // so these frontiers are saved first,
  bool has_bystanders = false;      // and if other slots have a frontier at all,
  std::vector<std::size_t> spared;  // its holder tells which were left alone
  std::uint64_t id = 0;
  std::size_t rank = 0;
  std::optional<std::size_t> cached;  // the tokens that events say the rank has, or that a lower tier should have
  std::vector<Grant> prefill;         // at most one: for the worker that prefills the prompt. It is released apart
};

// Tokens that took a while.
struct Timed {
  std::size_t tokens = 0;
  Seconds took{};
};

// What serving a grant showed. Whatever is not known is left out.
struct Observation {
  std::optional<std::size_t> prompt_tokens;
  std::optional<std::size_t> cached_tokens;  // as the engine counts them, before any prefill that the proxy ordered
  std::optional<Timed> prefill;              // the prompt's last tokens, by the engine's own clock
  std::optional<std::size_t> completion_tokens;
};

}  // namespace warmline::router
