#include "router/history/pending_reply.hpp"

#include "transcript/keys/canonical.hpp"

namespace warmline::router {
namespace {

// A conversation that went on from the same visible reply keeps its record: replacing it would void all that followed,
// to save one reply.
bool is_taken(const std::optional<Record>& record) { return record && record->continued; }

std::uint32_t end_of(const Usage& usage) {
  return static_cast<std::uint32_t>(usage.prompt.value_or(0) + usage.completion.value_or(0));
}

void take_origin(Record& record, const Record& origin, const Usage& usage) {
  record.generated = true;
  record.worker = origin.worker;
  record.slot = origin.slot;
  record.process = origin.process;
  record.tools = origin.tools;
  if (!record.text) record.options = origin.options;  // a text that stays has those that rendered it
  record.depth = origin.depth;
  record.tokens = end_of(usage);
}

}  // namespace

Key anchor_key(const Hasher& hasher, std::size_t link, Key reply) {
  return reply ? Digest(hasher).add("anchor").add(reply).add(link).key() : Key{};
}

Key twin_key(const Hasher& hasher, Key scope, Key digest) {
  return Digest(hasher).add("twin").add(scope).add(digest).key();
}

void PendingReply::prepend_prefill(Reply& reply) const {
  if (!reply.content.starts_with(prefill)) reply.content.insert(0, prefill);
  if (!reply.reasoning.starts_with(prefilled_reasoning)) reply.reasoning.insert(0, prefilled_reasoning);
}

void PendingReply::cut(const Usage& usage) const {
  // Read again: another request may have gone on from it meanwhile.
  std::optional<Record> record = usage.prompt ? records->find(parent_key) : std::nullopt;
  if (!record || record->generated) return;
  record->tokens = end_of(usage);
  records->put(parent_key, *record);
}

std::optional<Key> PendingReply::commit(const Reply& reply) {
  const std::string message = reply.message();
  const json::Outline outline(message);
  const Link link = reply_link(read_message(outline.root()), defaults, *hasher);
  const Key spelling = (*hasher)(message);
  const Key kv = chain(*hasher, parent_kv, spelling);

  Key key = chain(*hasher, parent_key, link.digest);
  std::optional<Record> earlier = records->find(key);
  if (is_taken(earlier) && earlier->conflicts_with_reasoning(link.reasoning)) {
    key = chain(*hasher, key, link.reasoning);
    earlier = records->find(key);
  }
  Record record{
      .kv = kv, .spelling = spelling, .reasoning = link.reasoning, .has_reasoning = static_cast<bool>(link.reasoning)};
  if (is_taken(earlier)) {
    record = *earlier;
  } else {
    records->put_spelling(key, message);
    for (const Masked& hidden : masked) {
      const Key at = anchor_key(*hasher, hidden.link, key);
      records->put_spelling(at, hidden.json);
      records->put(at, hidden.record);
    }
  }
  take_origin(record, origin, reply.usage);
  records->put(key, record);

  parent.reply = key;
  parent.cut = false;
  records->put(parent_key, parent);
  // The pointer has the key of the system text too, which shows a change to one that others have brought already.
  records->put(twin_key(*hasher, scope, link.digest), {.kv = origin.kv, .alias = key});
  return record.kv != kv && record.text ? std::nullopt : std::optional(key);
}

}  // namespace warmline::router
