#include "proxy/hosts/remote_parts.hpp"

#include <algorithm>

namespace warmline::proxy {

// Replies are left out of the keys. Some ways in which clients respell a reply show only to a host that has its
// sampled text, and a wrong find costs nothing but time.
workers::remote::Trail RemoteParts::trail_of(const workers::Request& request, const Model& model) const {
  const Hasher& hasher = cluster.hasher;
  const Canonical canonical = canonicalize(request.transcript.value(), hasher, model.settings->tuning->drift,
                                           request.caller.tenant, model.name());
  workers::remote::Trail trail{request.caller.tenant, model.name()};
  Key key = chain(hasher, canonical.scope, canonical.tools);
  Role before = Role::system;
  for (const Link& link : canonical.links) {
    if (link.role != Role::assistant) key = chain(hasher, key, link.digest);
    if (link.role == Role::assistant && before != Role::system && before != Role::assistant)
      trail.requests.push_back(key);
    before = link.role;
  }
  if (trail.requests.empty() || trail.requests.back() != key) trail.requests.push_back(key);
  std::ranges::reverse(trail.requests);
  return trail;
}

bool is_hashing_weights(const Model& model) {
  return std::ranges::any_of(*model.workers(), [](const SharedWorker& worker) {
    return worker->takes_turns() && !worker->engine()->portable_identity();
  });
}

std::optional<ConversationCopy> copy_in(const workers::remote::Entry& entry) {
  std::optional<ConversationCopy> copy = ConversationCopy::decode(entry.copy);
  if (copy) copy->age_s = std::max((unix_now() - entry.summary.used).count(), 0.0);
  return copy;
}

}  // namespace warmline::proxy
