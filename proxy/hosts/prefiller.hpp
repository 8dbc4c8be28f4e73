// Queues prefills of prompts that are likely to come, as idle work of their model.
#pragma once

#include "proxy/hosts/copier.hpp"
#include "proxy/replicas/homes.hpp"

namespace warmline::proxy {

struct Prefill {
  std::string_view reason;  // drain, crash, upgrade, move or join
  router::IdleWork work;    // without `run`
  // Nothing if it is needed no more.
  std::function<std::optional<workers::Submission>(const SharedModel&, const Cancelled&)> prompt;
  SharedRecent turn;              // whose next turn the prompt starts, if it is one conversation's
  std::function<void()> arrived;  // is called, if set, once a worker holds the prompt
};

// Thread-safe.
class Prefiller {
 public:
  Prefiller(const Copier& copier, const Homes& homes, RecentConversations& recent, const Pool& pool)
      : copier_(copier), homes_(homes), recent_(recent), pool_(pool) {}

  // Of a conversation's next turn, of a system prompt with its tools, and of tokens that a snapshot had.
  [[nodiscard]] Prefill of_turn(std::string_view reason, const SharedRecent& turn) const;
  [[nodiscard]] Prefill of_head(ConversationCopy head, Seconds used) const;
  [[nodiscard]] static Prefill of_tokens(const router::Snapshot& snapshot);

  void add(const SharedModel& model, Prefill prefill) const;
  // It returns when no such prefill is under way.
  static void purge(const Model& model, const router::Selection& selection);

 private:
  enum class Result : std::uint8_t { held, given_up, later };

  [[nodiscard]] Result attempt(const SharedModel& model, const Prefill& prefill, const router::IdleWork& work,
                               const Cancelled& cancelled) const;
  [[nodiscard]] bool has_gone_on(const RecentConversation& turn) const;
  void book(const Prefill& prefill, const workers::Submission& submission, const workers::Engine& engine,
            std::size_t rank, std::size_t tokens) const;

  const Copier& copier_;
  const Homes& homes_;
  RecentConversations& recent_;
  const Pool& pool_;
};

}  // namespace warmline::proxy
