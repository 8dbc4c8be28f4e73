#include "router/slots/prefix_tree.hpp"

#include <map>

namespace warmline::router {

// The edge into a node is (*path)[parent->depth, depth). Every node but a root holds a state or a fork.
struct PrefixTree::Node {
  Node* parent = nullptr;
  SharedTokens path;
  std::size_t depth = 0;
  std::map<Token, std::unique_ptr<Node>> children;
  std::vector<StateId> states;

  // How far `tokens`, which reach the parent, follow the edge into this node.
  [[nodiscard]] std::size_t follow(TokenSpan tokens) const {
    const std::size_t from = parent->depth;
    return from + common_prefix(TokenSpan(*path).subspan(from, depth - from), tokens.subspan(from));
  }

  [[nodiscard]] Node* next(TokenSpan tokens) const {
    const auto child = depth < tokens.size() ? children.find(tokens[depth]) : children.end();
    return child == children.end() ? nullptr : child->second.get();
  }

  [[nodiscard]] std::unique_ptr<Node>& owner() const { return parent->children.at((*path)[parent->depth]); }

  Node* adopt(std::unique_ptr<Node> child) {
    child->parent = this;
    const Token first = (*child->path)[depth];
    return (children[first] = std::move(child)).get();
  }

  template <typename Visit>
  void walk(const Node* except, Visit visit) const {
    for (std::vector<const Node*> open{this}; !open.empty();) {
      const Node* node = open.back();
      open.pop_back();
      visit(*node);
      for (const auto& [first, child] : node->children) {
        if (child.get() != except) open.push_back(child.get());
      }
    }
  }
};

PrefixTree::PrefixTree() = default;
PrefixTree::PrefixTree(PrefixTree&&) noexcept = default;
PrefixTree& PrefixTree::operator=(PrefixTree&&) noexcept = default;
PrefixTree::~PrefixTree() = default;

void PrefixTree::insert(StateId state, Key scope, const SharedTokens& tokens) {
  erase(state);
  if (!tokens || tokens->empty()) return;
  std::unique_ptr<Node>& root = roots_[scope];
  if (!root) root = std::make_unique<Node>();
  const auto node_at = [&](std::size_t depth) { return std::make_unique<Node>(Node{.path = tokens, .depth = depth}); };
  Node* node = root.get();
  while (node->depth < tokens->size()) {
    Node* child = node->next(*tokens);
    if (child == nullptr) {
      node = node->adopt(node_at(tokens->size()));
    } else if (const std::size_t shared = child->follow(*tokens); shared < child->depth) {
      std::unique_ptr<Node> lower = std::move(child->owner());
      node = node->adopt(node_at(shared));
      node->adopt(std::move(lower));
    } else {
      child->path = tokens;  // lets go of the older sequence
      node = child;
    }
  }
  node->states.push_back(state);
  places_[state] = {scope, node};
}

void PrefixTree::erase(StateId state) {
  const auto found = places_.find(state);
  if (found == places_.end()) return;
  const Key scope = found->second.scope;
  Node* node = found->second.node;
  places_.erase(found);
  std::erase(node->states, state);
  while (node->parent != nullptr && node->states.empty() && node->children.size() < 2) {
    Node* parent = node->parent;
    if (node->children.empty()) {
      const Token first = (*node->path)[parent->depth];
      parent->children.erase(first);
    } else {
      parent->adopt(std::move(node->children.begin()->second));
    }
    node = parent;
  }
  if (node->parent == nullptr && node->children.empty()) roots_.erase(scope);
}

std::vector<Match> PrefixTree::matches(Key scope, TokenSpan tokens, std::size_t limit) const {
  std::vector<Match> found;
  const auto root = roots_.find(scope);
  if (root == roots_.end()) return found;
  const Node* node = root->second.get();
  std::size_t shared = 0;
  for (const Node* child = node->next(tokens); child != nullptr;) {
    node = child;
    shared = node->follow(tokens);
    child = shared == node->depth ? node->next(tokens) : nullptr;
  }
  std::vector<const Node*> open;
  for (const Node* visited = nullptr; node->parent != nullptr; shared = node->depth) {
    open.assign(1, node);
    for (std::size_t next = 0; next < open.size(); ++next) {
      const bool extended = open[next]->depth == shared;
      for (const StateId state : open[next]->states) {
        if (!extended && limit == 0) break;
        found.push_back({state, shared});
        limit -= extended ? 0 : 1;
      }
      // Each open node leads to a state, so no more than `limit` are needed.
      for (const auto& [first, child] : open[next]->children) {
        if (open.size() - next > limit) break;
        if (child.get() != visited) open.push_back(child.get());
      }
    }
    visited = node;
    node = node->parent;
  }
  return found;
}

std::size_t PrefixTree::branches(StateId state) const {
  const auto found = places_.find(state);
  return found == places_.end() ? 0 : found->second.node->children.size();
}

std::size_t PrefixTree::node_count() const {
  std::size_t count = 0;
  for (const auto& [scope, root] : roots_) root->walk(nullptr, [&](const Node&) { ++count; });
  return count;
}

}  // namespace warmline::router
