#include "proxy/hosts/residents.hpp"

#include <algorithm>

namespace warmline::proxy {
namespace {

constexpr std::size_t most_residents = 65536;

}  // namespace

void Residents::remove(Key opening) {
  const Resident* known = residents_.peek(opening);
  if (known != nullptr && known->has_continued && --counts_[known->worker] == 0) counts_.erase(known->worker);
  residents_.remove(opening);
}

void Residents::expire(Seconds now) {
  while (residents_.count() > 0) {
    const Resident& oldest = residents_.latest_first().back();
    if (residents_.count() <= most_residents && now - oldest.used <= active_time) break;
    remove(oldest.keys.opening);
  }
}

void Residents::note(Resident resident) {
  const std::scoped_lock lock(mutex_);
  const Seconds now = resident.used;
  remove(resident.keys.opening);
  if (resident.has_continued) ++counts_[resident.worker];
  residents_.add(std::move(resident), 1);
  expire(now);
}

void Residents::note_move(const workers::FrontKeys& keys, std::uint64_t worker) {
  const std::scoped_lock lock(mutex_);
  const Resident* known = residents_.peek(keys.opening);
  if (known == nullptr || known->keys.request != keys.request) return;
  Resident moved = *known;
  moved.worker = worker;
  remove(keys.opening);
  if (moved.has_continued) ++counts_[worker];
  residents_.add(std::move(moved), 1);
}

void Residents::note_request(const workers::FrontKeys& keys) {
  const std::scoped_lock lock(mutex_);
  if (const Resident* known = residents_.peek(keys.opening)) known->has_turn = true;
}

bool Residents::is_latest(const workers::FrontKeys& keys) {
  const std::scoped_lock lock(mutex_);
  const Resident* known = residents_.peek(keys.opening);
  return known != nullptr && known->keys.request == keys.request && !known->has_turn;
}

std::vector<Resident> Residents::on(std::uint64_t worker, Seconds now) {
  std::vector<Resident> found;
  const std::scoped_lock lock(mutex_);
  for (const Resident& resident : residents_.latest_first()) {
    if (resident.worker == worker && now - resident.used <= active_time) found.push_back(resident);
  }
  std::ranges::stable_sort(found, std::greater(), &Resident::used);
  return found;
}

std::size_t Residents::count_on(std::uint64_t worker, Seconds now) {
  const std::scoped_lock lock(mutex_);
  expire(now);
  const auto found = counts_.find(worker);
  return found == counts_.end() ? 0 : found->second;
}

}  // namespace warmline::proxy
