#include "proxy/models/model.hpp"

#include <algorithm>

#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"

namespace warmline::proxy {

Model::Workers Model::workers() const {
  const std::scoped_lock lock(mutex_);
  return workers_;
}

SharedWorker Model::worker_at(std::size_t worker_index) const {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(*workers_, worker_index, [](const SharedWorker& w) { return w->index(); });
  return found == workers_->end() ? nullptr : *found;
}

bool Model::has_substitute(const Worker& worker) const {
  return std::ranges::any_of(*workers(),
                             [&](const SharedWorker& other) { return other.get() != &worker && other->takes_turns(); });
}

Residence Model::residence() const {
  const std::scoped_lock lock(mutex_);
  Residence all = launched_;
  if (!config().launch) all = {.has_place = launched_.has_place};
  for (const SharedWorker& worker : *workers_) {
    if (const std::shared_ptr<const workers::Engine> engine = worker->engine()) {
      const workers::Profile& profile = engine->profile();
      const bool corrects = worker->is_launched() && profile.context != 0;
      all.facts.context = corrects ? profile.context : std::max(all.facts.context, profile.context);
      if (all.facts.kind.empty()) all.facts.kind = profile.kind;
    }
    if (worker->is_launched()) continue;
    if (worker->takes_turns()) all.state = ModelState::loaded;
    if (worker->can_wake() && all.state == ModelState::down) all.state = ModelState::unloaded;
  }
  return all;
}

bool Model::is_up() const {
  const std::scoped_lock lock(mutex_);
  const auto could_serve = [](const SharedWorker& worker) { return worker->takes_turns() || worker->can_wake(); };
  if (std::ranges::any_of(*workers_, could_serve)) return true;
  return launched_.loads_on_demand && launched_.state != ModelState::loaded;  // if loaded, its workers are drained
}

Error Model::load_error(std::string_view cause) const {
  return {503, "model_load_failed", fmt::format("the model '{}' failed to load: {}", name(), cause)};
}

void Model::set_residence(Residence launched) {
  const std::scoped_lock lock(mutex_);
  launched_ = std::move(launched);
}

void Model::add(SharedWorker worker) {
  const std::scoped_lock lock(mutex_);
  if (worker->is_launched()) worker->prefill_seconds_per_token = prefill_seconds_per_token_;
  std::vector<SharedWorker> more = *workers_;
  more.push_back(std::move(worker));
  workers_ = std::make_shared<const std::vector<SharedWorker>>(std::move(more));
}

void Model::erase(const Worker& worker) {
  {
    const std::scoped_lock lock(mutex_);
    if (worker.is_launched()) prefill_seconds_per_token_ = worker.prefill_seconds_per_token;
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
    all = {.preparation = first ? can.preparation : std::max(all.preparation, can.preparation),
           .continues_answers = all.continues_answers && can.continues_answers,
           .continues_calls = all.continues_calls && can.continues_calls,
           .options = first || all.options == can.options ? can.options : OptionRules(),
           .names = all.names};
    all.names.narrow(can.names);
    first = false;
  }
  // An unloaded model will come back as it was.
  if (!first && all != *abilities_) abilities_.replace(std::move(all));
}

}  // namespace warmline::proxy
