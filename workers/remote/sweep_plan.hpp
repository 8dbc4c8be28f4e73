// Decides what a sweep or a purge deletes from the remote tier. It does no I/O.
#pragma once

#include <map>

#include "workers/remote/entry.hpp"
#include "workers/remote/objects.hpp"

namespace warmline::workers::remote {

// What a listing found.
struct Survey {
  std::vector<Object> objects;
  std::map<std::string, Summary> entries;  // by name; those that could be opened
};

// What no entry names may belong to an upload that is under way. It is left alone for this long, if there is room.
inline constexpr Seconds upload_grace = std::chrono::hours(1);

// Both give names, with entries first.
//
// What stays has not expired and fits `max_bytes`, and each entry that stays keeps all that it names. The entries that
// were used last stay, in up to 7/8 of the room.
[[nodiscard]] std::vector<std::string> plan_sweep(const Survey& survey, Seconds now, Seconds ttl,
                                                  std::uint64_t max_bytes);
// No byte stays that only the entries used before that time had. That can cost another entry a pack.
[[nodiscard]] std::vector<std::string> plan_purge(const Survey& survey, Seconds used_before);

}  // namespace warmline::workers::remote
