#include "workers/partition.hpp"

#include <algorithm>
#include <vector>

#include "transcript/json/digest.hpp"
#include "transcript/json/text.hpp"
#include "transcript/keys/canonical.hpp"

namespace warmline::workers {
namespace {

const config::Tenant* listed(const config::Config& config, std::string_view name) {
  const auto found = std::ranges::find(config.tenants, name, &config::Tenant::name);
  return found == config.tenants.end() ? nullptr : &*found;
}

// Chats, embeddings and rerankings all have their parts in lists named `content`. The ids come in the text's order.
void find_media_ids(json::Value value, std::vector<json::Value>& ids) {
  for (const json::Value child : value) {
    if (value.name() == "content" && child["uuid"]) {
      ids.push_back(child["uuid"]);
    } else if (!child.empty() && child.name() != "tools") {
      find_media_ids(child, ids);
    }
  }
}

std::vector<json::Value> media_ids(json::Value body) {
  std::vector<json::Value> ids;
  find_media_ids(body, ids);
  return ids;
}

}  // namespace

std::string_view cache_group_of(const config::Config& config, const Caller& caller) {
  const config::Tenant* tenant = listed(config, caller.tenant);
  return caller.cache_group.empty() && tenant != nullptr ? tenant->cache_group : caller.cache_group;
}

Partition partition_of(const config::Config& config, const Hasher& salter, const Request& request) {
  const std::string& tenant = request.caller.tenant;
  const std::string_view group = cache_group_of(config, request.caller);
  Key owner;
  if (!tenant.empty()) owner = Digest(salter).add("cache_salt").add(tenant).key();
  if (!group.empty()) owner = Digest(salter).add("cache_group").add(group).key();
  const auto is_other = [&](const config::Tenant& other) {
    return group.empty() ? other.name != tenant : other.cache_group != group;
  };
  // A front may have any number of tenants that are not listed here.
  const bool is_fronts = !tenant.empty() && listed(config, tenant) == nullptr;
  const Key key = narrowed(owner, request.body, salter);
  return {key, key != owner || is_fronts || std::ranges::any_of(config.tenants, is_other)};
}

bool has_media_ids(json::Value body) { return !media_ids(body).empty(); }

std::string with_own_media_ids(const std::string& body, const Hasher& salter, Key partition) {
  const json::Outline outline(body, body.size());
  std::string text;
  const char* copied = body.data();
  for (const json::Value id : media_ids(outline.root())) {
    text.append(copied, id.raw().begin()).append(json::quote(chain(salter, partition, json::digest(salter, id)).hex()));
    copied = id.raw().end();
  }
  return text.append(copied, body.data() + body.size());
}

}  // namespace warmline::workers
