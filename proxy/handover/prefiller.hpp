#pragma once

#include "proxy/cluster/placement.hpp"
#include "proxy/handover/copier.hpp"

namespace warmline::proxy {

// Prefills prompts that are likely to come, on workers that have nothing else to do. Thread-safe.
class IdlePrefiller {
 public:
  // It has `turn`, `head` or `tokens`.
  struct Job {
    SharedModel model;
    std::string_view reason;  // drain, upgrade, move or join
    Seconds used{};           // the latest goes first
    SharedRecent turn;
    std::shared_ptr<const ConversationCopy> head;
    std::string tenant;
    SharedTokens tokens;
    SharedWorker only;
    const Worker* owed_by = nullptr;
  };

  IdlePrefiller(const Copier& copier, const Placer& placer, router::Scheduler& scheduler, RecentConversations& recent,
                Pool& pool)
      : copier_(copier), placer_(placer), scheduler_(scheduler), recent_(recent), pool_(pool) {}

  void add(Job job);
  // Works until no job is left for an idle worker. One call at a time.
  void run();
  // Whether a job for this worker's drain is under way, or waits and has had idle time lately.
  [[nodiscard]] bool is_working_for(const Worker& worker) const;
  // It returns when no such job is under way.
  void purge(const router::Selection& selection);

 private:
  [[nodiscard]] std::vector<std::size_t> idle_workers(const Job& job) const;
  [[nodiscard]] std::optional<workers::Prompt> prompt_of(const Job& job) const;
  // False if it has to be tried again.
  bool attempt(const Job& job);
  void book(const Job& job, const workers::Prompt& prompt, const workers::Engine& engine, std::size_t rank,
            std::size_t tokens) const;

  const Copier& copier_;
  const Placer& placer_;
  router::Scheduler& scheduler_;
  RecentConversations& recent_;
  Pool& pool_;
  std::mutex running_;  // taken before the other
  mutable std::mutex mutex_;
  std::list<Job> jobs_;
  const Worker* working_for_ = nullptr;
  Seconds last_progress_{};
  std::atomic<int> purges_ = 0;  // under way
};

}  // namespace warmline::proxy
