#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "base/lru.hpp"
#include "transcript/json/outline.hpp"
#include "transcript/keys/canonical.hpp"

namespace warmline {

// Knows the histories of recent requests by the hashes of their bytes, so that only what is new in a request is parsed
// and keyed. It changes no result, and holds nothing that the bytes alone do not imply. The least recently used
// histories go when their size passes the limit. Thread-safe.
class Recognizer {
 public:
  class Reading;
  // A history is recognized in whole blocks.
  static constexpr std::size_t default_block_bytes = 8192;

  Recognizer(const Hasher& hasher, std::size_t max_bytes, std::size_t block_bytes = default_block_bytes)
      : hasher_(hasher), max_bytes_(max_bytes), block_bytes_(block_bytes) {}

  void clear();
  [[nodiscard]] std::size_t size_bytes() const;

 private:
  struct Seen;
  using SharedSeen = std::shared_ptr<const Seen>;
  struct Entry {
    SharedSeen seen;

    void for_each_key(auto visit) const;
  };

  SharedSeen find(const std::vector<Key>& blocks);
  void add(SharedSeen seen, const Seen* outgrown);

  const Hasher& hasher_;
  std::size_t max_bytes_;
  std::size_t block_bytes_;
  mutable std::mutex mutex_;
  Lru<Key, Entry, KeyHash> recent_;  // by a few of their blocks
};

// One text on its way to an outline, and perhaps on to keys.
class Recognizer::Reading {
 public:
  // As json::Outline::repairing. The history is the root's array named `list`. No tenant's text speeds up another's.
  Reading(Recognizer& recognizer, std::string& text, std::string_view list, std::size_t max_depth,
          std::string_view tenant);

  [[nodiscard]] const json::Outline& outline() const { return outline_; }
  // How many elements of the history were not parsed.
  [[nodiscard]] std::size_t recognized() const { return outline_.skipped_elements(); }

  // As warmline::canonicalize, for the transcript of this outline. `rules` must outlive the recognizer.
  Canonical canonicalize(const Transcript& transcript, const DriftRules& rules, std::string_view tenant,
                         std::string_view model);
  // Keeps the outline for later requests. canonicalize does that too.
  void remember() { remember(nullptr, nullptr); }

 private:
  void remember(const Canonical* canonical, const DriftRules* rules);

  Recognizer& recognizer_;
  std::vector<Key> blocks_;  // a chain, from the start of the history to the end of the text
  SharedSeen seen_;
  std::size_t shared_blocks_ = 0;
  json::Outline outline_;
  json::Value history_;
};

}  // namespace warmline
