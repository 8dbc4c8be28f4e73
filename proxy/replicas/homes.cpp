#include "proxy/replicas/homes.hpp"

#include <algorithm>
#include <charconv>

#include "base/clock.hpp"
#include "proxy/replicas/ask.hpp"
#include "telemetry/metric_names.hpp"

namespace warmline::proxy {
namespace {

constexpr std::size_t max_recent_keys = 4;  // a client may edit or drop its last few turns
constexpr std::size_t opening_bytes = 1024;

// Stands for a conversation where there is none. Raw prompts that open alike are likely to share more.
Key stand_in(const Hasher& hasher, const workers::Request& request) {
  const std::string prompt = (request.has_raw_text() ? request.raw_text() : std::string(request.body["prompt"].raw()))
                                 .substr(0, opening_bytes);
  return Digest(hasher).add(request.caller.tenant).add(prompt.empty() ? request.caller.id : prompt).key();
}

}  // namespace

HomeSearch::HomeSearch(const Homes& homes, const Model& model, const workers::Request& request, const DriftRules& drift)
    : homes_(homes), model_(model), tenant_(request.caller.tenant) {
  const Hasher& hasher = homes.cluster.hasher;
  if (request.transcript)
    take_keys(canonicalize(*request.transcript, hasher, drift, request.caller.tenant, model.name()));
  home_.conversation = (keys_.empty() ? stand_in(hasher, request) : opening_).low;
}

// Each earlier request ended just before a reply.
void HomeSearch::take_keys(const Canonical& canonical) {
  const std::vector<Link>& links = canonical.links;
  for (std::size_t end = links.size(); end > 0; --end) {
    if (end < links.size() && (links[end].role != Role::assistant || links[end - 1].role == Role::system)) continue;
    if (keys_.size() > max_recent_keys) keys_.pop_back();
    keys_.push_back(links[end - 1].key);
  }
  opening_ = keys_.back();
  home_.continues = keys_.size() > 1;
  // Some clients replace or drop their last message, so a request is also known by what comes before that.
  const auto before_last = [&](std::size_t end) {
    return end >= 2 && links[end - 2].role != Role::system ? links[end - 2].key : Key{};
  };
  stem_ = before_last(links.size());
  const auto previous = home_.continues ? std::ranges::find(links, keys_[1], &Link::key) : links.end();
  const Key stem =
      previous == links.end() ? Key{} : before_last(static_cast<std::size_t>(previous - links.begin()) + 1);
  if (stem) keys_.insert(keys_.begin() + 2, stem);
}

http::Task<std::vector<std::string>> HomeSearch::ask_replicas() {
  if (!homes_.cluster.placements || keys_.empty()) co_return std::vector<std::string>();
  router::Valkey::Command command{"MGET"};
  const std::string prefix = key_prefix("place", tenant_);
  for (const Key key : keys_) command.push_back(prefix + key.hex());
  router::Valkey::Reply shared = co_await ask(*homes_.cluster.placements, std::move(command));
  if (!shared) homes_.metrics.add(metric::cache_failures, {"valkey"});
  co_return std::move(shared).value_or(std::vector<std::string>());
}

// Either may have missed a turn, so the latest request that one of them knows decides.
void HomeSearch::find(const std::vector<std::string>& shared) {
  router::Index::Scope records(homes_.index, tenant_, model_.name(), unix_now());
  for (std::size_t i = 0; i < keys_.size() && home_.place == 0; ++i) {
    latest_ = keys_[i];
    if (i < shared.size()) std::from_chars(shared[i].data(), shared[i].data() + shared[i].size(), home_.place);
    if (home_.place != 0) {
      basis_ = "valkey";
    } else if (const std::optional<router::Record> record = records.find(keys_[i])) {
      home_.place = record->worker;
      basis_ = "index";
    }
  }
}

workers::FrontKeys HomeSearch::front_keys() const {
  return keys_.empty() ? workers::FrontKeys() : workers::FrontKeys{homes_.cluster.owner, keys_.front(), opening_};
}

workers::FrontKeys HomeSearch::keys_at_home() const { return {{}, latest_, front_keys().opening}; }

SharedWorker HomeSearch::home_worker() const {
  if (!home_.continues) return nullptr;
  const Model::Workers members = model_.workers();
  const auto found = std::ranges::find_if(*members, [&](const SharedWorker& worker) {
    const std::shared_ptr<const workers::Engine> engine = worker->engine();
    return engine && engine->place() == home_.place;
  });
  return found == members->end() ? nullptr : *found;
}

void HomeSearch::note(const workers::Engine& engine) const {
  homes_.metrics.add(metric::placements, {model_.name(), engine.place() == home_.place ? basis_ : "hash"});
  if (!keys_.empty()) homes_.note(model_, tenant_, keys_.front(), engine);
  if (stem_) homes_.note(model_, tenant_, stem_, engine);
  if (home_.continues) homes_.note(model_, tenant_, opening_, engine);
}

// The real request will share every key but the first.
void HomeSearch::note_prefill(const workers::Engine& engine) const {
  for (std::size_t i = 1; i < keys_.size(); ++i) homes_.note(model_, tenant_, keys_[i], engine);
}

void Homes::note(const Model& model, const std::string& tenant, Key request, const workers::Engine& engine) const {
  const std::uint64_t place = engine.place();
  router::Index::Scope(index, tenant, model.name(), unix_now()).put(request, {.worker = place});
  if (!cluster.placements) return;
  cluster.placements->send({"SET", key_prefix("place", tenant) + request.hex(), std::to_string(place), "PX",
                            std::to_string(settings->index.ttl.count())});
}

}  // namespace warmline::proxy
