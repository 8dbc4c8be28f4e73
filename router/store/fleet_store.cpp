#include "router/store/fleet_store.hpp"

#include <fmt/format.h>

#include "router/store/codec.hpp"

namespace warmline::router {
namespace {

constexpr std::size_t chunk_tokens = 1024;
constexpr std::size_t max_stored_tokens = std::size_t{1} << 26U;
constexpr std::size_t unknown_length = ~std::size_t{0};

std::string slot_path(std::uint64_t worker, std::size_t slot) { return fmt::format("f/{:016x}/{}", worker, slot); }
std::string chunk_path(const std::string& slot, std::size_t at) {
  return fmt::format("{}/{}", slot, at / chunk_tokens);
}

std::size_t stored_size(std::string_view header) {
  Key instance;
  std::size_t size = 0;
  const bool plausible = Decoder(header)(instance, size) && size <= max_stored_tokens;
  return plausible ? size : 0;
}

template <typename Codec, typename F>
decltype(auto) frontier_fields(Codec& codec, F& f) {
  return codec(f.scope, f.exact, f.held, f.prompt, f.stable, f.checkpoints, f.used, f.ordered, f.tenant, f.adapters,
               added_later, f.shifted_from);
}

template <typename Codec, typename S, typename T>
decltype(auto) snapshot_fields(Codec& codec, S& s, T& tokens) {
  return codec(s.key, s.scope, s.identity, s.tenant, s.model, s.position, s.kind, s.bytes, s.whole_file_checksum,
               s.used, s.hits, tokens, added_later, s.checkpoints, s.template_id, s.ordered);
}

}  // namespace

Key hash_tokens(const Hasher& hasher, TokenSpan tokens) {
  return hasher({static_cast<const char*>(static_cast<const void*>(tokens.data())), tokens.size_bytes()});
}

void FleetStore::put_frontier(std::uint64_t worker, std::size_t slot, Key instance, const Frontier& frontier,
                              const SharedTokens& previous) {
  const std::string path = slot_path(worker, slot);
  const TokenSpan tokens = frontier.tokens ? TokenSpan(*frontier.tokens) : TokenSpan();
  const TokenSpan before = previous ? TokenSpan(*previous) : TokenSpan();
  const std::size_t same = common_prefix(tokens, before);
  const std::size_t end = frontier.tokens == previous ? 0 : std::max(tokens.size(), before.size());
  for (std::size_t at = same - (same % chunk_tokens); at < end; at += chunk_tokens) {
    if (at >= tokens.size()) {
      database_.erase(chunk_path(path, at));
      continue;
    }
    const TokenSpan chunk = tokens.subspan(at, std::min(chunk_tokens, tokens.size() - at));
    database_.put(chunk_path(path, at), Encoder()(Tokens(chunk.begin(), chunk.end())).take());
  }
  Encoder out;
  out(instance, tokens.size(), hash_tokens(hasher_, tokens), frontier.length.value_or(unknown_length));
  frontier_fields(out, frontier);
  database_.put(path, out.take());
}

void FleetStore::erase_frontier(std::uint64_t worker, std::size_t slot) {
  const std::string path = slot_path(worker, slot);
  const std::optional<std::string> header = database_.get(path);
  if (!header) return;
  for (std::size_t at = 0; at < stored_size(*header); at += chunk_tokens) database_.erase(chunk_path(path, at));
  database_.erase(path);
}

Frontier FleetStore::frontier(std::uint64_t worker, std::size_t slot, Key instance) const {
  const std::string path = slot_path(worker, slot);
  const std::string header = database_.get(path).value_or("");
  Decoder in(header);
  Frontier frontier;
  Key stored_instance;
  Key hash;
  std::size_t size = 0;
  std::size_t length = 0;
  if (!in(stored_instance, size, hash, length) || !frontier_fields(in, frontier) || stored_instance != instance)
    return {};
  Tokens tokens;
  for (Tokens chunk; tokens.size() < size; tokens.insert(tokens.end(), chunk.begin(), chunk.end())) {
    const std::string bytes = database_.get(chunk_path(path, tokens.size())).value_or("");
    if (!Decoder(bytes)(chunk) || chunk.empty()) return {};
  }
  if (hash_tokens(hasher_, tokens) != hash) return {};
  if (length != unknown_length) frontier.length = length;
  frontier.tokens = std::make_shared<const Tokens>(std::move(tokens));
  return frontier;
}

void FleetStore::erase_frontiers() {
  database_.scan("f/", [&](std::string_view path, std::string_view) {
    database_.erase(std::string(path));
    return true;
  });
}

void FleetStore::put_snapshot(const Snapshot& snapshot) {
  Encoder out;
  snapshot_fields(out, snapshot, *snapshot.tokens);
  database_.put("k/" + snapshot.key.hex(), out.take());
}

void FleetStore::erase_snapshot(Key key) { database_.erase("k/" + key.hex()); }

std::vector<Snapshot> FleetStore::snapshots() const {
  std::vector<Snapshot> found;
  database_.scan("k/", [&](std::string_view, std::string_view value) {
    Decoder in(value);
    Snapshot snapshot;
    Tokens tokens;
    if (snapshot_fields(in, snapshot, tokens)) {
      snapshot.tokens = std::make_shared<const Tokens>(std::move(tokens));
      found.push_back(std::move(snapshot));
    }
    return true;
  });
  return found;
}

void FleetStore::put_probe(std::uint64_t worker, std::string_view results) {
  database_.put(fmt::format("p/{:016x}", worker), results);
}

void FleetStore::put_note(Key name, std::string_view text) { database_.put("note/" + name.hex(), text); }

std::string FleetStore::note(Key name) const { return database_.get("note/" + name.hex()).value_or(""); }

std::string FleetStore::probe(std::uint64_t worker) const {
  return database_.get(fmt::format("p/{:016x}", worker)).value_or("");
}

}  // namespace warmline::router
