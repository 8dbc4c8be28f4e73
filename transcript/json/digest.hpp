#pragma once

#include "transcript/json/outline.hpp"
#include "transcript/keys/key.hpp"

namespace warmline::json {

// Equal for equal JSON values, whatever their escapes, spacing, member order or notation of numbers.
Key digest(const Hasher& hasher, Value value);

// Missing, null or empty, which a key does not tell apart.
inline bool is_blank(Value value) {
  return !value || value.raw() == "\"\"" || ((value.is_array() || value.is_object()) && value.empty());
}

// One member's share of an object's digest. Shares are summed.
Key member_digest(const Hasher& hasher, std::string_view name, Value value);
inline Key member_digest(const Hasher& hasher, Value member) { return member_digest(hasher, member.name(), member); }

}  // namespace warmline::json
