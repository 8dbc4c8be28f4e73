#include <memory>
#include <stdexcept>

#include "router/router.hpp"
#include "tools/simulate/simulated_worker.hpp"

namespace warmline::router::sim {
namespace {

constexpr Key scope{1, 1};
constexpr Seconds tick{1};
constexpr Seconds outage{20};
constexpr std::size_t max_retries = 2;

void require(bool holds, const char* breach) {
  if (!holds) throw std::logic_error(breach);
}

// Drives the router as the proxy does, and checks what it is told against the simulated engines.
class RoutedFleet {
 public:
  RoutedFleet(const Trace& trace, const Setup& setup)
      : replay_(trace, setup),
        trace_(trace),
        spec_(setup.fleet),
        faults_(setup.faults),
        clock_(replay_.clock),
        router_({}, spec_.saves, catalog_),
        dice_(scramble(setup.seed)),
        homes_(trace.conversations()) {
    router_.set_terms(setup.terms);
    for (std::size_t w = 0; w < spec_.workers; ++w) {
      router_.add_worker(w + 1);
      start_worker(w);
      if (spec_.has_own_caches()) managed_.push_back(make_worker(replay_, w));
    }
  }

  Result run() {
    const Result result = replay_.run([this](RequestId id) { arrive(id); });
    require(router_.queued() == 0 && running_.empty(), "a request was lost");
    for (const WorkerState& worker : router_.workers()) {
      const bool idle = worker.load() == 0 && worker.tally.load == 0 && worker.tally.idle == worker.slots.size();
      const Rank& rank = worker.ranks[0];
      require(idle && worker.requests + rank.requests + rank.workload.size() + rank.workload.answering() +
                              rank.claims.count ==
                          0,
              "a load count was leaked");
    }
    catalog_.trim(clock_.now() + std::chrono::years(2000));
    require(catalog_.size() == 0, "a snapshot stayed pinned");
    return result;
  }

 private:
  struct Turn {
    RequestId request = 0;
    SharedTokens tokens;
    bool whole_worker = false;
    std::size_t retries = 0;
  };
  // A grant in use. Without a turn it is idle work.
  struct Run {
    Grant grant;
    std::optional<Turn> turn;
    bool answering = false;
  };

  SimulatedEngine& engine(std::size_t worker) { return replay_.hardware.engines[worker]; }
  bool strikes(double chance) { return chance > 0 && static_cast<double>(scramble(++dice_) >> 11U) < chance * 0x1p53; }
  std::size_t roll(std::size_t sides) { return scramble(++dice_) % sides; }

  // A private disk is a worker whose snapshots no other can restore.
  [[nodiscard]] Key identity(std::size_t worker) const { return {2, spec_.shared_ssd ? 0 : worker}; }
  // The low half is unique, and the high half tells the file again.
  [[nodiscard]] Key file_key(std::size_t worker, State file) const {
    const std::uint64_t name = (std::uint64_t{file.request} << 26U) | file.tokens;
    return {name, name * spec_.workers + identity(worker).low};
  }
  static State file_of(Key key) { return {key.high >> 26U, key.high & ((1U << 26U) - 1)}; }

  void start_worker(std::size_t w) {
    WorkerShape shape{.slots = spec_.has_own_caches() ? 0 : spec_.slots, .context = engine(w).context()};
    if (!spec_.has_own_caches() && spec_.ssd_bytes > 0) shape.identity = identity(w);
    if (spec_.batching) shape.kv_tokens = spec_.kv_tokens;
    router_.start_worker(w, shape);
  }

  void arrive(RequestId id) {
    if (strikes(faults_.crash)) crash(roll(spec_.workers));
    if (strikes(faults_.drain)) drain(roll(spec_.workers));
    if (strikes(faults_.cancel)) {
      clock_.at(clock_.now() + tick * static_cast<double>(roll(100)) / 10, [this, id] { cancel(id); });
    }
    if (spec_.batching && !polling_) poll();
    enqueue({id, trace_.tokens(id), strikes(faults_.whole_worker)});
    advance();
  }

  // As health checks do, but only while there is something to report.
  void poll() {
    polling_ = true;
    for (std::size_t w = 0; w < managed_.size(); ++w) {
      if (const auto report = managed_[w]->report()) router_.observe_load({w, 0}, *report);
    }
    clock_.at(clock_.now() + tick, [this] {
      polling_ = false;
      if (!running_.empty()) poll();
    });
  }

  void enqueue(Turn turn) {
    const TraceEntry& request = trace_[turn.request];
    RouteRequest route{.scope = scope, .prompt = {.tokens = turn.tokens, .history_end = request.input}};
    route.affinity = homes_[request.conversation];
    route.continues = route.affinity != 0;
    route.whole_worker = turn.whole_worker;
    route.conversation = request.conversation + 1;
    route.streams = true;
    route.max_hold = replay_.setup.max_hold;
    for (std::size_t i = 0; spec_.has_own_caches() && i < request.blocks.size(); ++i) {
      const Key key{3, static_cast<std::uint64_t>(request.blocks[i])};
      route.prefixes.push_back({key, std::min((i + 1) * trace_.block_size(), request.input)});
    }
    queued_.emplace(router_.enqueue(std::move(route)), std::move(turn));
  }

  void advance() {
    for (auto& [ticket, grant] : router_.dispatch(clock_.now())) {
      Turn turn = std::move(queued_.extract(ticket).mapped());
      if (!grant) {
        replay_.finish(turn.request, false);
        continue;
      }
      homes_[trace_[turn.request].conversation] = grant->worker + 1;
      Run& run = begin(std::move(*grant), std::move(turn));
      spec_.has_own_caches() ? delegate(run) : serve(run);
    }
    for (Grant& grant : router_.upkeep(clock_.now(), false)) tend(begin(std::move(grant), std::nullopt));
    if (router_.queued() == 0 || ticking_) return;
    require(!running_.empty() || clock_.now() < progress_ + std::chrono::hours(1), "a request starves");
    ticking_ = true;
    clock_.at(clock_.now() + tick, [this] {
      ticking_ = false;
      advance();
    });
  }

  Run& begin(Grant grant, std::optional<Turn> turn) {
    require(router_.workers()[grant.worker].up, "a worker that is down was granted");
    for (auto other = running_.begin(); other != running_.end() && !spec_.has_own_caches(); ++other) {
      const Grant& held = other->second.grant;
      const bool apart = held.slot && grant.slot ? held.slot->index != grant.slot->index : !held.slot && !grant.slot;
      require(held.worker != grant.worker || apart, "a slot was leased twice");
    }
    if (turn && !spec_.has_own_caches()) replay_.occupy(1);
    const std::uint64_t id = grant.id;
    return running_[id] = {std::move(grant), std::move(turn)};
  }

  void end(std::uint64_t id) {
    const Run run = std::move(running_.extract(id).mapped());
    if (run.turn && !spec_.has_own_caches()) replay_.occupy(-1);
    router_.release(run.grant, clock_.now());
    progress_ = clock_.now();
    if (run.turn) clock_.at(clock_.now() + spec_.saves.idle + tick, [this] { advance(); });
  }

  // A step is dropped if a fault has ended its run.
  Action step(const Run& run, std::function<void(Run&)> action) {
    return [this, id = run.grant.id, action = std::move(action)] {
      const auto found = running_.find(id);
      if (found == running_.end()) return;
      action(found->second);
      advance();
    };
  }

  void save(const Run& run, State file, const SharedTokens& tokens, Mark mark) {
    const std::size_t w = run.grant.worker;
    if (!engine(w).disk().can_hold(file)) return;
    const auto publish = [=, this](Run& saving) {
      for (const State gone : engine(w).disk().add(file)) catalog_.discard(file_key(w, gone));
      Snapshot snapshot{.key = file_key(w, file), .scope = scope, .identity = identity(w), .tokens = tokens};
      if (mark.position < tokens->size()) {
        snapshot.tokens = std::make_shared<Tokens>(tokens->data(), tokens->data() + mark.position);
      }
      snapshot.position = mark.position;
      snapshot.kind = mark.kind;
      snapshot.bytes = file.tokens * spec_.kv_bytes;
      snapshot.used = clock_.now();
      catalog_.add(std::move(snapshot), {});
      if (++saves_ % 256 == 0) catalog_.trim(clock_.now());
      router_.observe_file(saving.grant.worker, {mark.position, engine(w).file_time(file.tokens)});
    };
    clock_.at(engine(w).write(file.tokens), step(run, publish));
  }

  void save_frontier(const Run& run, const SlotLease& lease) {
    if (!lease.plan.save) return;
    const State held = engine(run.grant.worker).slots[lease.index];
    require(held.tokens > 0 && trace_[held.request].input == lease.frontier.size(), "a frontier is not in its slot");
    save(run, held, lease.frontier.tokens, {*lease.plan.save});
  }

  void tend(const Run& run) {
    save_frontier(run, *run.grant.slot);
    clock_.at(engine(run.grant.worker).work({}), step(run, [this](Run& done) { end(done.grant.id); }));
  }

  State restore(const Run& run, const Snapshot& snapshot) {
    SimulatedEngine& worker = engine(run.grant.worker);
    const State file = file_of(snapshot.key);
    require(snapshot.identity == identity(run.grant.worker), "a snapshot went to the wrong worker");
    if (strikes(faults_.damaged_file)) worker.disk().remove(file);
    if (!worker.disk().read(file)) {
      catalog_.discard(snapshot.key);
      return {};
    }
    const Timed reading{snapshot.position, worker.file_time(file.tokens)};
    clock_.at(worker.work(reading.took),
              step(run, [=, this](Run& read) { router_.observe_file(read.grant.worker, reading); }));
    catalog_.resumed(snapshot.key, clock_.now());
    return file;
  }

  // Returns the tokens that are reused, and where the request's own prefill starts.
  std::pair<std::size_t, std::size_t> prepare_slot(const Run& run) {
    const SlotLease& lease = *run.grant.slot;
    const RequestId id = run.turn->request;
    SimulatedEngine& worker = engine(run.grant.worker);
    save_frontier(run, lease);
    clock_.at(worker.work({}),
              step(run, [this](Run& saved) { router_.update(saved.grant, frontier(saved), Phase::serving); }));
    State held = std::exchange(worker.slots[lease.index], answered(trace_, id));
    if (lease.plan.clear) held = {};
    if (lease.plan.restore) held = restore(run, *lease.plan.restore);
    std::size_t cached = reusable(trace_, held, id);
    require(cached == lease.plan.resume || (lease.plan.restore && held.tokens == 0), "a plan promised other reuse");
    std::size_t position = cached;
    for (const Mark& mark : lease.plan.marks) {
      worker.work(worker.prefill_time(std::min(position, mark.position), mark.position));
      position = mark.position;
      cached = std::min(cached, position);
      save(run, position == trace_[id].input ? answered(trace_, id) : State{id, position}, run.turn->tokens, mark);
    }
    return {cached, position};
  }

  [[nodiscard]] Frontier frontier(const Run& run) const {
    const std::size_t size = run.turn->tokens->size();
    return {.scope = scope,
            .tokens = run.turn->tokens,
            .held = size,
            .prompt = trace_.repeated(run.turn->request),
            .stable = size,
            .used = clock_.now()};
  }

  void serve(const Run& run) {
    SimulatedEngine& worker = engine(run.grant.worker);
    const TraceEntry& request = trace_[run.turn->request];
    for (const SlotLease& evicted : run.grant.evicted) save_frontier(run, evicted);
    const auto [cached, from] = run.grant.slot ? prepare_slot(run) : std::pair<std::size_t, std::size_t>();
    for (std::size_t slot = 0; slot < worker.slots.size() && run.grant.is_whole; ++slot) {
      if (!run.grant.slot || slot != run.grant.slot->index) worker.slots[slot] = {};
    }
    const Timed prefill{request.input - from, worker.prefill_time(from, request.input)};
    clock_.at(worker.work(prefill.took),
              step(run, [this, reused = cached](Run& ready) { first_token(ready, reused); }));
    const Observation seen{request.input, cached, prefill};
    worker.decode(request.output, step(run, [this, seen](Run& done) { last_token(done, seen); }));
  }

  // Such a worker reports its usage, and no timings.
  void delegate(const Run& run) {
    const TraceEntry& request = trace_[run.turn->request];
    const auto seen =
        std::make_shared<Observation>(Observation{.prompt_tokens = request.input, .completion_tokens = request.output});
    const Action ready = step(run, [this, seen](Run& running) { first_token(running, *seen->cached_tokens); });
    const auto report = [seen, ready](std::size_t cached) {
      seen->cached_tokens = cached;
      ready();
    };
    const Action done = step(run, [this, seen](Run& running) { last_token(running, *seen); });
    managed_[run.grant.worker]->submit({run.turn->request, report, done});
  }

  void first_token(Run& run, std::size_t cached) {
    run.answering = true;
    router_.prefilled(run.grant, clock_.now());
    replay_.first_token(run.turn->request, cached);
  }

  void last_token(const Run& run, const Observation& seen) {
    router_.observe(run.grant, seen, clock_.now());
    replay_.finish(run.turn->request);
    end(run.grant.id);
  }

  void cancel(RequestId id) {
    const auto waiting = std::ranges::find(queued_, id, [](const auto& entry) { return entry.second.request; });
    const auto serves = [&](const auto& entry) { return entry.second.turn && entry.second.turn->request == id; };
    if (waiting != queued_.end()) {
      router_.cancel(waiting->first);
      queued_.erase(waiting);
    } else if (const auto run = std::ranges::find_if(running_, serves); run != running_.end()) {
      if (run->second.grant.slot) router_.update(run->second.grant, {}, Phase::serving);
      end(run->first);
    } else {
      return;
    }
    replay_.finish(id, false);
    advance();
  }

  void crash(std::size_t w) {
    if (!router_.workers()[w].up) return;
    router_.set_up(w, false);
    if (!spec_.has_own_caches()) engine(w).crash();
    for (auto next = running_.begin(); next != running_.end();) {
      Run run = (next++)->second;
      if (run.grant.worker != w) continue;
      end(run.grant.id);
      if (!run.turn) continue;
      if (run.answering || ++run.turn->retries > max_retries) {
        replay_.finish(run.turn->request, false);
      } else {
        enqueue(std::move(*run.turn));
      }
    }
    clock_.at(clock_.now() + outage, [this, w] {
      start_worker(w);
      advance();
    });
  }

  void drain(std::size_t w) {
    router_.set_draining(w, true);
    clock_.at(clock_.now() + outage, [this, w] {
      router_.set_draining(w, false);
      advance();
    });
  }

  Replay replay_;
  const Trace& trace_;
  const FleetSpec& spec_;
  const Faults& faults_;
  Clock& clock_;
  Catalog catalog_{std::chrono::years(1000)};
  Router router_;
  std::uint64_t dice_;
  std::vector<std::uint64_t> homes_;  // the worker that last served each conversation, as the index would tell
  std::vector<std::unique_ptr<SimulatedWorker>> managed_;
  std::map<Ticket, Turn> queued_;
  std::map<std::uint64_t, Run> running_;
  Seconds progress_{};
  std::size_t saves_ = 0;
  bool ticking_ = false;
  bool polling_ = false;
};

}  // namespace

Result run_warmline(const Trace& trace, const Setup& setup) { return RoutedFleet(trace, setup).run(); }

}  // namespace warmline::router::sim
