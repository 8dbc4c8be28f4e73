#include "workers/batching/kv_events.hpp"

#include <algorithm>
#include <array>
#include <span>

#include <msgpack.hpp>

namespace warmline::workers::batching {
namespace {

using router::KvEvent;
using Value = msgpack::object;

// These give nothing for a value of another type.
// NOLINTBEGIN(*-union-access): the library's values are tagged unions
std::span<const Value> elements(Value list) {
  return list.type == msgpack::type::ARRAY ? std::span(list.via.array.ptr, list.via.array.size) : std::span<Value>();
}

std::span<const msgpack::object_kv> members(Value map) {
  return map.type == msgpack::type::MAP ? std::span(map.via.map.ptr, map.via.map.size)
                                        : std::span<msgpack::object_kv>();
}

std::string_view text_of(Value value) {
  if (value.type == msgpack::type::BIN) return {value.via.bin.ptr, value.via.bin.size};
  return value.type == msgpack::type::STR ? std::string_view(value.via.str.ptr, value.via.str.size) : "";
}

std::optional<std::size_t> count_of(Value value) {
  return value.type == msgpack::type::POSITIVE_INTEGER ? std::optional<std::size_t>(value.via.u64) : std::nullopt;
}

// A hash may be signed, unsigned or bytes.
std::uint64_t name_of(Value hash) {
  if (hash.type == msgpack::type::NEGATIVE_INTEGER) return static_cast<std::uint64_t>(hash.via.i64);
  return count_of(hash).value_or(std::hash<std::string_view>()(text_of(hash)));
}
// NOLINTEND(*-union-access)

std::optional<Value> member(Value map, std::string_view name) {
  const auto all = members(map);
  const auto found = std::ranges::find(all, name, [](const msgpack::object_kv& pair) { return text_of(pair.key); });
  return found == all.end() ? std::nullopt : std::optional(found->val);
}

// An event is a map, or in older releases an array of its type and its fields. A missing field is nil.
Value field(Value event, std::string_view name, std::size_t place = SIZE_MAX) {
  return place < elements(event).size() ? elements(event)[place] : member(event, name).value_or(Value());
}

std::uint8_t medium_of(Value medium) {
  constexpr std::array<std::string_view, 5> known{"GPU", "CPU", "CPU_PINNED", "DISK", "STORAGE"};
  return medium.is_nil() ? 0 : static_cast<std::uint8_t>(std::ranges::find(known, text_of(medium)) - known.begin());
}

// Only a prompt's first block tells it. A key that is no text, such as an image's, must match no request's salt.
std::string_view salt_of(Value event) {
  if (const std::optional<Value> salt = member(event, "request_cache_salt")) return text_of(*salt);
  if (const Value salt = field(event, "cache_salt"); !salt.is_nil()) return text_of(salt);
  const auto by_block = elements(field(event, "extra_keys", 8));
  const auto keys = by_block.empty() ? by_block : elements(by_block.front());
  if (keys.empty()) return "";
  return keys.back().type == msgpack::type::STR ? text_of(keys.back()) : "no salt";
}

bool read_stored(Value event, KvEvent& stored) {
  if (!field(event, "lora_id", 5).is_nil() || !field(event, "lora_name", 7).is_nil()) return false;
  if (const Value parent = field(event, "parent_block_hash", 2); !parent.is_nil()) stored.parent = name_of(parent);
  for (const Value token : elements(field(event, "token_ids", 3))) {
    // With speculative decoding, SGLang gives each token together with the next.
    const std::size_t id = count_of(elements(token).empty() ? token : elements(token).front()).value_or(SIZE_MAX);
    if (id > INT32_MAX) return false;
    stored.tokens.push_back(static_cast<Token>(id));
  }
  stored.block_size = count_of(field(event, "block_size", 4)).value_or(0);
  if (stored.block_size > INT32_MAX) return false;
  stored.medium = medium_of(field(event, "medium", 6));
  stored.salt = salt_of(event);
  return true;
}

std::optional<KvEvent> read_event(Value event, std::optional<std::size_t>& followed) {
  const std::string_view type = text_of(field(event, "type", 0));
  if (type == "AllBlocksCleared") return KvEvent{.kind = KvEvent::Kind::cleared};
  if (text_of(field(event, "locality")) == "REMOTE") return std::nullopt;
  if (const std::optional<std::size_t> group = count_of(field(event, "group_idx"))) {
    const std::string_view kind = text_of(field(event, "kv_cache_spec_kind"));
    const bool holds_all = kind.empty() || kind == "full_attention" || kind == "mla_attention";
    if (!followed && type == "BlockStored" && holds_all) followed = group;
    if (group != followed) return std::nullopt;
  }
  KvEvent read;
  for (const Value hash : elements(field(event, "block_hashes", 1))) read.blocks.push_back(name_of(hash));
  if (type == "BlockStored") return read_stored(event, read) ? std::optional(std::move(read)) : std::nullopt;
  read.kind = KvEvent::Kind::removed;
  read.medium = medium_of(field(event, "medium", 2));
  return type == "BlockRemoved" ? std::optional(std::move(read)) : std::nullopt;
}

// Nil if the bytes are invalid. The library allocates what a header claims, so no claim may exceed the bytes.
msgpack::object_handle unpacked(std::string_view bytes) {
  constexpr std::size_t max_depth = 16;
  const std::size_t most = bytes.size();
  try {
    return msgpack::unpack(bytes.data(), most, nullptr, nullptr, {most, most, most, most, most, max_depth});
  } catch (const msgpack::unpack_error&) {
    return {};
  }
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
  const msgpack::object_handle batch = unpacked(bytes);
  const Value listed = field(batch.get(), "events", 1);
  if (number > next_ || listed.type != msgpack::type::ARRAY) events.push_back({.kind = KvEvent::Kind::gap});
  next_ = number + 1;
  for (const Value event : elements(listed)) {
    if (std::optional<KvEvent> read = read_event(event, group_)) events.push_back(std::move(*read));
  }
  return events;
}

}  // namespace warmline::workers::batching
