#pragma once

#include <algorithm>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <boost/unordered/unordered_flat_map.hpp>

namespace warmline::router {

// Puts and deletions that wait to be written, the latest for each key. One thread fills it and another empties it,
// which is slow for small allocations, so their bytes lie in a few blocks.
class Changes {
 public:
  using Value = std::optional<std::string_view>;  // none for a deletion

  void set(std::string_view key, Value value) {
    if (value) value = keep(*value);
    if (const auto found = values_.find(key); found != values_.end()) {
      found->second = value;
    } else {
      values_.emplace(keep(key), value);
    }
  }

  // Null if the key has no change.
  [[nodiscard]] const Value* find(std::string_view key) const {
    const auto found = values_.find(key);
    return found == values_.end() ? nullptr : &found->second;
  }

  [[nodiscard]] std::vector<std::pair<std::string_view, Value>> sorted() const {
    std::vector<std::pair<std::string_view, Value>> all(values_.begin(), values_.end());
    std::ranges::sort(all, {}, [](const auto& change) { return change.first; });
    return all;
  }

  [[nodiscard]] bool empty() const { return values_.empty(); }
  // Replaced values count too.
  [[nodiscard]] std::size_t size_bytes() const { return size_bytes_; }

  void clear() {
    if (values_.size() > kept_places) values_ = Values();
    values_.clear();
    blocks_.clear();
    size_bytes_ = 0;
  }

 private:
  using Values = boost::unordered_flat_map<std::string_view, Value, std::hash<std::string_view>>;
  static constexpr std::size_t block_bytes = 64 << 10;
  static constexpr std::size_t kept_places = 16 << 10;

  std::string_view keep(std::string_view bytes) {
    size_bytes_ += bytes.size();
    if (bytes.size() > block_bytes / 8) return blocks_.emplace_front(bytes);
    if (blocks_.empty() || blocks_.back().capacity() - blocks_.back().size() < bytes.size())
      blocks_.emplace_back().reserve(block_bytes);
    const std::size_t start = blocks_.back().size();
    return std::string_view(blocks_.back().append(bytes)).substr(start);
  }

  Values values_;
  std::deque<std::string> blocks_;  // none grows past its capacity, so views stay valid
  std::size_t size_bytes_ = 0;
};

}  // namespace warmline::router
