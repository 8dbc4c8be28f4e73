#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "config/config.hpp"
#include "transcript/keys/key.hpp"
#include "workers/conversation.hpp"

// Which part of an engine's own cache a request may use. No I/O.
namespace warmline::workers {

struct Partition {
  Key key;  // of the tenant or its cache group, and of the client's salt. None: the request has neither
  bool has_neighbours = false;  // requests of other partitions may come too
};

// Empty if the caller's tenant is in none.
std::string_view cache_group_of(const config::Config& config, const Caller& caller);

// `salter` is one that all replicas have.
Partition partition_of(const config::Config& config, const Hasher& salter, const Request& request);

// vLLM caches an image under the `uuid` of its content part, whatever the salt. So each partition gets ids of its own.
bool has_media_ids(json::Value body);
std::string with_own_media_ids(const std::string& body, const Hasher& salter, Key partition);

}  // namespace warmline::workers
