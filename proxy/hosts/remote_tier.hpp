// A host's use of the remote tier, as one part.
#pragma once

#include "proxy/hosts/resumer.hpp"
#include "proxy/hosts/uploader.hpp"

namespace warmline::proxy {

struct RemoteTier {
  // It does not touch the tier yet. Throws ConfigError.
  RemoteTier(const config::Config& config, const RemoteParts& its_parts)
      : parts(its_parts),
        tier(config, workers::remote::objects_at(config.snapshots.remote), parts.database,
             parts.snapshots.store()->chunks, parts.metrics, parts.pool) {}

  const RemoteParts parts;
  workers::remote::Tier tier;
  Uploader uploader{parts, tier};
  Resumer resumer{parts, tier};
};

}  // namespace warmline::proxy
