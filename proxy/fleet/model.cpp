#include "proxy/fleet/model.hpp"

#include <algorithm>

namespace warmline::proxy {

Model::Workers Model::workers() const {
  const std::scoped_lock lock(mutex_);
  return workers_;
}

SharedWorker Model::worker_at(std::size_t worker_index) const {
  const std::scoped_lock lock(mutex_);
  const auto found =
      std::ranges::find(*workers_, worker_index, [](const SharedWorker& w) { return w->endpoint->index; });
  return found == workers_->end() ? nullptr : *found;
}

bool Model::has_substitute(const Worker& worker) const {
  return std::ranges::any_of(*workers(),
                             [&](const SharedWorker& other) { return other.get() != &worker && other->takes_turns(); });
}

void Model::add(SharedWorker worker) {
  const std::scoped_lock lock(mutex_);
  std::vector<SharedWorker> more = *workers_;
  more.push_back(std::move(worker));
  workers_ = std::make_shared<const std::vector<SharedWorker>>(std::move(more));
}

void Model::remove(const Worker& worker) {
  {
    const std::scoped_lock lock(mutex_);
    std::vector<SharedWorker> rest = *workers_;
    std::erase_if(rest, [&](const SharedWorker& other) { return other.get() == &worker; });
    workers_ = std::make_shared<const std::vector<SharedWorker>>(std::move(rest));
  }
  update_abilities();
}

void Model::update_abilities() {
  const std::scoped_lock lock(mutex_);
  Abilities all;
  bool first = true;
  for (const SharedWorker& worker : *workers_) {
    const std::shared_ptr<const workers::Engine> engine = worker->engine();
    if (!engine) continue;
    const workers::Profile& can = engine->profile();
    all = {.composes = all.composes || can.composes,
           .tokenizes = all.tokenizes || can.tokenizes,
           .keyed_by_workers = (first || all.keyed_by_workers) && can.keys_transcripts,
           .continues_answers = all.continues_answers && can.continues_answers,
           .continues_calls = all.continues_calls && can.continues_calls,
           .options = first || all.options == can.options ? can.options : OptionRules()};
    first = false;
  }
  if (all != *abilities_) abilities_.replace(std::move(all));
}

}  // namespace warmline::proxy
