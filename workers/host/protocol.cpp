#include "workers/host/protocol.hpp"

#include <algorithm>
#include <charconv>

#include "config/percent.hpp"
#include "transcript/json/document.hpp"
#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"
#include "workers/calls/http_client.hpp"
#include "workers/host/conversation_copy.hpp"

namespace warmline::workers::host {
namespace {

constexpr std::array<std::string_view, 10> verb_names{"list",   "export", "read", "import", "write",
                                                      "finish", "forget", "done", "purge",  "recover"};
constexpr std::array<std::string_view, 4> receipt_names{"unfit", "held", "arriving", "wanted"};
constexpr std::string_view keys_header = "x-warmline-keys";

template <typename Enum>
std::optional<Enum> named(std::span<const std::string_view> names, std::string_view name) {
  const auto found = std::ranges::find(names, name);
  return found == names.end() ? std::nullopt : std::optional(static_cast<Enum>(found - names.begin()));
}

std::optional<std::uint64_t> number_in(std::string_view text) {
  std::int64_t number = 0;
  const bool is_read = std::from_chars(text.data(), text.data() + text.size(), number).ec == std::errc{};
  return is_read && number >= 0 ? std::optional<std::uint64_t>(number) : std::nullopt;
}

void add_unless_empty(http::Fields& fields, std::string_view name, std::string_view value) {
  if (!value.empty()) fields.add(name, value);
}

std::vector<std::string> texts_in(json::Value array) {
  std::vector<std::string> all;
  for (const json::Value text : array) all.push_back(text.text());
  return all;
}

}  // namespace

HostStatus HostStatus::decode(std::string text) {
  const json::Document all(std::move(text));
  if (!all["host"].is_string()) throw declined("it is not a warmline");
  HostStatus status{all["host"].text(),        all["process"].text(),          all["version"].text(),
                    all["draining"].is_true(), all["takes_tenants"].is_true(), all["hands_over"].is_true()};
  for (const json::Value model : all["models"]) {
    const auto others = named<OtherNames>(other_names_words, model["other_names"].escaped());
    status.models.push_back({.id = model["id"].text(),
                             .aliases = texts_in(model["aliases"]),
                             .names = {others.value_or(OtherNames::served), texts_in(model["names"])},
                             .load = model["load"].count().value_or(0),
                             .capacity = model["capacity"].count().value_or(0),
                             .context = model["context"].count().value_or(0),
                             .kind = model["kind"].text()});
  }
  return status;
}

std::string HostStatus::encode() const {
  json::Array entries;
  for (const ModelStatus& model : models) {
    json::Object entry;
    entry.text("id", model.id).number("load", model.load).number("capacity", model.capacity);
    entry.number("context", model.context).text("kind", model.kind);
    entry.text("other_names", other_names_words.at(static_cast<std::size_t>(model.names.others)));
    entries.add(entry.raw("names", json::array_of_texts(model.names.listed))
                    .raw("aliases", json::array_of_texts(model.aliases)));
  }
  json::Object status;
  status.text("host", host).text("process", process).text("version", version).flag("draining", is_draining);
  return status.flag("takes_tenants", takes_tenants).flag("hands_over", hands_over).raw("models", entries.str()).str();
}

std::optional<FrontHeaders> FrontHeaders::read(const http::Head& head) {
  const std::string_view id = head.field("x-warmline-front");
  if (id.empty()) return std::nullopt;
  FrontHeaders front{.request_id = id,
                     .tenant = head.field("x-warmline-tenant"),
                     .cache_group = head.field("x-warmline-cache-group"),
                     .continues_reply = !head.field("x-warmline-continue").empty(),
                     .keys = FrontKeys::from_hex(head.field(keys_header))};
  if (const std::string_view priority = head.field("x-warmline-priority"); !priority.empty())
    front.priority = priority == "high" ? config::Priority::high : config::Priority::low;
  return front;
}

http::Fields FrontHeaders::write() const {
  http::Fields fields;
  add_unless_empty(fields, "x-warmline-front", request_id);
  add_unless_empty(fields, "x-warmline-tenant", tenant);
  add_unless_empty(fields, "x-warmline-cache-group", cache_group);
  if (continues_reply) fields.add("x-warmline-continue", "1");
  if (priority.value_or(config::Priority::normal) != config::Priority::normal)
    fields.add("x-warmline-priority", priority == config::Priority::low ? "low" : "high");
  if (keys.request) fields.add(keys_header, keys.hex());
  return fields;
}

std::string_view paging_in(const http::Head& head) { return head.field("x-warmline-paging"); }

TurnHeaders TurnHeaders::read(const http::Head& head) {
  TurnHeaders turn{.worker = head.field("x-warmline-worker"),
                   .engine = head.field("x-warmline-engine"),
                   .source = named<router::Source>(router::source_names, head.field("x-warmline-cache")),
                   .paging = paging_in(head),
                   .prompt_tokens = number_in(head.field("x-warmline-prompt-tokens")),
                   .saved = number_in(head.field("x-warmline-saved")),
                   .error = head.field("x-warmline-error")};
  if (const auto reason = named<router::Reason>(router::reason_names, head.field("x-warmline-miss")))
    turn.miss = {*reason, number_in(head.field("x-warmline-miss-message")).value_or(0)};
  return turn;
}

void TurnHeaders::write(http::Fields& fields) const {
  add_unless_empty(fields, "X-Warmline-Worker", worker);
  add_unless_empty(fields, "X-Warmline-Engine", engine);
  if (source) fields.add("X-Warmline-Cache", name(*source));
  if (miss)
    fields.add("X-Warmline-Miss", name(miss->reason)).add("X-Warmline-Miss-Message", std::to_string(miss->message));
  add_unless_empty(fields, paging_header, paging);
  if (prompt_tokens) fields.add("X-Warmline-Prompt-Tokens", std::to_string(*prompt_tokens));
  if (saved) fields.add("X-Warmline-Saved", std::to_string(*saved));
  add_unless_empty(fields, "X-Warmline-Error", error);
}

Step Step::read(std::string_view verb, const http::Head& head) {
  const std::optional<Verb> known = named<Verb>(verb_names, verb);
  if (!known) throw Error(404, "no_such_route", "there is no such step of a move");
  Step step{.verb = *known, .keys = FrontKeys::from_hex(head.field(keys_header))};
  for (const config::QueryParameter& parameter : config::query_of(head.target)) {
    const auto number = [&] {
      if (const auto read = number_in(parameter.value.value_or(""))) return *read;
      throw bad_field(parameter.name, "must be a whole number");
    };
    if (parameter.name == "model") step.model_name = parameter.value.value_or("");
    if (parameter.name == "head") step.head_only = true;
    if (parameter.name == "upload") step.upload = parameter.value.value_or("");
    if (parameter.name == "offset") step.offset = number();
    if (parameter.name == "size") step.size = number();
    if (parameter.name == "tenant") step.tenant = parameter.value;
    if (parameter.name == "age") step.age_s = number();
  }
  return step;
}

std::string Step::target() const {
  std::string text = fmt::format("{}{}?model={}", handover_route, verb_names.at(static_cast<std::size_t>(verb)),
                                 config::percent_encoded(model_name));
  if (head_only) text += "&head=1";
  if (!upload.empty()) text += fmt::format("&upload={}&offset={}", config::percent_encoded(upload), offset);
  if (size > 0) text += fmt::format("&size={}", size);
  if (tenant) text += "&tenant=" + config::percent_encoded(*tenant);
  if (age_s) text += fmt::format("&age={}", *age_s);
  return text;
}

http::Fields Step::headers() const { return http::Fields().add(keys_header, keys.hex()); }

Listing Listing::decode(std::string text) {
  const json::Document all(std::move(text));
  Listing listing{.has_turns = all["has_turns"].is_true()};
  for (const json::Value entry : all["conversations"])
    listing.conversations.push_back({FrontKeys::from_hex(entry["keys"].escaped()), entry["tenant"].text()});
  return listing;
}

std::string Listing::encode() const {
  json::Array entries;
  for (const Entry& entry : conversations)
    entries.add(json::Object().text("keys", entry.keys.hex()).text("tenant", entry.tenant));
  return json::Object().raw("conversations", entries.str()).flag("has_turns", has_turns).str();
}

Receipt Receipt::decode(std::string text) {
  const json::Document all(std::move(text));
  Receipt receipt{named<State>(receipt_names, all["snapshot"].escaped()).value_or(State::unfit), all["upload"].text()};
  for (const json::Value part : all["held"])
    receipt.held.push_back({part["offset"].count().value_or(0), part["size"].count().value_or(0)});
  return receipt;
}

std::vector<Extent> Receipt::pieces(std::uint64_t bytes) const {
  std::vector<Extent> left;
  std::uint64_t at = 0;
  const auto carry_until = [&](std::uint64_t end) {
    for (; at < std::min(end, bytes); at += left.back().size)
      left.push_back({at, std::min<std::uint64_t>(piece_bytes, std::min(end, bytes) - at)});
  };
  for (const Extent& part : held) {
    carry_until(part.offset);
    at = std::max(at, part.offset + part.size);
  }
  carry_until(bytes);
  return left;
}

std::string Receipt::encode() const {
  json::Object out;
  out.text("snapshot", receipt_names.at(static_cast<std::size_t>(snapshot)));
  if (upload.empty()) return out.str();
  json::Array parts;
  for (const Extent& part : held) parts.add(json::Object().number("offset", part.offset).number("size", part.size));
  return out.text("upload", upload).raw("held", parts.str()).str();
}

bool is_purged_whole(std::string answer) {
  const json::Document erased(std::move(answer));
  return erased["busy_slots"].count() == 0U && erased["workers_not_cleared"].empty();
}

}  // namespace warmline::workers::host
