#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "config/config.hpp"
#include "router/history/verdict.hpp"
#include "router/queue/scheduler.hpp"
#include "transcript/worker_body.hpp"
#include "workers/conversation.hpp"
#include "workers/endpoint.hpp"
#include "workers/prefill_progress.hpp"

namespace warmline::workers {

// A request in its engine's own terms. The body refers to the conversation and to the session.
struct WorkerRequest {
  Rope body;
  bool streams = false;  // whatever the client asked for
  http::Fields headers;
  bool echoes_ids = false;                   // the reply has token ids that the client did not ask for
  std::optional<config::Duration> patience;  // for the first output, if that is void when it comes later
  std::string_view whole_form;               // an unstreamed reply to the same request, if this one has to be streamed
  json::Value stops;  // the stop sequences, if the engine was not given them, and its stream is to be ended at one
};

// What a turn reused, and why not more. Counts are of tokens.
struct Outcome {
  router::Source source = router::Source::cold;
  std::optional<router::Miss> miss;
  std::optional<std::size_t> slot;
  bool spliced = false;  // the prompt continued sampled text
  std::size_t predicted = 0;
  std::optional<std::size_t> reported;  // what the engine's first prefill for this turn reused
  std::size_t saved = 0;                // that, less what warmline had prefilled itself
  std::string served_by;                // the worker's own worker, if it has such
  std::optional<std::string> paging;    // what the worker did of it, if it tells
};

// One attempt on one worker. Its calls come in the order below, one at a time, and only those that block do I/O. As it
// stands here, it suits an engine that manages its own cache.
class Session {
 public:
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  virtual ~Session() = default;

  [[nodiscard]] virtual bool needs_preparing() const { return false; }
  // Saves, restores and marks. Blocks, and throws Error.
  virtual void prepare(const Cancelled& /*cancelled*/, const OnPrefill& /*on_prefill*/) {}
  // From here on, the worker counts as holding the prompt, unless it refuses.
  [[nodiscard]] WorkerRequest request() {
    lease->untouched = false;
    return write_request();
  }
  virtual void hear(const http::Head& /*head*/) {}
  [[nodiscard]] virtual std::optional<std::size_t> told_prompt_tokens() const { return std::nullopt; }
  // Whether engines of its kind can take up a reply that another has begun.
  [[nodiscard]] virtual bool resumes_replies() const { return false; }
  // Where its worker takes up the submission's begun reply.
  [[nodiscard]] virtual Resumption resumption() const { return {}; }
  // Of the prefills that `prepare` ordered, and the most cached tokens that the client may be told of.
  [[nodiscard]] virtual Usage earlier_usage() const {
    return {.cached_before = reused_first, .seconds_before = ordered_s};
  }

  // Either the worker refused, with this status, and then with a body that may stand for another error.
  virtual void refused(int status);
  [[nodiscard]] virtual Error meaning_of(Error refusal) const { return refusal; }
  // After any failure before the first output: true if the session has a plainer request for the same worker.
  [[nodiscard]] virtual bool fall_back(const Error& /*error*/) { return false; }
  // Failing that, whether the refusal may be of the way in which sampled text was continued.
  [[nodiscard]] virtual bool may_blame_splice() const { return false; }
  // Or output has come. True if the session has let go of the conversation, which a long stream need not keep.
  [[nodiscard]] virtual bool first_output();
  // If a stream was read for a client that wants none, and had no message: the text that the engine's unstreamed reply
  // would have in its place. Escaped. Blocks, and throws Error.
  [[nodiscard]] virtual std::string unparsed_text(const Reply& /*reply*/) const { return {}; }
  // Then the reply is either cut off, or it ends. `key` is the reply's in the index, if it is stored there.
  virtual void cut_off() {}
  virtual Outcome finish(const Reply& reply, std::optional<Key> key);

  // As far as it is known, given the engine's count of reused tokens if that has come.
  [[nodiscard]] virtual Outcome outcome(std::optional<std::size_t> cached) const;
  [[nodiscard]] std::optional<std::size_t> slot() const;
  [[nodiscard]] std::size_t rank() const { return lease->grant.rank; }

 protected:
  Session(router::SharedLease granted, Submission described, const Endpoint& worker);

  [[nodiscard]] virtual WorkerRequest write_request() = 0;
  // What every engine needs: its name for the model, and a stream with its counts if `streams`.
  [[nodiscard]] BodyEdits common_edits(std::string_view model, bool streams) const;
  // The prompt has its history as that was last served, so other template options are not why the turn may miss.
  void note_history_unchanged();
  [[nodiscard]] const Request& asked() const { return *submission.conversation->request; }

  router::SharedLease lease;
  Submission submission;
  router::Forecast forecast;
  std::optional<std::size_t> reused_first;  // by a prefill that warmline ordered for this turn
  double ordered_s = 0;                     // that those prefills took
  std::size_t ordered = 0;                  // tokens that warmline has prefilled since the last request
  const bool client_streams;

 private:
  bool wants_several_;
};

// The fields of a request that not every engine knows.
inline constexpr std::string_view loaded_tools_field = "warmline_loaded_tools";  // from a front to a host
inline constexpr std::string_view thinking_budget_field = "thinking_budget_tokens";
// With this header a host says that it has read `begun_field`, and so streams only the rest of the reply.
inline constexpr std::string_view resumed_header = "x-warmline-resumed";

}  // namespace warmline::workers
