#include "router/history.hpp"

// How a served turn enters the index.
namespace warmline::router {
namespace {

// They differ at most in spacing and escapes, so a template makes the same of both.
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
  const std::string own = "[" + std::string(link.json) + "]";
  const std::string other = "[" + *rival + "]";
  const json::Outline outline = json::Outline::lenient(own);
  return outline.root() && reads_alike(outline.root(), json::Outline::lenient(other).root()) ? rival : std::nullopt;
}

}  // namespace

void History::store(const ServedLink& link, Key at, Record record) {
  record.kv = link.kv;
  record.spelling = link.spelling;
  records_.put_spelling(at, link.json);
  records_.put(at, record);
}

void History::commit(Placement placement) {
  // Conversations that start together may each be the first to bring their tools and system text. A second spelling
  // of those would void the chain of the one that was quicker.
  bool adopted = false;
  const auto follow = [&](ServedLink& link, Key parent_kv, bool shared) {
    if (std::optional<std::string> rival = shared ? rival_spelling(records_, link) : std::nullopt) {
      link.json = owned_.emplace_front(std::move(*rival));
      link.spelling = hasher_(link.json);
      link.verbatim = false;
      adopted = true;
    }
    return adopted ? link.kv = chain(hasher_, parent_kv, link.spelling) : link.kv;
  };
  Key kv = follow(root_, root_.key, true);
  for (std::size_t i = 0, head = head_size(); i < (adopted ? links_.size() : head); ++i)
    kv = follow(links_[i], kv, i < head);

  if (!root_.stored) store(root_, root_.key, {});
  const std::size_t end = links_.size() - (ends_in_prefill() ? 1 : 0);
  for (std::size_t i = 0; i < end; ++i) {
    ServedLink& link = links_[i];
    const bool last = i + 1 == links_.size();
    if (link.stored && link.record && link.record->continued && !last) continue;

    // Read again: the record may have gained its text since the request came.
    Record record =
        (link.record ? records_.find(link.key) : std::nullopt).value_or(Record{.reasoning = link.reasoning});
    record.continued = record.continued || !last;
    record.cut = last || record.cut;
    if (last || (record.worker == 0 && link.role == Role::system)) {
      record.worker = placement.worker;
      record.slot = placement.slot;
    }
    if (!link.stored && !link.masked) {
      record.kv = link.kv;
      record.spelling = link.spelling;
      record.replayed = true;
      record.thoughtful = static_cast<bool>(link.reasoning);
      records_.put_spelling(link.key, link.json);
    } else if (const Key at = link.stored ? Key{} : anchor(i, link.answer)) {
      store(link, at, {});
    }
    records_.put(link.key, record);
    link.record = record;
  }
}

std::optional<Key> History::commit_reply(const Reply& reply, Placement placement) {
  if (ends_in_prefill()) return std::nullopt;
  const ServedLink& parent = links_.back();
  const std::string message = reply.message();
  const json::Outline outline(message);
  ServedLink link(reply_link(read_message(outline.root()), transcript_.tools(), hasher_));
  link.json = message;
  link.spelling = hasher_(message);
  link.key = chain(hasher_, parent.key, link.digest);
  link.kv = chain(hasher_, parent.kv, link.spelling);

  // A conversation that went on from the same visible reply keeps its record: replacing it would void all that
  // followed, to save one reply.
  const auto is_taken = [&](const std::optional<Record>& record) { return record && record->continued; };
  std::optional<Record> earlier = known_ == links_.size() ? records_.find(link.key) : records_.find_fresh(link.key);
  if (is_taken(earlier) && link.reasoning && link.reasoning != earlier->reasoning) {
    link.key = chain(hasher_, link.key, link.reasoning);
    earlier = records_.find(link.key);
  }
  Record record{.reasoning = link.reasoning, .thoughtful = static_cast<bool>(link.reasoning)};
  if (is_taken(earlier)) record = *earlier;
  record.generated = true;
  record.worker = placement.worker;
  record.slot = placement.slot;
  record.process = placement.process;
  record.tools = tools_;
  record.options = options_;
  record.depth = static_cast<std::uint32_t>(links_.size());
  record.tokens = static_cast<std::uint32_t>(reply.usage.prompt.value_or(0) + reply.usage.completion.value_or(0));
  is_taken(earlier) ? records_.put(link.key, record) : store(link, link.key, record);
  for (std::size_t i = links_.size(); !is_taken(earlier) && i-- > 0 && links_[i].role != Role::assistant;) {
    if (links_[i].masked) store(links_[i], anchor(i, link.key), {});
  }

  Record asked = *parent.record;
  asked.reply = link.key;
  asked.cut = false;
  records_.put(parent.key, asked);
  records_.put(twin_key(link.digest), {.alias = link.key});
  return is_taken(earlier) && record.kv != link.kv && record.text ? std::nullopt : std::optional(link.key);
}

}  // namespace warmline::router
