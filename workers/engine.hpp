#pragma once

#include <functional>
#include <memory>

#include "base/waits.hpp"
#include "router/store/valkey.hpp"
#include "transcript/keys/option_rules.hpp"
#include "workers/calls/route_reader.hpp"
#include "workers/endpoint.hpp"
#include "workers/engine_names.hpp"
#include "workers/model_names.hpp"
#include "workers/partition.hpp"
#include "workers/session.hpp"
#include "workers/snapshots/identities.hpp"
#include "workers/snapshots/manager.hpp"
#include "workers/text_cache.hpp"

// The seam between the proxy and the ways of driving an engine. A new way is a folder beside llama/, with an Engine, a
// Session and an EngineKind, and a row in engine_kinds.cpp.
namespace warmline::workers {

// What a process has in common with its replicas.
struct Replicas {
  const Hasher& hasher;
  const Hasher& salter;  // replicas give a tenant the same salt, or none would find what a worker has for another
  Key owner;             // what its hosts know it and its replicas by
  std::string_view id;
  router::Valkey* valkey = nullptr;
};

// What engines work with. It outlives them, and each part is thread-safe.
struct Services {
  const Settings& settings;
  const Hasher& hasher;
  Metrics& metrics;
  router::FleetStore& store;
  SnapshotManager& snapshots;
  Identities& identities;
  TextCache& texts;
  Pool& pool;
  Replicas replicas;
  bool stopped_cleanly = false;  // so the stored frontiers are true

  [[nodiscard]] Partition partition(const Request& request) const {
    return partition_of(*settings, replicas.salter, request);
  }
  // The text of a body that was made from the request, if the ids of its media have to change.
  [[nodiscard]] std::optional<std::string> with_own_ids(const Request& request, const Rope& body) const;

  // For calls that no request waits for.
  [[nodiscard]] CallOptions in_background(std::chrono::milliseconds timeout) const {
    return {timeout, [&jobs = pool] { return jobs.is_stopping(); }};
  }
  [[nodiscard]] CallOptions for_check() const { return in_background(settings->timeouts.health_check); }
  [[nodiscard]] CallOptions for_probe() const { return in_background(std::chrono::minutes(2)); }
};

// How far a request has to be worked out before an engine can serve it well. Each stage includes those before it, and
// a model's requests go as far as its most demanding worker asks.
enum class Preparation : std::uint8_t {
  translated,  // as a chat request. The engine restores a history's first spellings by itself
  keyed,       // with its first spellings, and known by its keys
  described,   // with what the engine can tell of its prompt, which is served without that too
  tokenized,   // with its exact tokens and the bytes of its media. Without them, no cached state can be trusted
};

// What a probe found that an engine can do.
struct Profile {
  std::string engine;
  std::string summary;  // for the log
  std::string model;    // the name that its requests carry
  ModelNames names;
  std::size_t context = 0;   // the most tokens of one request; 0: unknown
  std::string process;       // a name for it; empty if restarts do not show
  std::string lasting_name;  // by which replicas know it, if not by its address
  std::string template_id;   // equal where the same request gives the same tokens
  OptionRules options;
  Preparation preparation = Preparation::keyed;
  bool pages = false;             // it shortens long prompts by itself
  bool continues_answers = true;  // it may be served a reply as that was sampled,
  bool continues_calls = true;    // in conversations with tools too
  std::string kind;               // of its model, as in ModelFacts
  Key identity;                   // of its snapshots; none if it gets none
  std::string props;  // what clients may see of llama-server's /props, and of its model's `meta`, as JSON objects
  std::string meta;
  bool hands_over = false;  // it is a host that can give its conversations to another, and take some
  bool prefetches = false;  // it can be told to read a conversation's KV from disk
};

enum class Status : std::uint8_t {
  serving,
  unavailable,  // it answers, but takes no requests
  stalled,      // it answers, but gets nowhere with its requests
  replaced,     // another process answers
  outdated,     // it can do more than it was found to, and is to be probed again when it is idle
};

// One process of a worker's engine, as it was probed. Calls that ask the engine wait, and throw Error. Thread-safe.
class Engine : public std::enable_shared_from_this<Engine> {
 public:
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  virtual ~Engine() = default;

  [[nodiscard]] const Profile& profile() const { return profile_; }
  // A short form of the profile's `process`, which stays over restarts of the proxy.
  [[nodiscard]] std::uint32_t process() const { return process_; }
  // Its name among replicas. A host keeps it when its address changes.
  [[nodiscard]] std::uint64_t place() const { return place_; }
  // What an operator would want to change, and how: sentences, each after a space.
  [[nodiscard]] virtual std::string shortcomings() const = 0;

  // Puts its worker into service.
  virtual void start() = 0;
  // One call at a time.
  [[nodiscard]] virtual Status check() = 0;
  // Tells another host's engine whether it can restore this one's snapshots. Empty if none is known to; nothing while
  // its weights are being hashed.
  [[nodiscard]] virtual std::optional<std::string> portable_identity() const { return ""; }
  // Whether it can restore a snapshot of so many tokens from an engine with that portable identity.
  [[nodiscard]] virtual bool restores(std::string_view /*portable*/, std::size_t /*tokens*/) const { return false; }
  // Something else uses its slots, so none is leased.
  [[nodiscard]] virtual bool is_contested() const { return false; }

  // The prompt with its tokens, or nothing if this engine cannot tell them. No worker takes more than `max_tokens`,
  // unless that is 0.
  [[nodiscard]] virtual std::optional<Submission> describe(const Submission& /*estimated*/, std::size_t /*max_tokens*/,
                                                           const Cancelled& /*cancelled*/) const {
    return std::nullopt;
  }
  // For one that can tell what it has of a conversation: whether that may be news, and the question. The answer goes
  // into the route.
  [[nodiscard]] virtual bool should_locate(const router::RouteRequest& /*route*/) const { return false; }
  virtual void locate(Submission& /*submission*/, const Cancelled& /*cancelled*/) const {}
  // Begins to read what it has of a prompt from disk into memory. It does not wait.
  virtual void prefetch(const Submission& /*submission*/) const {}
  // It does no I/O. Throws Error if the prompt was described for another engine.
  [[nodiscard]] virtual std::unique_ptr<Session> open(router::SharedLease lease, Submission submission) const = 0;
  // Both give nothing if only an estimate can be had. Text is escaped.
  [[nodiscard]] virtual std::optional<std::size_t> count_tokens(const Conversation& /*conversation*/,
                                                                const Cancelled& /*cancelled*/) const {
    return std::nullopt;
  }
  [[nodiscard]] virtual std::optional<std::size_t> count_text(std::string_view /*text*/,
                                                              const Cancelled& /*cancelled*/) const {
    return std::nullopt;
  }

  // Hands it a request that needs no slot, such as one to tokenize. Returns the body of its answer.
  [[nodiscard]] std::string pass(const Request& request, const Cancelled& cancelled) const;

  // A host that is shutting down, and waits for its conversations to be taken.
  [[nodiscard]] virtual bool is_leaving() const { return false; }
  // For one that describes prompts: prefills a prompt that no client has asked for yet. One with slots needs only
  // its tokens. Returns how many tokens it may have prefilled.
  virtual std::size_t prefill_ahead(const router::SharedLease& lease, const Submission& /*submission*/,
                                    const std::string& /*tenant*/, const Cancelled& /*cancelled*/) const {
    lease->untouched = true;
    return 0;
  }

  // For one with slots: saves or settles a slot that is leased for upkeep, and empties one.
  virtual void do_upkeep(router::Lease& /*lease*/) const {}
  virtual void clear_slot(std::size_t /*slot*/) const {}

  const Services& services;
  const std::shared_ptr<Endpoint> endpoint;

 protected:
  Engine(const Services& shared, std::shared_ptr<Endpoint> worker, Profile probed)
      : services(shared),
        endpoint(std::move(worker)),
        profile_(std::move(probed)),
        process_(static_cast<std::uint32_t>(shared.hasher(profile_.process).low)),
        place_(shared.replicas.hasher(profile_.lasting_name.empty() ? endpoint->name : profile_.lasting_name).low) {}

  // As Endpoint::start, with what the profile says of its shape.
  void start_worker(router::WorkerShape shape, Key instance = {}, std::vector<router::Frontier> frontiers = {});
  // Runs `tell` unless another process has started since, or the worker has left. False if so.
  bool report(const std::function<void(router::Scheduler&)>& tell) const { return endpoint->report(start_, tell); }

  // A health check's GET. Workers that share a server share its answers.
  [[nodiscard]] HttpReply ask_server(const HttpClient& http, std::string_view route) const;

 private:
  Profile profile_;
  std::uint32_t process_;
  std::uint64_t place_;
  std::atomic<std::uint64_t> start_ = 0;
};

// One way of driving engines.
struct EngineKind {
  std::vector<std::string_view> (*names)();
  // Which of those names the server goes by, or none.
  std::string_view (*detect)(RouteReader& routes);
  std::shared_ptr<Engine> (*probe)(const Services& services, std::shared_ptr<Endpoint> endpoint, std::string_view name);
};

// Has a server that loads models by itself load this worker's. Blocks, and throws Error.
void wake(const Services& services, const Endpoint& endpoint, const Cancelled& cancelled);

// Finds out what the engine at an endpoint is, and what it can do. Blocks, and throws Error.
std::shared_ptr<Engine> probe_engine(const Services& services, const std::shared_ptr<Endpoint>& endpoint);

}  // namespace warmline::workers
