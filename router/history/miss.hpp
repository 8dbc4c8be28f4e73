#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace warmline::router {

enum class Source : std::uint8_t { live, snapshot, prefix, cold };
inline constexpr std::array<std::string_view, 4> source_names{"live", "snapshot", "prefix", "cold"};

// Why a known conversation was not continued. docs/caching.md explains each.
enum class Reason : std::uint8_t {
  tools_changed,
  options_changed,
  system_changed,
  message_edited,
  reply_edited,
  history_shortened,
  reply_incomplete,
  regenerated,
  context_full,
  template_drift,
  evicted,
  slot_busy,
  worker_lost,
  snapshot_damaged,
  restore_failed,
  engine_reused_less,
  continuation_failed,
};
inline constexpr std::array<std::string_view, 17> reason_names{
    "tools_changed",      "options_changed",   "system_changed",   "message_edited",
    "reply_edited",       "history_shortened", "reply_incomplete", "regenerated",
    "context_full",       "template_drift",    "evicted",          "slot_busy",
    "worker_lost",        "snapshot_damaged",  "restore_failed",   "engine_reused_less",
    "continuation_failed"};

inline std::string_view name(Source source) { return source_names.at(static_cast<std::size_t>(source)); }
inline std::string_view name(Reason reason) { return reason_names.at(static_cast<std::size_t>(reason)); }

// The client changed its history at some place, and kept what came before.
inline bool is_edit(Reason reason) { return reason >= Reason::system_changed && reason <= Reason::history_shortened; }

// The client edited its history, or changed the tools or options that come before the history.
inline bool is_change(Reason reason) { return reason <= Reason::history_shortened; }

struct Miss {
  Reason reason = Reason::evicted;
  std::size_t message = 0;  // index of the first message that is not served from the cache as it was
  bool operator==(const Miss&) const = default;
};

// Whether the engine reused clearly less than was predicted. Engines round to blocks and keep a few tokens back.
inline bool fell_short(std::size_t predicted, std::optional<std::size_t> reported, std::size_t slack = 8) {
  return reported && *reported + slack < predicted;
}

}  // namespace warmline::router
