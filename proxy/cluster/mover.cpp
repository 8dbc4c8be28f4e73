#include "proxy/cluster/mover.hpp"

#include <algorithm>
#include <future>
#include <thread>

#include "base/clock.hpp"
#include "base/scope_exit.hpp"
#include "config/percent.hpp"
#include "telemetry/log.hpp"
#include "telemetry/metric_names.hpp"
#include "workers/host_protocol.hpp"

namespace warmline::proxy {
namespace {

using workers::Cancelled;
using workers::FrontKeys;

constexpr std::size_t pieces_at_once = 4;  // so that both legs of the way are busy
constexpr std::size_t most_moves_at_once = 8;
constexpr std::size_t most_remembered_moves = 4096;
constexpr std::size_t failures_to_give_up = 3;  // in a row
constexpr auto move_poll = std::chrono::milliseconds(20);
constexpr auto piece_timeout = std::chrono::seconds(20);
constexpr auto step_timeout = std::chrono::minutes(2);  // a host may save a slot, or checksum a file
constexpr std::array<std::string_view, 3> arrival_names{"snapshot", "transcript", "failed"};

bool hands_over(const Worker& host) {
  const std::shared_ptr<const workers::Engine> engine = host.engine();
  return engine && engine->profile().hands_over;
}

}  // namespace

struct Mover::Move {
  const Model& model;
  SharedWorker from;
  SharedWorker to;
  FrontKeys keys;
  std::string_view reason;  // drain, busy, or join for just its system prompt
  const Cancelled& cancelled;
  const std::string* tenant = nullptr;  // that it must be of, if that is known
};

bool Mover::can_give(const Worker& host) const {
  return placer_.settings->handover.enabled && hands_over(host) && (host.is_up() || host.engine()->is_leaving());
}

std::string Mover::ask(const Worker& host, std::string_view verb, const FrontKeys& keys, std::string_view query,
                       std::string_view body, const Cancelled& cancelled, const workers::HttpClient* http) const {
  const std::string path = fmt::format("{}{}", workers::host::handover_route, verb);
  const std::string target =
      fmt::format("{}?model={}{}", path, config::percent_encoded(host.engine()->profile().model), query);
  const FrontKeys signed_keys{placer_.cluster.owner, keys.request, keys.opening};
  const auto is_over = [&] { return (cancelled && cancelled()) || (verb != "purge" && !can_give(host)); };
  const workers::CallOptions options{http != nullptr ? piece_timeout : step_timeout,
                                     is_over,
                                     {fmt::format("{}: {}", workers::host::keys_header, signed_keys.hex())}};
  try {
    workers::HttpReply reply = http != nullptr
                                   ? http->post(target, body, options)
                                   : host.endpoint->http(placer_.settings->timeouts).post(target, body, options);
    return workers::body_of(std::move(reply), path);
  } catch (const Error& error) {
    if (error.fault() != Fault::cancelled) throw;
    throw worker_unreachable(can_give(host) ? "it was called off" : fmt::format("the host {} is down", host.name()));
  }
}

// Until both speeds have been seen, a file is taken to be quicker.
bool Mover::is_worth_carrying(const ConversationCopy::Snapshot& snapshot, const Worker& to) const {
  const double prefill_s = static_cast<double>(snapshot.position) * to.prefill_seconds_per_token;
  const double per_byte = std::max(seconds_per_byte_.load(), 1 / static_cast<double>(placer_.settings->handover.rate));
  return prefill_s == 0 || static_cast<double>(snapshot.bytes) * per_byte < prefill_s;
}

void Mover::keep_to_rate(std::size_t bytes, const Cancelled& cancelled) {
  using Clock = std::chrono::steady_clock;
  const Seconds share(static_cast<double>(bytes) / static_cast<double>(placer_.settings->handover.rate));
  std::unique_lock lock(mutex_);
  const Clock::time_point start = std::max(link_free_at_, Clock::now());
  link_free_at_ = start + std::chrono::duration_cast<Clock::duration>(share);
  lock.unlock();
  while (Clock::now() < start && !cancelled()) std::this_thread::sleep_until(std::min(start, Clock::now() + move_poll));
}

void Mover::carry_file(const Move& move, const std::string& upload, std::uint64_t bytes) {
  const workers::HttpClient source = move.from->endpoint->http(placer_.settings->timeouts);
  const workers::HttpClient target = move.to->endpoint->http(placer_.settings->timeouts);
  std::atomic<std::uint64_t> next = 0;
  std::atomic<bool> has_failed = false;
  const auto carry_pieces = [&] {
    try {
      for (std::uint64_t at = next.fetch_add(piece_bytes); at < bytes && !has_failed;
           at = next.fetch_add(piece_bytes)) {
        keep_to_rate(std::min<std::uint64_t>(piece_bytes, bytes - at), move.cancelled);
        const std::string query = fmt::format("&upload={}&offset={}", upload, at);
        const std::string piece = ask(*move.from, "read", move.keys, query, {}, move.cancelled, &source);
        static_cast<void>(ask(*move.to, "write", move.keys, query, piece, move.cancelled, &target));
        placer_.metrics.add(metric::moved_bytes, {move.model.name()}, static_cast<double>(piece.size()));
      }
    } catch (const Error&) {
      has_failed = true;
      throw;
    }
  };
  const Stopwatch watch;
  std::vector<std::future<void>> others;
  while (others.size() + 1 < pieces_at_once && (others.size() + 1) * piece_bytes < bytes)
    others.push_back(std::async(std::launch::async, carry_pieces));
  carry_pieces();
  for (std::future<void>& other : others) other.get();
  if (bytes >= piece_bytes) seconds_per_byte_ = watch.seconds() / static_cast<double>(bytes);
}

Mover::Arrival Mover::carry(const Move& move) {
  const std::string extent = move.reason == "join" ? "&head=1" : "";
  std::optional<ConversationCopy> copy =
      ConversationCopy::decode(ask(*move.from, "export", move.keys, extent, {}, move.cancelled));
  if (!copy || (move.tenant != nullptr && !move.tenant->empty() && *move.tenant != copy->tenant))
    throw workers::declined("its host gave no fit copy of it");
  // A turn is waiting for one that is moved off a busy host.
  if (move.reason == "busy" && !is_worth_carrying(copy->snapshot, *move.to)) copy->snapshot = {};
  const json::Document answer(ask(*move.to, "import", move.keys, extent, copy->encode(), move.cancelled));
  const std::string_view state = answer["snapshot"].escaped();
  if (state != "wanted")
    return state == "arriving" ? Arrival::later : state == "held" ? Arrival::snapshot : Arrival::transcript;

  const std::string upload = config::percent_encoded(answer["upload"].text());
  const auto finish = [&] { return ask(*move.to, "finish", move.keys, "&upload=" + upload, {}, {}); };
  try {
    carry_file(move, upload, copy->snapshot.bytes);
  } catch (const Error& error) {
    log::warn("a snapshot did not get from {} to {}: {}", move.from->name(), move.to->name(), error.what());
  }
  return json::Document(finish())["snapshot"].escaped() == "held" ? Arrival::snapshot : Arrival::transcript;
}

Mover::Moved Mover::run(const Move& move) {
  const Key request = move.keys.request;
  const bool is_whole = move.reason != "join";
  std::unique_lock lock(mutex_);
  while ((under_way_.contains(request) || under_way_.size() >= most_moves_at_once) && !move.cancelled())
    ended_.wait_for(lock, move_poll);
  if (move.cancelled()) return {};
  const auto earlier = std::ranges::find(done_, request, &Done::request);
  if (is_whole && earlier != done_.end() && earlier->from == move.from->name())
    return {earlier->to.lock(), earlier->from};
  under_way_.insert(request);
  lock.unlock();
  const ScopeExit end([&] {
    const std::scoped_lock again(mutex_);
    under_way_.erase(request);
    ended_.notify_all();
  });

  Arrival arrival = Arrival::later;
  try {
    // Another front may be carrying it.
    while ((arrival = carry(move)) == Arrival::later && !move.cancelled()) std::this_thread::sleep_for(10 * move_poll);
    if (arrival == Arrival::later) return {};
  } catch (const Error& error) {
    if (error.status() == 404) return {};  // it has left that host
    log::warn("a conversation did not move from {} to {}: {}", move.from->name(), move.to->name(), error.what());
    arrival = Arrival::failed;
  }
  placer_.metrics.add(metric::moves,
                      {move.model.name(), move.reason, arrival_names.at(static_cast<std::size_t>(arrival))});
  if (arrival == Arrival::failed) return {};
  const std::scoped_lock again(mutex_);
  if (is_whole) done_.push_front({request, move.to, move.from->name()});
  if (done_.size() > most_remembered_moves) done_.pop_back();
  return {move.to, move.from->name()};
}

Mover::Moved Mover::fetch(const Model& model, const Placement::Home& home, const SharedWorker& to,
                          const std::string& tenant, const Cancelled& cancelled) {
  if (!hands_over(*to)) return {};
  const char* reason = home.worker->takes_turns() && !home.has_refused ? "busy" : "drain";
  return run({model, home.worker, to, home.keys, reason, cancelled, &tenant});
}

SharedWorker Mover::rehome(const Model& model, const SharedWorker& host, const FrontKeys& keys,
                           const Cancelled& stopped) {
  constexpr std::size_t most_hosts_tried = 2;
  for (std::vector<std::size_t> avoid{host->endpoint->index}; avoid.size() <= most_hosts_tried;) {
    const SharedWorker to = placer_.new_home(model, keys.opening, avoid);
    if (!to) break;
    if (SharedWorker arrived = hands_over(*to) ? run({model, host, to, keys, "drain", stopped}).to : nullptr)
      return arrived;
    avoid.push_back(to->endpoint->index);
  }
  return nullptr;
}

void Mover::empty(const Model& model, const SharedWorker& host, const Cancelled& stopped) {
  std::size_t moved = 0;
  std::size_t failures = 0;
  const auto goes_on = [&] { return failures < failures_to_give_up && !stopped(); };
  try {
    for (bool is_last = false; !is_last && goes_on(); std::this_thread::sleep_for(move_poll)) {
      const bool has_turns = placer_.scheduler.worker(host->endpoint->index).load() > 0;
      const json::Document listing(ask(*host, "list", {}, "", {}, stopped));
      is_last = listing["conversations"].empty() && !has_turns && !listing["has_turns"].is_true();
      for (const json::Value entry : listing["conversations"]) {
        const FrontKeys keys = FrontKeys::from_hex(entry["keys"].escaped());
        if (!placer_.new_home(model, keys.opening, {host->endpoint->index})) failures = failures_to_give_up;
        if (!goes_on()) break;
        const SharedWorker arrived = rehome(model, host, keys, stopped);
        if (arrived)
          placer_.settle_at(model, placer_.settings->tenants.empty() ? "" : entry["tenant"].text(), keys.request,
                            *arrived->engine());
        failures = arrived ? 0 : failures + 1;
        moved += arrived ? 1 : 0;
        static_cast<void>(ask(*host, "forget", keys, "", {}, stopped));
      }
    }
    static_cast<void>(ask(*host, "done", {}, "", {}, {}));
  } catch (const Error& error) {
    if (!error.is_outage()) log::warn("host {} cannot hand over: {}", host->name(), error.what());
  }
  if (moved > 0) log::info("host {} has handed over {} conversations", host->name(), moved);
}

void Mover::copy_common_prompts(const Model& model, const SharedWorker& host, const Cancelled& stopped) {
  const Model::Workers members = model.workers();
  for (const SharedWorker& peer : *members) {
    if (peer == host || !can_give(*peer)) continue;
    try {
      const json::Document listing(ask(*peer, "list", {}, "&head=1", {}, stopped));
      for (const json::Value entry : listing["conversations"])
        run({model, peer, host, FrontKeys::from_hex(entry["keys"].escaped()), "join", stopped});
      if (!listing["conversations"].empty()) return;
    } catch (const Error&) {
      continue;  // its health check will tell
    }
  }
}

std::string Mover::origin_of(Key request) const {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(done_, request, &Done::request);
  return found == done_.end() ? "" : found->from;
}

bool Mover::purge(const Worker& host, const router::Selection& selection) const {
  if (!hands_over(host)) return false;
  std::string query;
  if (selection.tenant) query += "&tenant=" + config::percent_encoded(*selection.tenant);
  if (selection.used_before) query += fmt::format("&age={:.0f}", (unix_now() - *selection.used_before).count());
  try {
    const json::Document erased(ask(host, "purge", {}, query, {}, [this] { return pool_.is_stopping(); }));
    return erased["busy_slots"].count() == 0U && erased["workers_not_cleared"].empty();
  } catch (const Error& error) {
    log::warn("host {} was not purged: {}", host.name(), error.what());
    return false;
  }
}

}  // namespace warmline::proxy
