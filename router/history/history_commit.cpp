#include "router/history/history.hpp"
#include "transcript/json/document.hpp"
#include "transcript/keys/option_rules.hpp"

// How a served turn enters the index.
namespace warmline::router {
namespace {

// Whether two values differ at most in spacing and escapes, so that a template renders both alike.
bool reads_alike(json::Value a, json::Value b) {
  if (a.kind() != b.kind() || a.name() != b.name() || a.size() != b.size()) return false;
  if (!a.is_array() && !a.is_object()) return a.is_string() ? a.escaped() == b.escaped() : a.raw() == b.raw();
  auto other = b.begin();
  for (const json::Value child : a) {
    if (!reads_alike(child, *other)) return false;
    ++other;
  }
  return true;
}

// A spelling of a new link that another request has stored since this one came, if it reads alike.
std::optional<std::string> rival_spelling(Records& records, const ServedLink& link) {
  if (link.record || link.masked) return std::nullopt;
  std::optional<std::string> rival = records.spelling(link.key);
  if (!rival || *rival == link.json) return std::nullopt;
  const auto own = json::Document::of_elements(link.json);
  return own.root() && reads_alike(own.root(), json::Document::of_elements(*rival).root()) ? rival : std::nullopt;
}

Record spelled_as(const ServedLink& link) { return {.kv = link.kv, .spelling = link.spelling}; }

void store(Records& records, const ServedLink& link, Key at) {
  records.put_spelling(at, link.json);
  records.put(at, spelled_as(link));
}

}  // namespace

std::optional<PendingReply> History::commit(ServedBy served_by) {
  // Conversations that start together may each be the first to bring their tools and system text. A second spelling
  // of those would void the chain of the one that was quicker.
  const auto follow = [&](ServedLink& link, Key parent_kv, bool shared) {
    if (std::optional<std::string> rival = shared ? rival_spelling(records_, link) : std::nullopt) {
      respell(link, std::move(*rival));
      has_adopted_ = true;
    }
    return has_adopted_ ? link.kv = chain(hasher_, parent_kv, link.spelling) : link.kv;
  };
  Key kv = follow(root_, root_.key, true);
  for (std::size_t i = 0, head = head_size(); i < (has_adopted_ ? links_.size() : head); ++i)
    kv = follow(links_[i], kv, i < head);

  if (!root_.stored) store(records_, root_, root_.key);
  if (options_ != 0 && !records_.find(options_key(options_))) {
    const std::string options = options_of(transcript_.request());
    records_.put_spelling(options_key(options_), options);
    records_.put(options_key(options_), {.spelling = hasher_(options)});
  }
  const std::size_t end = links_.size() - (ends_in_prefill() ? 1 : 0);
  const bool has_reply = !ends_in_prefill() || (end > 0 && sent_turn(links_.back()).calls.empty());
  for (std::size_t i = 0; i < end; ++i) {
    ServedLink& link = links_[i];
    const bool last = has_reply && i + 1 == end;
    // Some clients replace their last message, so the links before it have to lead to the worker too.
    const bool is_near_end = link.role != Role::system && i + 1 >= std::min(known_, end - 1);
    const bool branches = i + 1 == known_ && !last && link.record->continued;
    if (link.stored && link.record && link.record->continued && link.record->ordered == 0 && !last && !is_near_end)
      continue;

    // Read again: the record may have gained its text since the request came.
    Record record =
        (link.record ? records_.find(link.key) : std::nullopt).value_or(Record{.reasoning = link.reasoning});
    record.continued = record.continued || !last;
    record.ordered = 0;
    record.cut = last || record.cut;
    if (branches && is_near_end) ++record.branches;
    if (last || (is_near_end && !record.generated) || (record.worker == 0 && link.role == Role::system)) {
      record.worker = served_by.worker;
      record.slot = served_by.slot;
    }
    if (!link.stored && !link.masked) {
      record.kv = link.kv;
      record.spelling = link.spelling;
      record.replayed = true;
      record.has_reasoning = static_cast<bool>(link.reasoning);
      records_.put_spelling(link.key, link.json);
    } else if (const Key at = link.stored ? Key{} : anchor_key(hasher_, i, link.answer)) {
      store(records_, link, at);
    }
    records_.put(link.key, record);
    link.record = record;
  }
  return has_reply ? std::optional(pending_reply(served_by, end)) : std::nullopt;
}

// The reply follows `depth` links. A further link is the reply's prefill.
PendingReply History::pending_reply(ServedBy served_by, std::size_t depth) const {
  const ServedLink& parent = links_[depth - 1];
  PendingReply pending{.hasher = &hasher_,
                       .records = &records_,
                       .defaults = {transcript_.tools(), hasher_},
                       .scope = scope_,
                       .parent_key = parent.key,
                       .parent_kv = parent.kv,
                       .parent = *parent.record,
                       .origin = {.kv = head_size() == 0 ? root_.key : links_[head_size() - 1].key,
                                  .worker = served_by.worker,
                                  .tools = tools_,
                                  .options = options_,
                                  .slot = served_by.slot,
                                  .process = served_by.process,
                                  .depth = static_cast<std::uint32_t>(depth)}};
  for (std::size_t i = depth; i-- > 0 && links_[i].role != Role::assistant;) {
    if (links_[i].masked) pending.masked.push_back({i, spelled_as(links_[i]), std::string(links_[i].json)});
  }
  const std::size_t first_prefilled = parent.first + parent.count;
  for (const Message& message : std::span(transcript_.messages()).subspan(first_prefilled)) {
    pending.prefill += message.content.escaped();
    for (const json::Value part : message.content) pending.prefill += part_text(part).escaped();
    pending.prefilled_reasoning += message.value["reasoning_content"].escaped();
  }
  return pending;
}

}  // namespace warmline::router
