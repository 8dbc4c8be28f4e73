#include "workers/host/handover.hpp"

#include <cmath>

#include "base/scope_exit.hpp"
#include "telemetry/metric_names.hpp"
#include "workers/host/conversation_copy.hpp"

namespace warmline::workers::host {
namespace {

constexpr std::uint64_t pieces_at_once = 4;  // so that both legs of the way are busy
constexpr Seconds rate_poll{0.02};
constexpr auto piece_timeout = std::chrono::seconds(20);
constexpr auto step_timeout = std::chrono::minutes(2);  // a host may save a slot, or write one to its store

std::uint64_t size_of(std::span<const Extent> pieces) {
  std::uint64_t bytes = 0;
  for (const Extent& piece : pieces) bytes += piece.size;
  return bytes;
}

}  // namespace

bool can_give(const Engine& engine) {
  return engine.profile().hands_over && engine.services.settings->handover.enabled &&
         (engine.endpoint->is_up() || engine.is_leaving());
}

std::string Handover::ask(Step step, std::string_view body) const {
  step.model_name = host_->profile().model;
  step.keys.owner = host_->services.replicas.owner;
  const auto is_over = [&] { return (cancelled_ && cancelled_()) || (step.verb != Verb::purge && !can_give(*host_)); };
  const bool is_piece = step.verb == Verb::read || step.verb == Verb::write;
  const CallOptions options{is_piece ? piece_timeout : step_timeout, is_over, step.headers()};
  const std::string target = step.target();
  try {
    return body_of(host_->endpoint->http(host_->services.settings->timeouts).post(target, body, options),
                   target.substr(0, target.find('?')));
  } catch (const Error& error) {
    if (error.fault() != Fault::cancelled) throw;
    throw worker_unreachable(can_give(*host_) ? "it was called off" : "the host " + host_->endpoint->name + " is down");
  }
}

Listing Handover::list(bool head_only) const { return Listing::decode(ask({Verb::list, {}, head_only})); }

Arrival Handover::recover(const FrontKeys& keys) const {
  try {
    const bool has_snapshot = Receipt::decode(ask({Verb::recover, keys})).snapshot == Receipt::State::held;
    return has_snapshot ? Arrival::snapshot : Arrival::transcript;
  } catch (const Error& error) {
    if (error.status() != 404) throw;
    return Arrival::failed;
  }
}

void Handover::forget(const FrontKeys& keys) const { static_cast<void>(ask({Verb::forget, keys})); }

void Handover::finish() const { static_cast<void>(ask({Verb::done})); }

bool Handover::purge(const router::Selection& selection) const {
  Step step{.verb = Verb::purge, .tenant = selection.tenant};
  if (selection.used_before) step.age_s = std::llround((unix_now() - *selection.used_before).count());
  return is_purged_whole(ask(step));
}

Arrival Handover::give(const std::shared_ptr<const Engine>& target, const Move& move, Bandwidth& bandwidth) const {
  auto copy = ConversationCopy::decode(ask({Verb::export_copy, move.keys, move.head_only}));
  if (!copy || copy->snapshot.bytes > largest_file || (!move.tenant.empty() && move.tenant != copy->tenant))
    throw declined("its host gave no fit copy of it");

  const Handover receiver(target, cancelled_);
  Receipt receipt = Receipt::decode(receiver.ask({Verb::import_copy, move.keys, move.head_only}, copy->encode()));
  if (receipt.snapshot == Receipt::State::wanted) {
    const std::vector<Extent> pieces = receipt.pieces(copy->snapshot.bytes);
    // Until both speeds have been seen, carrying is taken to be quicker.
    const auto rate = static_cast<double>(host_->services.settings->handover.rate);
    const double carry_s = static_cast<double>(size_of(pieces)) * std::max(bandwidth.seconds_per_byte.load(), 1 / rate);
    const double prefill_s = static_cast<double>(copy->snapshot.position) * move.prefill_seconds_per_token;
    try {
      if (prefill_s == 0 || carry_s < prefill_s)
        carry(receiver, {.keys = move.keys, .upload = receipt.upload}, pieces, bandwidth);
    } catch (const Error& error) {
      log::warn("a snapshot did not get from {} to {}: {}", host_->endpoint->name, target->endpoint->name,
                error.what());
    }
    receipt =
        Receipt::decode(Handover(target, {}).ask({.verb = Verb::finish, .keys = move.keys, .upload = receipt.upload}));
  }
  if (receipt.snapshot == Receipt::State::arriving) return Arrival::later;
  return receipt.snapshot == Receipt::State::held ? Arrival::snapshot : Arrival::transcript;
}

void Handover::carry(const Handover& target, const Step& step, std::span<const Extent> pieces,
                     Bandwidth& bandwidth) const {
  const Services& services = host_->services;
  std::atomic<std::size_t> next = 0;
  const auto carry_pieces = [&] {
    const ScopeExit stop_others([&] { next = pieces.size(); });
    for (std::size_t i = next++; i < pieces.size(); i = next++) {
      Step own = step;
      std::tie(own.offset, own.size) = std::pair(pieces[i].offset, pieces[i].size);
      keep_to_rate(own.size, bandwidth);
      own.verb = Verb::read;
      const std::string piece = ask(own);
      own.verb = Verb::write;
      static_cast<void>(target.ask(own, piece));
      services.metrics.add(metric::moved_bytes, {host_->endpoint->model->config.name},
                           static_cast<double>(piece.size()));
    }
  };
  const Stopwatch watch;
  run_together(services.pool, std::clamp<std::size_t>(pieces.size(), 1, pieces_at_once), carry_pieces);
  if (const std::uint64_t bytes = size_of(pieces); bytes >= piece_bytes)
    bandwidth.seconds_per_byte = watch.seconds() / static_cast<double>(bytes);
}

void Handover::keep_to_rate(std::uint64_t bytes, Bandwidth& bandwidth) const {
  const Seconds share(static_cast<double>(bytes) / static_cast<double>(host_->services.settings->handover.rate));
  Seconds start = bandwidth.free_at;
  while (!bandwidth.free_at.compare_exchange_weak(start, std::max(start, steady_now()) + share)) {
  }
  while (steady_now() < start && !(cancelled_ && cancelled_())) pause(std::min(start - steady_now(), rate_poll));
}

}  // namespace warmline::workers::host
