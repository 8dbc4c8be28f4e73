#pragma once

#include <mutex>

#include "workers/engine.hpp"
#include "workers/llama/capabilities.hpp"
#include "workers/llama/client.hpp"
#include "workers/llama/contention_detector.hpp"
#include "workers/splice_guard.hpp"

// llama.cpp's llama-server, whose slots warmline manages.
namespace warmline::workers::llama {

extern const EngineKind engine_kind;

class LlamaEngine final : public Engine {
 public:
  LlamaEngine(const Services& shared, std::shared_ptr<Endpoint> worker, Profile probed, Capabilities found);

  [[nodiscard]] std::string shortcomings() const override;
  void start() override;
  [[nodiscard]] Status check() override;
  [[nodiscard]] std::optional<std::string> portable_identity() const override;
  [[nodiscard]] bool restores(std::string_view portable, std::size_t tokens) const override;
  [[nodiscard]] bool is_contested() const override { return contention.is_contested(); }

  [[nodiscard]] std::optional<Submission> describe(const Submission& estimated, std::size_t max_tokens,
                                                   const Cancelled& cancelled) const override;
  [[nodiscard]] std::unique_ptr<Session> open(router::SharedLease lease, Submission submission) const override;
  [[nodiscard]] std::optional<std::size_t> count_tokens(const Conversation& conversation,
                                                        const Cancelled& cancelled) const override;
  [[nodiscard]] std::optional<std::size_t> count_text(std::string_view text, const Cancelled& cancelled) const override;
  std::size_t prefill_ahead(const router::SharedLease& lease, const Submission& submission, const std::string& tenant,
                            const Cancelled& cancelled) const override;
  void do_upkeep(router::Lease& lease) const override;
  void clear_slot(std::size_t slot) const override { client.scrub({slot, ""}, {}); }

  [[nodiscard]] Constraints constraints() const;
  // Throws Error if another process answers by now. Saved states must not pass from one to the other.
  void require_same_process() const;

  const Client client;
  const Capabilities can;
  const SpliceGuard splices;
  mutable ContentionDetector contention;
  mutable std::atomic<int> failed_rewinds = 0;  // in a row
  mutable std::atomic<bool> drafts = false;     // it was seen to decode speculatively

 private:
  [[nodiscard]] bool is_same_process(json::Value props) const;
  void take_shape(bool keeps_frontiers);
  [[nodiscard]] bool can_save_by_now();
  [[nodiscard]] bool has_older_identity() const;
  void note_user(const Request& request) const;
  void recall_users();
  [[nodiscard]] Key users_note() const;

  mutable std::mutex user_mutex_;
  mutable Key sole_user_;  // whose prompts it holds, while they are all one partition's
  mutable std::atomic<bool> has_several_users_ = false;
  bool shaped_for_tenants_ = false;
  bool can_save_ = false;
  Seconds next_save_trial_{};
  Seconds save_trial_interval_{0.25};
};

}  // namespace warmline::workers::llama
