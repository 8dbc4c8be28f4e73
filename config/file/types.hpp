#pragma once

#include "config/file/table.hpp"

// The kinds of value that keys take.
namespace warmline::config {

using Path = std::filesystem::path;
using Texts = std::vector<std::string>;

namespace type {
extern const Type<bool> flag;
extern const Type<std::size_t> count, positive_count, tokens;
extern const Type<double> share, weight, share_or_zero;
extern const Type<std::uint64_t> size, size_or_zero;
extern const Type<Duration> duration, duration_or_zero;
extern const Type<std::string> text, engine_kind;
extern const Type<std::string> members, numbers;  // a section, as the text of a JSON object
extern const Type<Texts> texts, names, words, command, environment, origins;
extern const Type<Path> model, projector, path, program;
extern const Type<Address> address;
extern const Type<Url> url, collector;
extern const Type<Valkey> valkey;
extern const Type<Continuation> continuation;
extern const Type<Role> role;
extern const Type<KvEvents> kv_events;
extern const Type<Priority> priority;
}  // namespace type

}  // namespace warmline::config
