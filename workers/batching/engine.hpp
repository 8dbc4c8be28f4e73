#pragma once

#include <atomic>

#include "workers/batching/event_follower.hpp"
#include "workers/batching/offload/offloading.hpp"
#include "workers/batching/progress_watch.hpp"
#include "workers/batching/template_probe.hpp"
#include "workers/engine.hpp"
#include "workers/splice_guard.hpp"

namespace warmline::workers::batching {

// What a probe found beyond the Profile.
struct Findings {
  std::string notes;  // for the operator
  Loads loads;
  std::string events_host;
  std::vector<EventSource> sources;  // by rank; none: its events are not followed
  std::optional<ChatTemplate> chat;
  bool takes_ids = false;
  std::string asked_for;  // the name that was looked for in its list
  bool counts = false;    // it is known to report cached tokens
  OffloadFindings offload;
};

// An engine that batches its requests and manages its own cache.
class BatchingEngine final : public Engine {
 public:
  BatchingEngine(const Services& shared, std::shared_ptr<Endpoint> worker, Profile probed, const EngineTraits& row,
                 Findings findings);

  [[nodiscard]] std::string shortcomings() const override;
  void start() override;
  [[nodiscard]] Status check() override;
  [[nodiscard]] std::optional<Submission> describe(const Submission& estimated, std::size_t max_tokens,
                                                   const Cancelled& cancelled) const override;
  [[nodiscard]] bool should_locate(const router::RouteRequest& route) const override;
  void locate(Submission& submission, const Cancelled& cancelled) const override;
  void prefetch(const Submission& submission) const override;
  [[nodiscard]] std::unique_ptr<Session> open(router::SharedLease lease, Submission submission) const override;
  [[nodiscard]] std::optional<std::size_t> count_tokens(const Conversation& conversation,
                                                        const Cancelled& cancelled) const override;
  [[nodiscard]] std::optional<std::size_t> count_text(std::string_view text, const Cancelled& cancelled) const override;
  std::size_t prefill_ahead(const router::SharedLease& lease, const Submission& submission, const std::string& tenant,
                            const Cancelled& cancelled) const override;

  [[nodiscard]] Tokenizer tokenizer(const Cancelled& cancelled) const;
  // Whether it may be served this conversation's sampled tokens.
  [[nodiscard]] bool continues(const Conversation& conversation) const;
  [[nodiscard]] bool follows_events() const { return !found.sources.empty(); }
  // Whether the other's KV is what this one would have computed, as far as that is known.
  [[nodiscard]] bool takes_prefill_of(const BatchingEngine& other) const;
  // The part of its cache that a request may use with its weights. None: the request has no part of its own.
  [[nodiscard]] Key partition_for(const Request& request) const;
  // Empty if it takes none, or the request needs none.
  [[nodiscard]] std::string salt_for(const Request& request) const;
  // The value of the header that names a rank. Empty if it has just one.
  [[nodiscard]] std::string rank_id(std::size_t rank) const;

  // To be called when it has served another prompt than the ids that it was sent.
  void doubt_prompt_ids() const;

  // Each says once what the operator should change.
  void ask_for_counts() const;
  void stop_splitting() const;

  const EngineTraits& traits;
  const Findings found;
  const HttpClient http;
  const SpliceGuard splices;
  const Offloading offloading;
  mutable std::atomic<bool> folds_system;                 // its template takes system messages only at the top
  mutable std::atomic<bool> refuses_budgets = false;      // as vLLM does without a reasoning parser
  mutable std::atomic<bool> has_counted;                  // it reports cached tokens, so a reply without them had none
  mutable std::atomic<std::size_t> failed_transfers = 0;  // in a row

 private:
  [[nodiscard]] bool has_stalled(const std::string& progress);

  ProgressWatch progress_;
  mutable std::atomic<bool> takes_ids_;
  mutable std::atomic<bool> is_probing_ids_ = false;
  mutable std::atomic<bool> asked_for_counts_ = false;
  mutable std::atomic<bool> stopped_splitting_ = false;
  std::optional<EventFollower> follower_;
};

}  // namespace warmline::workers::batching
