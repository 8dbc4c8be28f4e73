#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

#include "transcript/keys/key.hpp"
#include "transcript/tokens.hpp"

namespace warmline::router {

using StateId = std::uint64_t;

struct Match {
  StateId state = 0;
  std::size_t shared = 0;
  auto operator<=>(const Match&) const = default;
};

// A radix tree over served tokens, whose nodes hold states. Scopes share nothing. Not thread-safe.
class PrefixTree {
 public:
  PrefixTree();
  PrefixTree(PrefixTree&&) noexcept;
  PrefixTree& operator=(PrefixTree&&) noexcept;
  PrefixTree(const PrefixTree&) = delete;
  PrefixTree& operator=(const PrefixTree&) = delete;
  ~PrefixTree();

  // Moves the state if it is in the tree already.
  void insert(StateId state, Key scope, const SharedTokens& tokens);
  void erase(StateId state);

  // The states that share a prefix with `tokens`, the deepest first: all that `tokens` extend, and up to `limit`
  // others.
  [[nodiscard]] std::vector<Match> matches(Key scope, TokenSpan tokens, std::size_t limit = SIZE_MAX) const;
  // In how many directions other states go on from this one.
  [[nodiscard]] std::size_t branches(StateId state) const;
  [[nodiscard]] std::size_t node_count() const;

 private:
  struct Node;
  struct Place {
    Key scope;
    Node* node = nullptr;
  };

  std::unordered_map<Key, std::unique_ptr<Node>, KeyHash> roots_;
  std::unordered_map<StateId, Place> places_;
};

}  // namespace warmline::router
