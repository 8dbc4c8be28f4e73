#include "config/file/types.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/ascii.hpp"
#include "config/file/json_object.hpp"
#include "config/hub_model.hpp"
#include "config/units.hpp"

namespace warmline::config {
namespace {

template <auto parser>
auto parsed(const Value& value) {
  return value.parse(value.text(), parser);
}

template <auto parser>
auto positive(const Value& value) {
  const auto result = parsed<parser>(value);
  if (result == decltype(result){}) value.fail("must be more than zero");
  return result;
}

std::string parse_text(std::string_view text) { return std::string(trim(text)); }

std::string read_engine(const Value& value) {
  return value.parse(value.text(), [&](std::string_view name) { return parse_engine(name, value.source().engines); });
}

Continuation parse_continuation(std::string_view text) {
  const auto word = lowercase(trim(text));
  if (word == "live") return Continuation::live;
  if (word == "faithful") return Continuation::faithful;
  throw ConfigError("expected live or faithful");
}

Priority parse_priority(std::string_view text) {
  const auto word = lowercase(trim(text));
  if (word == "low") return Priority::low;
  if (word == "normal") return Priority::normal;
  if (word == "high") return Priority::high;
  throw ConfigError("expected low, normal or high");
}

// With or without the path to which spans are sent.
Url parse_collector(std::string_view text) {
  Url url = parse_url(text);
  if (url.base_path.ends_with("/v1/traces")) url.base_path.erase(url.base_path.rfind("/v1/traces"));
  return url;
}

Texts read_texts(const Value& value) {
  Texts result;
  for (const Value& item : value.items()) result.push_back(item.text());
  return result;
}

// Gives the origin in the form in which a browser sends it.
std::string parse_origin(std::string_view text) {
  std::string origin = lowercase(trim(text));
  if (origin == "*") return origin;
  if (origin.ends_with('/')) origin.pop_back();
  const std::size_t scheme_end = origin.find("://");
  if (scheme_end == std::string::npos || !is_word(origin.substr(0, scheme_end), "+.-") ||
      !is_word(origin.substr(scheme_end + 3), "_.-:[]")) {
    throw ConfigError("expected \"*\", or an origin without a path, such as https://chat.example.com");
  }
  const bool usual_port = (origin.starts_with("http:") && origin.ends_with(":80")) ||
                          (origin.starts_with("https:") && origin.ends_with(":443"));
  return usual_port ? origin.substr(0, origin.rfind(':')) : origin;
}

Texts read_origins(const Value& value) {
  Texts result;
  for (const Value& item : value.items()) result.push_back(parsed<parse_origin>(item));
  return result;
}

Path read_path(const Value& value) { return value.path(); }

Path read_program(const Value& value) {
  const auto name = parse_text(value.text());
  return name.find('/') == std::string::npos ? Path(name) : value.path();
}

Path read_model(const Value& value) {
  const auto name = parse_text(value.text());
  return names_hub_model(name) ? Path(name) : value.path();
}

Path read_projector(const Value& value) {
  return parse_text(value.text()) == no_projector ? Path(no_projector) : value.path();
}

Texts read_words(const Value& value) { return value.words(); }

Texts read_command(const Value& value) {
  Texts words = value.words();
  const auto program =
      std::ranges::find_if(words, [](const std::string& w) { return w.find('=') == std::string::npos; });
  if (program != words.end() && program->find('/') != std::string::npos) *program = value.source().folder / *program;
  return words;
}

// A section, or a list of "NAME=value".
Texts read_environment(const Value& value) {
  if (value.is_list()) return read_texts(value);
  Texts entries;
  for (const Value& member : value.members({}))
    entries.push_back(member.key() + "=" + (member.is_null() ? "" : member.text()));
  return entries;
}

Texts read_names(const Value& value) {
  Texts names = value.is_scalar() ? Texts{value.text()} : read_texts(value);
  for (std::string& name : names) name = parse_text(name);
  return names;
}

constexpr auto show_plain = [](const auto& value) { return fmt::format("{}", value); };
std::string show_size(const std::uint64_t& bytes) { return format_size(bytes); }
std::string show_duration(const Duration& duration) { return format_duration(duration); }
std::string show_path(const Path& file) { return file.string(); }
std::string show_address(const Address& where) { return Url{where, ""}.authority(); }
std::string show_continuation(const Continuation& mode) { return mode == Continuation::live ? "live" : "faithful"; }
std::string show_role(const Role& role) { return role == Role::decode ? "decode" : "prefill"; }
std::string show_kv_events(const KvEvents& events) { return events.enabled ? "auto" : "off"; }
std::string show_priority(const Priority& /*the default*/) { return "normal"; }

}  // namespace

namespace type {
const Type<bool> flag{parsed<parse_bool>, show_plain};
const Type<std::size_t> count{parsed<parse_count>, show_plain};
const Type<std::size_t> positive_count{positive<parse_count>, show_plain};
const Type<std::size_t> tokens{parsed<parse_tokens>, show_plain};
const Type<double> share{positive<parse_share>, show_plain};
const Type<std::uint64_t> size{positive<parse_size>, show_size};
const Type<Duration> duration{positive<parse_duration>, show_duration};
const Type<Duration> duration_or_zero{parsed<parse_duration>, show_duration};
const Type<std::string> text{parsed<parse_text>, show_plain};
const Type<std::string> members{json_object};
const Type<std::string> numbers{json_numbers};
const Type<Texts> texts{read_texts};
const Type<Texts> names{read_names};
const Type<Texts> words{read_words};
const Type<Texts> command{read_command};
const Type<Texts> environment{read_environment};
const Type<std::uint64_t> size_or_zero{parsed<parse_size>, show_size};
const Type<Path> model{read_model, show_path};
const Type<Path> projector{read_projector, show_path};
const Type<Texts> origins{read_origins};
const Type<Path> path{read_path, show_path};
const Type<Path> program{read_program, show_path};
const Type<Address> address{parsed<parse_address>, show_address};
const Type<Url> url{parsed<parse_url>};
const Type<Valkey> valkey{parsed<parse_valkey>};
const Type<std::string> engine_kind{read_engine, show_plain};
const Type<Continuation> continuation{parsed<parse_continuation>, show_continuation};
const Type<double> weight{parsed<parse_weight>, show_plain};
const Type<Role> role{parsed<parse_role>, show_role};
const Type<KvEvents> kv_events{parsed<parse_kv_events>, show_kv_events};
const Type<double> share_or_zero{parsed<parse_share>, show_plain};
const Type<Url> collector{parsed<parse_collector>};
const Type<Priority> priority{parsed<parse_priority>, show_priority};
}  // namespace type

std::string parse_engine(std::string_view text, EngineNames engines) {
  std::string name = lowercase(trim(text));
  if (engines.empty() || name == detect_engine || std::ranges::count(engines, name) > 0) return name;
  throw ConfigError(fmt::format("expected one of {}, {}", detect_engine, fmt::join(engines, ", ")));
}

Role parse_role(std::string_view text) {
  const auto word = lowercase(trim(text));
  if (word == "decode") return Role::decode;
  if (word == "prefill") return Role::prefill;
  throw ConfigError("expected prefill or decode");
}

// An address may be copied from the engine's own settings, as in tcp://*:5557.
KvEvents parse_kv_events(std::string_view text) {
  std::string word = lowercase(trim(text));
  if (word == "auto" || word == "true" || word == "on" || word == "yes") return {.enabled = true};
  if (word == "off" || word == "false" || word == "no") return {};
  if (word.starts_with("tcp://")) word.erase(0, std::string_view("tcp://").size());
  if (word.starts_with("*:")) word.replace(0, 1, "0.0.0.0");
  if (word.find(':') == std::string::npos || word.find("://") != std::string::npos)
    throw ConfigError("expected auto, off, or the publisher's address, as in tcp://10.0.0.5:5557");
  const Address address = parse_address(word);
  if (address.port == 0) throw ConfigError("the port cannot be 0");
  return {.enabled = true, .address = address};
}

}  // namespace warmline::config
