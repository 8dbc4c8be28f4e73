#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "proxy/http/exchange.hpp"
#include "proxy/report/running_turns.hpp"
#include "proxy/request/parsing.hpp"
#include "telemetry/metrics.hpp"
#include "transcript/stream/chunk_pattern.hpp"
#include "transcript/stream/model_renamer.hpp"
#include "transcript/stream/resumed_reply.hpp"
#include "transcript/stream/sse.hpp"
#include "transcript/stream/stop_finder.hpp"
#include "transcript/stream/whole_completion.hpp"
#include "workers/calls/worker_call.hpp"
#include "workers/session.hpp"

namespace warmline::proxy {

// Carries a worker's reply to the client, in the client's dialect. Until the model's first output nothing of the
// worker's is passed on, so that another worker can take over unnoticed.
class Relay {
 public:
  // Gives the headers, from the engine's count of reused tokens if that is known yet.
  using Headers = std::function<http::Fields(std::optional<std::size_t> cached)>;

  Relay(http::Exchange& client, RunningTurn& running, ReplyForm wanted, Headers headers,
        std::function<void()> on_first_output)
      : form(std::move(wanted)),
        client_(client),
        running_(running),
        headers_(std::move(headers)),
        on_first_output_(std::move(on_first_output)),
        renamer_(form.model) {
    if (form.begun && !form.wants_several) resumed_ = std::make_unique<ResumedReply>(*form.begun, "");
  }

  // The prompt's size, where that is known before a worker tells it.
  void expect_prompt(std::optional<std::size_t> tokens) { prompt_tokens_ = tokens; }
  // The name that replies carry in place of the one that was asked for.
  void name_model(std::string_view name) { renamer_ = ModelRenamer(name); }
  // The Retry-After of a refusal that follows.
  void ask_to_wait(std::string seconds) { retry_after_ = std::move(seconds); }
  // What is known of a worker's reply before it is read.
  struct Expected {
    Reply blank;
    Resumption resumption;
    std::function<bool()> is_recalled;           // the worker is to give up its replies
    std::function<http::Task<bool>()> can_move;  // another worker would go on from the reply's text
  };
  // Reads the reply to `request`, whose head is in. Its end is held back until `finish`. Throws Error.
  http::Task<> receive(http::WorkerCall& call, const workers::WorkerRequest& request, Expected expected);
  // Reads a worker's refusal.
  http::Task<Error> receive_error(http::WorkerCall& call);

  // The client wants a whole reply, and the worker's had no text, reasoning or call.
  [[nodiscard]] bool lacks_message() const { return !form.streams && !reply_.has_text() && reply_.calls.empty(); }
  void supply_content(std::string escaped) { reply_.content = std::move(escaped); }

  [[nodiscard]] std::optional<std::size_t> prompt_tokens() const;
  // As the client gets it.
  [[nodiscard]] const Reply& reply() const { return resumed_ ? resumed_->whole() : reply_; }
  // As its latest worker wrote it.
  [[nodiscard]] const Reply& workers_part() const { return reply_; }
  [[nodiscard]] const Times& gaps() const { return gaps_; }
  // The current attempt has had model output.
  [[nodiscard]] bool has_output() const { return has_output_; }

  // Whether another worker could take the reply up. It is set with the first output.
  struct Prospect {
    bool can_resume = false;
    bool can_go_on_from_text = false;
  };
  Prospect prospect;
  // Ends an attempt. What the client has of the reply stays, for the next attempt to go on from.
  void end_attempt();
  // Forgets a reply of which the writer has shown nothing. What it prefilled does not count as cached for the next.
  void discard_reply();
  // The tokens of the replies that were discarded.
  [[nodiscard]] std::size_t discarded_tokens() const { return discarded_tokens_; }
  // Takes a chat completion that no worker was asked for, in one chunk if the client wants a stream.
  void take_own(std::string completion);
  [[nodiscard]] bool is_resumed() const { return resumed_ != nullptr; }

  void keep_alive();
  // Writes the end of the reply, which stores a response, but sends it only with `finish`.
  void seal();
  void finish();
  void fail(const Error& error);

  const ReplyForm form;

 private:
  void open();
  void note_output();
  void take(const Event& event);
  void take_chunk(const Event& event, json::Value chunk, bool is_as_sent);
  [[nodiscard]] bool is_plain_text() const;
  [[nodiscard]] std::optional<config::Duration> outage_pause() const;
  void take_resumed(json::Value chunk);
  void take_rewritten(std::string data);
  void sift(const Event& event);
  void take_whole();
  void follow_results(json::Value chunk);
  [[nodiscard]] bool has_all_results() const;

  http::Exchange& client_;
  RunningTurn& running_;
  Headers headers_;
  std::function<void()> on_first_output_;
  ModelRenamer renamer_;
  std::size_t discarded_tokens_ = 0;
  bool opened_ = false;
  bool sealed_ = false;
  std::string out_;
  std::string identity_;  // of the chunks that the client gets
  std::unique_ptr<ResumedReply> resumed_;
  std::optional<std::size_t> cached_at_first_;  // for a reply that was discarded

  // Of the current attempt.
  Reply reply_;
  std::optional<std::size_t> prompt_tokens_;
  ChunkPattern pattern_;
  std::optional<StopFinder> stops_;
  std::optional<std::size_t> cached_;
  std::string held_;                        // events from before the first output
  std::string body_;                        // the whole reply
  std::unique_ptr<WholeCompletion> whole_;  // while a stream is read for a client that wants none
  std::map<std::size_t, bool> has_ended_;   // of several results, by index
  std::string retry_after_;
  Times gaps_;
  http::Clock::time_point last_output_;
  bool has_output_ = false;
  bool ended_ = false;
  bool echoes_ids_ = false;
};

// The header in which Anthropic's SDKs look for a request's id.
inline constexpr std::string_view anthropic_request_id = "Request-Id";

// An error in the shape of the route's API, with Retry-After where waiting helps.
http::Response error_response(const Error& error, bool anthropic, http::Fields fields = {},
                              std::string_view retry_after = {});

}  // namespace warmline::proxy
