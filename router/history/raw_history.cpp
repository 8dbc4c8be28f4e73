#include "router/history/raw_history.hpp"

namespace warmline::router {
namespace {

// In steps: how much a text may grow from one request to the next, and how far back its writer may edit it.
constexpr std::size_t most_growth = 64;
constexpr std::size_t most_edited = 4;

}  // namespace

RawHistory::RawHistory(std::vector<Key> steps, Records& records) : steps_(std::move(steps)), records_(records) {
  for (std::size_t back = 0; back < std::min(steps_.size(), most_growth) && !home_; ++back) {
    const std::optional<Record> record = records.find(steps_[steps_.size() - 1 - back]);
    if (record) home_ = {record->worker, record->slot};
  }
}

void RawHistory::commit(ServedBy served_by) const {
  const Record record{.worker = served_by.worker, .slot = served_by.slot};
  if (!steps_.empty()) records_.put(steps_.back(), record);
  // In a short text, that far back may be an opening which unrelated texts have too.
  if (steps_.size() > 4 * most_edited) records_.put(steps_[steps_.size() - 1 - most_edited], record);
}

}  // namespace warmline::router
