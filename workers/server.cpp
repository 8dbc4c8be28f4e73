#include "workers/server.hpp"

namespace warmline::workers {

HttpReply Server::recent(const std::string& key, std::uint64_t worker, std::chrono::milliseconds max_age,
                         const std::function<HttpReply()>& ask) {
  const auto asked = std::chrono::steady_clock::now();
  std::unique_lock all(mutex_);
  Answer& answer = answers_[key];
  all.unlock();
  const Semaphore::Pass alone = answer.asking.enter();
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

bool Server::join(const std::string& model) {
  const std::scoped_lock lock(mutex_);
  return models_.insert(model).second;
}

void Server::leave(const std::string& model, std::uint64_t worker) {
  const std::scoped_lock lock(mutex_);
  models_.erase(model);
  std::erase_if(claims_, [&](const auto& claim) { return claim.second.first == worker; });
}

std::shared_ptr<Server> Servers::at(config::Url url) {
  url.https = false;
  if (url.address.host == "localhost") url.address.host = "127.0.0.1";
  const std::scoped_lock lock(mutex_);
  std::erase_if(by_url_, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<Server>& known = by_url_[url.text()];
  std::shared_ptr<Server> server = known.lock();
  if (!server) known = server = std::make_shared<Server>();
  return server;
}

}  // namespace warmline::workers
