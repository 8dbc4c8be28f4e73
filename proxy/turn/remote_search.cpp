#include "proxy/turn/remote_search.hpp"

#include "proxy/hosts/remote_tier.hpp"

namespace warmline::proxy {

http::Task<> RemoteSearch::find_transcript() {
  const SharedModel model = intake_.parsed().model;
  if (has_looked_ || !remote_.resumer.lacks_transcript(*model, *intake_.conversation())) co_return;
  const Stopwatch watch;
  const auto job = [&] {
    stored_ = remote_.resumer.fetch_transcript(model, *intake_.conversation(), waiting_.cancelled());
  };
  co_await waiting_.offload(job);
  has_looked_ = true;
  report_.queue_s += watch.seconds();
  if (stored_) co_await intake_.key();
}

http::Task<> RemoteSearch::find_state(const workers::Submission& submission) {
  const Model& model = *intake_.parsed().model;
  if (!stored_ && !remote_.resumer.lacks_state(model, submission, has_looked_)) co_return;
  const Stopwatch watch;
  bool has_come = false;
  const auto job = [&] {
    has_come = remote_.resumer.fetch_state(model, submission, std::move(stored_), has_looked_, waiting_.cancelled());
  };
  co_await waiting_.offload(job);
  has_looked_ = true;
  report_.queue_s += watch.seconds();
  if (has_come) report_.moved_from = "the remote tier";
}

}  // namespace warmline::proxy
