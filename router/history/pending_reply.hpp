#pragma once

#include <optional>
#include <string>
#include <vector>

#include "router/history/record.hpp"
#include "transcript/keys/tool_defaults.hpp"
#include "transcript/stream/reply.hpp"

namespace warmline::router {

// Masked text belongs to one conversation, though its key may be shared by many. So it is kept under the reply that
// it led to, and a new conversation gets today's date.
Key anchor_key(const Hasher& hasher, std::size_t link, Key reply);
// A reply is also filed by its own words, which finds its conversation after something before it has changed.
Key twin_key(const Hasher& hasher, Key scope, Key digest);

// All that it takes to store the reply to a request that a worker has taken.
struct PendingReply {
  struct Masked {
    std::size_t link = 0;
    Record record;
    std::string json;
  };

  // From here on the request need not live.
  void detach() { defaults.read(); }
  // Puts what the client prefilled before a reply, unless the engine has repeated it.
  void prepend_prefill(Reply& reply) const;
  // Stores a complete reply. Returns its key, or nothing if an earlier sampling keeps that key.
  std::optional<Key> commit(const Reply& reply);
  // Keeps only where an incomplete reply ended, which tells whether the next turn lost anything.
  void cut(const Usage& usage) const;

  const Hasher* hasher;
  Records* records;
  ToolDefaults defaults;
  Key scope;
  Key parent_key;
  Key parent_kv;
  Record parent;
  Record origin;               // the fields of the reply's record that say where it comes from
  std::vector<Masked> masked;  // since the reply before
  std::string prefill;
  std::string prefilled_reasoning;
};

}  // namespace warmline::router
