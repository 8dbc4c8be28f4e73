// One turn's look into the remote tier: for its transcript before its prompt is made, and for a snapshot after that.
#pragma once

#include "proxy/turn/intake.hpp"

namespace warmline::proxy {

struct RemoteTier;
struct StoredConversation;

// Neither step waits if the turn is warm, or is a conversation's first.
class RemoteSearch {
 public:
  RemoteSearch(RemoteTier& remote, Intake& intake, Waiting& waiting, TurnReport& report)
      : remote_(remote), intake_(intake), waiting_(waiting), report_(report) {}

  // The request must be keyed, and is keyed again if its conversation is found.
  http::Task<> find_transcript();
  http::Task<> find_state(const workers::Submission& submission);

 private:
  RemoteTier& remote_;
  Intake& intake_;
  Waiting& waiting_;
  TurnReport& report_;
  bool has_looked_ = false;
  std::shared_ptr<const StoredConversation> stored_;  // between the two steps
};

}  // namespace warmline::proxy
