#include "proxy/hosts/copied_snapshot.hpp"

#include "base/clock.hpp"
#include "router/queue/deferral.hpp"
#include "transcript/json/document.hpp"

namespace warmline::proxy {

Offered best_snapshot(const router::Catalog& catalog, const Model& model, const router::RouteRequest& route) {
  Offered best;
  const Model::Workers members = model.workers();
  for (const SharedWorker& worker : *members) {
    const std::shared_ptr<const workers::Engine> engine = worker->engine();
    if (!engine || !engine->profile().identity) continue;
    const router::Restorable all = catalog.lookup(route.scope, engine->profile().identity, *route.prompt.tokens,
                                                  model.settings->rules, router::Rewind::checkpoints, unix_now());
    // A conversation's own frontier may end in a reply that is spelled otherwise in the prompt.
    const bool is_own = route.continues && all.shared > all.resume && router::is_own_state(route, all.shared);
    const router::SharedSnapshot found = is_own ? all.closest : all.best;
    if (found && (!best.snapshot || found->position > best.snapshot->position)) best = {found, engine};
  }
  return best;
}

bool holds_only_own_text(TokenSpan snapshot, TokenSpan next_prompt, std::size_t frontier_size) {
  constexpr std::size_t turn_end = 4;  // tokens
  return snapshot.size() <= common_prefix(snapshot, next_prompt) + turn_end ||
         (snapshot.size() <= frontier_size + turn_end && frontier_size <= snapshot.size() + turn_end);
}

workers::ChunkStore::SharedListed attach(const Offered& offered, workers::SnapshotManager& snapshots,
                                         ConversationCopy& copy) {
  const router::SharedSnapshot& found = offered.snapshot;
  if (!found || text_prefix(*found->tokens) < found->tokens->size())
    return nullptr;  // an image's tokens are this host's own
  snapshots.await_writes(found->key);
  workers::ChunkStore::SharedListed listed = snapshots.store()->chunks.find(found->key);
  if (!listed) return nullptr;
  copy.snapshot = {.identity = offered.engine->portable_identity().value_or(""),
                   .tokens = *found->tokens,
                   .position = found->position,
                   .checkpoints = found->checkpoints,
                   .bytes = found->bytes,
                   .manifest = listed->manifest.encode()};
  return listed;
}

Adopted adopt(const ConversationCopy& copy, const Model& model, const Hasher& hasher) {
  const ConversationCopy::Snapshot& offered = copy.snapshot;
  std::optional<workers::Manifest> manifest = workers::Manifest::decode(offered.manifest);
  SharedWorker worker;
  Key identity;
  const Model::Workers members = model.workers();
  for (const SharedWorker& member : *members) {
    if (!member->takes_turns() || identity) continue;
    worker = member;
    const std::shared_ptr<const workers::Engine> engine = member->engine();
    if (manifest && manifest->layout.bytes == offered.bytes && engine->restores(offered.identity, offered.position))
      identity = engine->profile().identity;
  }
  const json::Document options("{" + copy.options + "}");
  const Key scope = scope_of(hasher, copy.tenant, model.name(), options.root());
  return {worker,
          {.key = workers::kv_digest(hasher, scope, identity, offered.tokens, offered.position).key(),
           .scope = scope,
           .identity = identity,
           .tenant = copy.tenant,
           .model = model.name(),
           .tokens = std::make_shared<const Tokens>(offered.tokens),
           .position = offered.position,
           .bytes = offered.bytes,
           .used = unix_now() - Seconds(copy.age_s),
           .checkpoints = offered.checkpoints,
           .template_id = worker ? worker->engine()->profile().template_id : ""},
          std::move(manifest).value_or(workers::Manifest())};
}

}  // namespace warmline::proxy
