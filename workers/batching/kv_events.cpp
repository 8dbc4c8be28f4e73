#include "workers/batching/kv_events.hpp"

#include <algorithm>
#include <array>

#include "transcript/json/document.hpp"
#include "workers/batching/msgpack.hpp"

namespace warmline::workers::batching {
namespace {

using router::KvEvent;

// An event is a map, or in older releases an array of its type and its fields.
json::Value field(json::Value event, std::string_view name, std::size_t place) {
  if (!event.is_array()) return event[name];
  for (const json::Value value : event) {
    if (place-- == 0) return value;
  }
  return {};
}

// A hash may be signed, unsigned or bytes.
std::uint64_t name_of(json::Value hash) { return std::hash<std::string_view>()(hash.raw()); }

std::uint8_t medium_of(json::Value medium) {
  constexpr std::array<std::string_view, 5> known{"GPU", "CPU", "CPU_PINNED", "DISK", "STORAGE"};
  return medium ? static_cast<std::uint8_t>(std::ranges::find(known, medium.escaped()) - known.begin()) : 0;
}

// Only a prompt's first block tells it.
std::string salt_of(json::Value event) {
  if (const json::Value salt = event["request_cache_salt"]; salt.kind() != json::Kind::missing) return salt.text();
  if (event["cache_salt"]) return event["cache_salt"].text();
  std::string salt;
  for (const json::Value key : field(event, "extra_keys", 8).first())
    salt = key.is_string() ? key.text() : std::string(key.raw());
  return salt;
}

bool read_stored(json::Value event, KvEvent& stored) {
  if (field(event, "lora_id", 5) || field(event, "lora_name", 7)) return false;
  if (const json::Value parent = field(event, "parent_block_hash", 2)) stored.parent = name_of(parent);
  for (const json::Value token : field(event, "token_ids", 3)) {
    // With speculative decoding, SGLang gives each token together with the next.
    const std::size_t id = (token.is_array() ? token.first() : token).count().value_or(SIZE_MAX);
    if (id > INT32_MAX) return false;
    stored.tokens.push_back(static_cast<Token>(id));
  }
  stored.block_size = field(event, "block_size", 4).count().value_or(0);
  stored.medium = medium_of(field(event, "medium", 6));
  stored.salt = salt_of(event);
  return true;
}

std::optional<KvEvent> read_event(json::Value event, std::optional<std::size_t>& followed) {
  const std::string_view type = field(event, "type", 0).escaped();
  if (type == "AllBlocksCleared") return KvEvent{.kind = KvEvent::Kind::cleared};
  if (event["locality"].escaped() == "REMOTE") return std::nullopt;
  if (const std::optional<std::size_t> group = event["group_idx"].count()) {
    const json::Value kind = event["kv_cache_spec_kind"];
    const bool holds_all = !kind || kind.escaped() == "full_attention" || kind.escaped() == "mla_attention";
    if (!followed && type == "BlockStored" && holds_all) followed = group;
    if (group != followed) return std::nullopt;
  }
  KvEvent read;
  for (const json::Value hash : field(event, "block_hashes", 1)) read.blocks.push_back(name_of(hash));
  if (type == "BlockStored") return read_stored(event, read) ? std::optional(std::move(read)) : std::nullopt;
  read.kind = KvEvent::Kind::removed;
  read.medium = medium_of(field(event, "medium", 2));
  return type == "BlockRemoved" ? std::optional(std::move(read)) : std::nullopt;
}

}  // namespace

void KvEventStream::note_published(std::uint64_t number) {
  if (last_published_ && number <= *last_published_) *this = {};
  last_published_ = number;
}

KvEventStream::Events KvEventStream::take(std::uint64_t number, std::string_view msgpack) {
  Events events;
  if (number < next_) return events;
  if (number == 0) events.push_back({.kind = KvEvent::Kind::cleared});
  const json::Document batch(msgpack_to_json(msgpack).value_or(""));
  const json::Value listed = field(batch.root(), "events", 1);
  if (number > next_ || !listed.is_array()) events.push_back({.kind = KvEvent::Kind::gap});
  next_ = number + 1;
  for (const json::Value event : listed) {
    if (std::optional<KvEvent> read = read_event(event, group_)) events.push_back(std::move(*read));
  }
  return events;
}

}  // namespace warmline::workers::batching
