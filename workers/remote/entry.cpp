#include "workers/remote/entry.hpp"

#include <algorithm>
#include <cmath>

#include "router/store/codec.hpp"

// An entry is the length of its sealed summary, that summary, and the sealed rest.
namespace warmline::workers::remote {

std::uint64_t Summary::length(std::string_view start) {
  std::uint64_t sealed = 0;
  router::Decoder{start}(sealed);
  return sizeof sealed + std::min(sealed, Entry::largest);
}

std::optional<Summary> Summary::open(const Sealer& sealer, const std::string& name, std::string_view bytes) {
  std::string_view sealed;
  const std::optional<std::string> plain = router::Decoder(bytes)(sealed) ? sealer.open(name, sealed) : std::nullopt;
  Summary summary;
  if (!plain || !router::Decoder(*plain)(summary.used, summary.alias, summary.packs)) return std::nullopt;
  return std::isfinite(summary.used.count()) ? std::optional(std::move(summary)) : std::nullopt;
}

// The sealed summary is the context of the rest, so the halves of two entries never pass for one.
std::optional<Entry> Entry::open(const Sealer& sealer, const std::string& name, std::string_view bytes) {
  std::optional<Summary> summary = Summary::open(sealer, name, bytes);
  if (!summary) return std::nullopt;
  const std::string_view start = bytes.substr(0, Summary::length(bytes));
  const std::optional<std::string> plain = sealer.open(start, bytes.substr(start.size()));
  Entry entry{name, std::move(*summary)};
  if (!plain || !router::Decoder(*plain)(entry.copy, entry.spots)) return std::nullopt;
  const auto has_pack = [&](Spot spot) { return spot.pack < entry.summary.packs.size(); };
  return std::ranges::all_of(entry.spots, has_pack) ? std::optional(std::move(entry)) : std::nullopt;
}

std::string Entry::seal(const Sealer& sealer) const {
  std::string sealed;
  sealer.seal(name, router::Encoder()(summary.used, summary.alias, summary.packs).take(), sealed);
  const std::string start = router::Encoder()(sealed).take();
  std::string bytes = start;
  sealer.seal(start, router::Encoder()(copy, spots).take(), bytes);
  return bytes;
}

std::string chunk_context(std::string_view space, const ChunkHash& hash) {
  return router::Encoder(std::string(space))(hash).take();
}

}  // namespace warmline::workers::remote
