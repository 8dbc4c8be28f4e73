#pragma once

#include <functional>
#include <memory>

#include "base/pool.hpp"
#include "router/rendezvous.hpp"
#include "router/store/valkey.hpp"
#include "transcript/keys/option_rules.hpp"
#include "workers/endpoint.hpp"
#include "workers/engine_names.hpp"
#include "workers/model_names.hpp"
#include "workers/partition.hpp"
#include "workers/route_reader.hpp"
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
  std::string_view id;
  router::Valkey* valkey = nullptr;
};

// What engines work with. It outlives them, and each part is thread-safe.
struct Services {
  const Settings& settings;
  const Hasher& hasher;
  Metrics& metrics;
  router::Scheduler& scheduler;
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
  bool composes = false;          // it knows a prompt's tokens before the prompt is sent
  bool tokenizes = false;         // it can tell them, but serves a prompt without
  bool keys_transcripts = false;  // it repairs histories itself, and wants them as they came
  bool pages = false;             // it shortens long prompts by itself
  bool continues_answers = true;  // it may be served a reply as that was sampled,
  bool continues_calls = true;    // in conversations with tools too
  bool has_snapshots = false;
  bool answers_while_busy = false;  // so one that fails its checks hangs
  std::string kind;                 // of its model, as in ModelFacts
  Key identity;                     // of its snapshots
  bool hands_over = false;          // it is a host that can give its conversations to another, and take some
};

enum class Status : std::uint8_t {
  serving,
  unavailable,  // it answers, but takes no requests
  replaced,     // another process answers
  outdated,     // it can do more than it was found to, and is to be probed again when it is idle
};

// The requests that an engine has from others, and how many it takes in all.
struct SharedLoad {
  std::size_t foreign = 0;
  std::size_t capacity = router::assumed_capacity;
};

using Cancelled = std::function<bool()>;

// One process of a worker's engine, as it was probed. Calls that ask the engine block, and throw Error. Thread-safe.
class Engine : public std::enable_shared_from_this<Engine> {
 public:
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  virtual ~Engine() = default;

  [[nodiscard]] const Profile& profile() const { return profile_; }
  // A short form of the profile's `process`, which stays over restarts of the proxy.
  [[nodiscard]] std::uint32_t process() const { return process_; }
  // What an operator would want to change, and how: sentences, each after a space.
  [[nodiscard]] virtual std::string shortcomings() const = 0;

  // Puts its worker into service.
  virtual void start() { endpoint->start({.context = profile_.context, .is_fleet = profile_.keys_transcripts}); }
  // One call at a time.
  [[nodiscard]] virtual Status check() = 0;
  [[nodiscard]] virtual SharedLoad shared_load() const { return {}; }
  // Equal on any host whose engine can restore its snapshots. Empty if none is known to; nothing while its weights are
  // being hashed.
  [[nodiscard]] virtual std::optional<std::string> portable_identity() const { return ""; }
  // Something else uses its slots, so none is leased.
  [[nodiscard]] virtual bool is_contested() const { return false; }

  // The prompt with its tokens, or nothing if this engine cannot tell them. No worker takes more than `max_tokens`,
  // unless that is 0.
  [[nodiscard]] virtual std::optional<Prompt> describe(const Prompt& /*estimated*/, std::size_t /*max_tokens*/,
                                                       const Cancelled& /*cancelled*/) const {
    return std::nullopt;
  }
  // It does no I/O. Throws Error if the prompt was described for another engine.
  [[nodiscard]] virtual std::unique_ptr<Session> open(router::SharedLease lease, Prompt prompt) const = 0;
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
  // For one that composes or tokenizes: prefills a prompt that no client has asked for yet. One with slots needs only
  // its tokens. Returns how many tokens it may have prefilled.
  virtual std::size_t prefill_ahead(const router::SharedLease& lease, const Prompt& /*prompt*/,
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
        process_(static_cast<std::uint32_t>(shared.hasher(profile_.process).low)) {}

  // A health check's GET. Workers that share a server share its answers.
  [[nodiscard]] HttpReply ask_server(const HttpClient& http, std::string_view route) const;

 private:
  Profile profile_;
  std::uint32_t process_;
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
