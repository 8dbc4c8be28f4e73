#include "workers/server.hpp"

namespace warmline::workers {

HttpReply Server::recent(const std::string& key, std::uint64_t worker, std::chrono::milliseconds max_age,
                         const std::function<HttpReply()>& ask) {
  const auto asked = std::chrono::steady_clock::now();
  std::unique_lock all(mutex_);
  Answer& answer = answers_[key];
  all.unlock();
  const std::scoped_lock lock(answer.asking);
  // A failure is shared only with those that waited for it, so a server that is back is seen at once.
  const bool is_good = !answer.failure && answer.doubts == doubts_ && asked - answer.time < max_age;
  if (answer.worker.value_or(worker) == worker || (!is_good && answer.time < asked)) {
    answer.worker = worker;
    answer.doubts = doubts_;
    answer.failure.reset();
    try {
      answer.reply = ask();
    } catch (const Error& error) {
      answer.failure = error;
    }
    answer.time = std::chrono::steady_clock::now();
  }
  if (answer.failure) throw Error(*answer.failure);
  return answer.reply;
}

std::string Server::claim_slots(const std::string& process, std::uint64_t worker, const std::string& model) {
  const std::scoped_lock lock(mutex_);
  return claims_.try_emplace(process, worker, model).first->second.second;
}

void Server::release_slots(std::uint64_t worker) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(claims_, [&](const auto& claim) { return claim.second.first == worker; });
}

}  // namespace warmline::workers
