// A request's one try on one worker.
#pragma once

#include "proxy/hosts/recent_conversations.hpp"
#include "proxy/models/worker.hpp"
#include "proxy/report/turn_report.hpp"
#include "proxy/turn/relay.hpp"
#include "proxy/turn/waiting.hpp"

namespace warmline::proxy {

// The client's side of an attempt.
struct Channel {
  http::Exchange& client;
  Waiting& waiting;
  Relay& relay;
  TurnReport& report;
  RunningTurn& running;
  const config::Timeouts& timeouts;
  bool keeps_recent = false;
  bool ends_on_outage = false;                 // if its worker is found down while another could take over
  std::function<http::Task<bool>()> can_move;  // as in Relay::Expected
};

// Makes the calls of the session, and enters the request and its reply into the index.
class Attempt {
 public:
  Attempt(SharedWorker granted, std::shared_ptr<const workers::Engine> its_engine)
      : worker(std::move(granted)), engine(std::move(its_engine)) {}

  // Opens and prepares the session. Throws Error.
  http::Task<> open(router::SharedLease lease, workers::Submission submission, const Channel& channel);
  // Sends the session's request, and relays the worker's reply but for its end. Throws Error.
  http::Task<> forward(const Channel& channel);
  // True if the conversation is needed no more.
  [[nodiscard]] bool first_output();
  // Stores the reply, and ends the session.
  http::Task<workers::Outcome> finish(const Relay& relay, Waiting& waiting);

  // Its session has been prepared.
  [[nodiscard]] bool is_ready() const { return is_ready_; }
  // Null before the session is open, and while the pool works on it.
  [[nodiscard]] workers::Session* session() const { return session_.get(); }

  const SharedWorker worker;
  const std::shared_ptr<const workers::Engine> engine;
  // For the recent conversations, once it has finished. Null if it is none.
  std::shared_ptr<RecentConversation> recent;

 private:
  void commit_request(bool keeps_recent);

  std::unique_ptr<workers::Session> session_;
  std::shared_ptr<workers::Conversation> conversation_;
  std::shared_ptr<router::Index::Scope> records_;  // for the pending reply
  std::optional<router::PendingReply> pending_;
  bool is_ready_ = false;
};

// Books the seconds that a turn's reuse saved, at the rate that its worker is seen to prefill.
void book_saving(Worker& worker, TurnReport& report, bool streamed);

}  // namespace warmline::proxy
