#include "workers/batching/kv_events.hpp"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>

#include <msgpack.hpp>

namespace warmline::workers::batching {
namespace {

using router::KvEvent;
using Packed = msgpack::object;

// Each accessor gives an empty result for a value of another type.
std::span<const Packed> packed_items(Packed list) {
  return list.type == msgpack::type::ARRAY ? std::span(list.via.array.ptr, list.via.array.size) : std::span<Packed>();
}

std::span<const msgpack::object_kv> packed_pairs(Packed map) {
  return map.type == msgpack::type::MAP ? std::span(map.via.map.ptr, map.via.map.size)
                                        : std::span<msgpack::object_kv>();
}

std::string_view packed_text(Packed value) {
  if (value.type == msgpack::type::BIN) return {value.via.bin.ptr, value.via.bin.size};
  return value.type == msgpack::type::STR ? std::string_view(value.via.str.ptr, value.via.str.size) : "";
}

std::optional<std::size_t> packed_count(Packed value) {
  return value.type == msgpack::type::POSITIVE_INTEGER ? std::optional<std::size_t>(value.via.u64) : std::nullopt;
}

// A hash may be signed, unsigned or bytes.
std::uint64_t block_id(Packed hash) {
  if (hash.type == msgpack::type::NEGATIVE_INTEGER) return static_cast<std::uint64_t>(hash.via.i64);
  return packed_count(hash).value_or(std::hash<std::string_view>()(packed_text(hash)));
}

std::optional<Packed> packed_member(Packed map, std::string_view name) {
  const auto all = packed_pairs(map);
  const auto found = std::ranges::find(all, name, [](const msgpack::object_kv& pair) { return packed_text(pair.key); });
  return found == all.end() ? std::nullopt : std::optional(found->val);
}

// An event is a map, or in older releases an array of its type and its fields. A missing field is nil.
Packed field(Packed event, std::string_view name, std::size_t place = SIZE_MAX) {
  return place < packed_items(event).size() ? packed_items(event)[place]
                                            : packed_member(event, name).value_or(Packed());
}

std::uint8_t medium_of(Packed medium) {
  const auto& known = router::medium_names;
  return medium.is_nil() ? 0 : static_cast<std::uint8_t>(std::ranges::find(known, packed_text(medium)) - known.begin());
}

// Only a prompt's first block carries the salt. An extra key that is not text, such as an image's, must match no
// request's salt.
std::string_view salt_of(Packed event) {
  if (const std::optional<Packed> salt = packed_member(event, "request_cache_salt")) return packed_text(*salt);
  if (const Packed salt = field(event, "cache_salt"); !salt.is_nil()) return packed_text(salt);
  const auto by_block = packed_items(field(event, "extra_keys", 8));
  const auto keys = by_block.empty() ? by_block : packed_items(by_block.front());
  if (keys.empty()) return "";
  return keys.back().type == msgpack::type::STR ? packed_text(keys.back()) : "no salt";
}

bool read_stored(Packed event, KvEvent& stored) {
  if (!field(event, "lora_id", 5).is_nil() || !field(event, "lora_name", 7).is_nil()) return false;
  if (const Packed parent = field(event, "parent_block_hash", 2); !parent.is_nil()) stored.parent = block_id(parent);
  for (const Packed token : packed_items(field(event, "token_ids", 3))) {
    // With speculative decoding, SGLang gives each token together with the next.
    const std::size_t id =
        packed_count(packed_items(token).empty() ? token : packed_items(token).front()).value_or(SIZE_MAX);
    if (id > INT32_MAX) return false;
    stored.tokens.push_back(static_cast<Token>(id));
  }
  stored.block_size = packed_count(field(event, "block_size", 4)).value_or(0);
  stored.medium = medium_of(field(event, "medium", 6));
  stored.salt = salt_of(event);
  return true;
}

std::optional<KvEvent> read_event(Packed event, std::optional<std::size_t>& followed) {
  const std::string_view type = packed_text(field(event, "type", 0));
  if (type == "AllBlocksCleared") return KvEvent{.kind = KvEvent::Kind::cleared};
  if (packed_text(field(event, "locality")) == "REMOTE") return std::nullopt;
  if (const std::optional<std::size_t> group = packed_count(field(event, "group_idx"))) {
    const Packed kind = field(event, "kv_cache_spec_kind");
    const bool holds_all =
        kind.is_nil() || packed_text(kind) == "full_attention" || packed_text(kind) == "mla_attention";
    if (!followed && type == "BlockStored" && holds_all) followed = group;
    if (group != followed) return std::nullopt;
  }
  KvEvent read;
  for (const Packed hash : packed_items(field(event, "block_hashes", 1))) read.blocks.push_back(block_id(hash));
  if (type == "BlockStored") return read_stored(event, read) ? std::optional(std::move(read)) : std::nullopt;
  read.kind = KvEvent::Kind::removed;
  read.medium = medium_of(field(event, "medium", 2));
  return type == "BlockRemoved" ? std::optional(std::move(read)) : std::nullopt;
}

// Walks a batch without building its values, and stops if the batch is too deep or has too many.
struct BoundsCheck : msgpack::null_visitor {
  static constexpr int max_depth = 16;
  static constexpr std::uint64_t max_values = std::uint64_t{1} << 22U;  // each takes 24 bytes once it is built

  bool start_array(std::uint64_t size) {
    values += size;
    return ++depth <= max_depth && values <= max_values;
  }
  bool start_map(std::uint64_t pairs) { return start_array(2 * pairs); }
  bool end_array() { return --depth >= 0; }
  bool end_map() { return end_array(); }

  int depth = 0;
  std::uint64_t values = 0;
};

// Nil if the bytes are invalid. `unpack` allocates whatever a header claims, so a first pass checks that every claimed
// element is there. Memory then stays in proportion to the bytes.
msgpack::object_handle unpack_batch(std::string_view bytes) {
  BoundsCheck check;
  std::size_t end = 0;
  if (!msgpack::parse(bytes.data(), bytes.size(), end, check) || end != bytes.size()) return {};
  return msgpack::unpack(bytes.data(), bytes.size());
}

}  // namespace

void KvEventStream::note_published(std::uint64_t number) {
  if (last_published_ && number <= *last_published_) *this = {};
  last_published_ = number;
}

KvEventStream::Events KvEventStream::take(std::uint64_t number, std::string_view bytes) {
  Events events;
  if (number < next_) return events;
  if (number == 0) events.push_back({.kind = KvEvent::Kind::cleared});
  const msgpack::object_handle batch = unpack_batch(bytes);
  const Packed listed = field(batch.get(), "events", 1);
  if (number > next_ || listed.type != msgpack::type::ARRAY) events.push_back({.kind = KvEvent::Kind::gap});
  next_ = number + 1;
  for (const Packed event : packed_items(listed)) {
    if (std::optional<KvEvent> read = read_event(event, group_)) events.push_back(std::move(*read));
  }
  return events;
}

}  // namespace warmline::workers::batching
