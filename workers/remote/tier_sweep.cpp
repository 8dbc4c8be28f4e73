#include <algorithm>
#include <cmath>

#include "router/store/codec.hpp"
#include "telemetry/log.hpp"
#include "workers/remote/tier.hpp"

// Expiry, the budget and purges. Any host does them for all.
namespace warmline::workers::remote {
namespace {

constexpr Seconds sweep_interval = std::chrono::minutes(30);
constexpr Seconds look_patience{2};
constexpr Seconds abandoned_patience{10};
constexpr std::uint64_t unswept_share = 16;  // a host sweeps once it has sent one part in so many of the budget
constexpr std::size_t sweep_calls_at_once = 16;
constexpr std::uint64_t usual_summary = 16 * config::kib;
constexpr int most_relistings = 8;

}  // namespace

// A busy conversation's entry may be replaced between the listing and the read. Its successor names the same packs.
Survey Tier::survey(std::vector<Object> objects, const Cancelled& cancelled) {
  std::vector<std::string> names;
  for (const Object& object : objects) {
    if (Names::is_entry(object.name)) names.push_back(object.name);
  }
  Survey found{std::move(objects)};
  std::set<std::string> seen(names.begin(), names.end());
  std::mutex mutex;
  for_each(names.size(), sweep_calls_at_once, cancelled, [&](std::size_t i, const Cancelled& is_over) {
    int relistings = 0;
    for (std::vector<std::string> left{names[i]}; !left.empty();) {
      const std::string name = std::move(left.back());
      left.pop_back();
      std::optional<std::string> start = bucket_.get(name, {0, usual_summary}, is_over);
      if (start && Summary::length(*start) > start->size())
        start = bucket_.get(name, {0, Summary::length(*start) + usual_summary}, is_over);
      if (!start && ++relistings > most_relistings) throw Failure(Failure::Kind::busy, "its entries keep changing");
      const std::vector<Object> kin = start ? std::vector<Object>() : bucket_.list(Names::family_of(name), is_over);
      std::optional<Summary> summary = start ? Summary::open(sealer_, name, *start) : std::nullopt;
      const std::scoped_lock lock(mutex);
      if (summary) found.entries.emplace(name, std::move(*summary));
      for (const Object& object : kin) {
        if (Names::is_entry(object.name) && seen.insert(object.name).second)
          left.push_back(found.objects.emplace_back(object).name);
      }
    }
  });
  return found;
}

void Tier::erase(const std::vector<std::string>& names, const Cancelled& cancelled) {
  for_each(names.size(), sweep_calls_at_once, cancelled, [&](std::size_t i, const Cancelled& is_over) {
    known_.forget(Key::from_hex(names[i].substr(Names::family_of(names[i]).size())).value_or(Key{}));
    bucket_.erase(names[i], is_over);
  });
}

void Tier::sweep_if_due(Seconds latest_sweep, const Cancelled& cancelled) {
  const auto is_due = [&] {
    return unswept_bytes_ > config_.remote_max_size / unswept_share ||
           unix_now() - latest_sweep > std::min(sweep_interval, ttl_ / 4);
  };
  const Semaphore::Pass alone = is_due() ? sweeping_.enter(cancelled) : Semaphore::Pass(nullptr, nullptr);
  if (!alone || !is_due()) return;
  const Seconds start = unix_now();
  const std::uint64_t sent_before = unswept_bytes_;
  std::vector<Object> objects = bucket_.list("", cancelled);
  std::erase_if(objects, [](const Object& object) { return object.name == Names::last_sweep; });
  erase(plan_sweep(survey(std::move(objects), cancelled), start, ttl_, config_.remote_max_size), cancelled);
  unswept_bytes_ -= sent_before;
  std::string sealed;
  sealer_.seal(Names::last_sweep, router::Encoder()(start).take(), sealed);
  bucket_.put(Names::last_sweep, std::move(sealed), cancelled);
}

// Hosts look at random times, so mostly one sweeps and the others see that. Two at once do no harm.
std::optional<Seconds> Tier::look(const Cancelled& cancelled) {
  Seconds latest_sweep{};
  try {
    const auto is_late = [&, end = steady_now() + look_patience] { return steady_now() > end || cancelled(); };
    const std::string sealed = bucket_.get(Names::last_sweep, {0, config::kib}, is_late).value_or("");
    router::Decoder(sealer_.open(Names::last_sweep, sealed).value_or(""))(latest_sweep);
  } catch (const Failure& failure) {
    if (!cancelled()) mark_down(failure.kind == Failure::Kind::cancelled ? "it answers too slowly" : failure.what());
    return std::nullopt;
  }
  const std::scoped_lock lock(mutex_);
  if (!is_up_.exchange(true)) log::info("the remote tier is in use again");
  next_look_ = steady_now() + (std::min(sweep_interval, ttl_ / 4) * (static_cast<double>(random_key().low) * 0x1p-64));
  return latest_sweep > unix_now() + sweep_interval ? Seconds() : latest_sweep;
}

void Tier::tend(const Cancelled& cancelled) {
  std::unique_lock lock(mutex_);
  const bool may_sweep = steady_now() >= next_sweep_;
  const bool has_sent_much = unswept_bytes_ > config_.remote_max_size / unswept_share;
  if (steady_now() < next_look_ && !(is_up_ && may_sweep && has_sent_much)) return;
  lock.unlock();
  const std::optional<Seconds> latest_sweep = look(cancelled);
  if (!latest_sweep) return;
  known_.forget_if([&](const std::string&, Seconds used) { return unix_now() - used > ttl_; });
  try {
    // A tier that is marked down stays so until the next look, which a long sweep must not put off.
    if (may_sweep) sweep_if_due(*latest_sweep, [&] { return !is_up_ || cancelled(); });
  } catch (const std::runtime_error& error) {
    if (!cancelled()) log::warn("old conversations could not be deleted from the remote tier: {}", error.what());
    lock.lock();
    next_sweep_ = steady_now() + std::chrono::minutes(1);
  }
}

std::size_t Tier::purge(const router::Selection& selection, const Cancelled& cancelled) {
  std::unique_lock lock(mutex_);
  const auto earlier_work = std::exchange(is_purging_, std::make_shared<std::atomic<bool>>(false));
  lock.unlock();
  *earlier_work = true;
  while (earlier_work.use_count() > 1) pause(std::chrono::milliseconds(5));
  if (!bucket_.await_abandoned(abandoned_patience))
    throw Failure(Failure::Kind::unreachable, "earlier requests to it still hang");

  const std::string folder = selection.tenant ? names_.tenant_folder(*selection.tenant) : "";
  const std::string model = selection.model ? names_.model_folder(*selection.model) : "";
  const auto is_selected = [&](const std::string& space) {
    return !space.empty() && space.starts_with(folder) && space.ends_with(model);
  };
  std::vector<Object> objects = bucket_.list(folder, cancelled);
  std::erase_if(objects, [&](const Object& object) { return !is_selected(Names::space_of(object.name)); });
  const Seconds used_before = selection.used_before.value_or(Seconds(INFINITY));
  const std::vector<std::string> names = plan_purge(survey(std::move(objects), cancelled), used_before);
  erase(names, cancelled);
  known_.forget_if([&](const std::string& space, Seconds used) { return is_selected(space) && used < used_before; });
  return std::ranges::count_if(names, Names::is_entry);
}

}  // namespace warmline::workers::remote
