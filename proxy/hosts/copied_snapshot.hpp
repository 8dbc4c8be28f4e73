// The snapshot that goes with a conversation's copy, at the end that gives it and at the end that takes it.
#pragma once

#include "proxy/hosts/copier.hpp"

namespace warmline::proxy {

struct Offered {
  router::SharedSnapshot snapshot;  // null: there is none
  std::shared_ptr<const workers::Engine> engine;
};

// The snapshot of the model's engines that would do most for a prompt whose tokens are known. It does not block.
[[nodiscard]] Offered best_snapshot(const router::Catalog& catalog, const Model& model,
                                    const router::RouteRequest& route);

// Describes the snapshot in the copy, once it is written. Null if it cannot leave this host.
workers::ChunkStore::SharedListed attach(const Offered& offered, workers::SnapshotManager& snapshots,
                                         ConversationCopy& copy);

// A copy's snapshot, as this host would keep it.
struct Adopted {
  SharedWorker worker;        // one that takes turns, if there is any
  router::Snapshot snapshot;  // without an identity if no worker can restore it
  workers::Manifest manifest;
};

[[nodiscard]] Adopted adopt(const ConversationCopy& copy, const Model& model, const Hasher& hasher);

// Whether a snapshot has no text but a conversation's own: it begins that one's next prompt, or is as long as its
// frontier. The best snapshot for a new conversation may be that of another, which only opens alike.
[[nodiscard]] bool holds_only_own_text(TokenSpan snapshot, TokenSpan next_prompt, std::size_t frontier_size);

}  // namespace warmline::proxy
