#include "router/history/history.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "transcript/json/document.hpp"
#include "transcript/json/writer.hpp"
#include "transcript/keys/reminders.hpp"

namespace warmline::router {

// The calls of a reply as the client sent them, and the ids under which the worker knows them.
struct History::Renaming {
  CallIndex sent;
  std::vector<std::string> served_ids;  // JSON values; none if the two agree
};

History::History(const Transcript& transcript, const Canonical& canonical, const Hasher& hasher, Records& records,
                 Policy policy)
    : transcript_(transcript),
      hasher_(hasher),
      records_(records),
      policy_(policy),
      scope_(canonical.scope),
      tools_(canonical.tools.low),
      options_(canonical.options.low) {
  root_.key = canonical.root;
  links_.reserve(canonical.links.size());
  for (const Link& link : canonical.links) links_.emplace_back(link);
  find_records();
  choose_spellings();
  departure_ = find_departure();
}

// A link's key can depend on its record. From there on the chain is computed anew.
void History::find_records() {
  root_.record = records_.find(root_.key);
  if (root_.record) {
    records_.find_run([this, link = links_.begin()](const Record* found) mutable {
      if (found != nullptr) (link++)->record = *found;
      return link == links_.end() ? Key{} : link->key;
    });
  }
  const ServedLink* parent = &root_;
  bool rekeyed = false;
  for (ServedLink& link : links_) {
    const Key canonical = link.key;
    if (rekeyed) link.key = chain(hasher_, parent->key, link.digest);
    if (rekeyed || !parent->record) link.record.reset();
    if (parent->record) {
      if (!link.record) link.record = records_.find(link.key);
      link.role == Role::assistant ? find_reply(link, *parent) : follow_alias(link);
      if (link.record) ++known_;
    }
    rekeyed = link.key != canonical;
    parent = &link;
  }
  for (std::size_t i = links_.size() - 1; i-- > 1;) {
    links_[i - 1].answer = links_[i].role == Role::assistant ? links_[i].key : links_[i].answer;
  }
}

// An alias that has outlived its record is ignored, or the client's words would be filed under that record's key.
void History::follow_alias(ServedLink& link) {
  if (!link.record || !link.record->alias) return;
  const Key alias = link.record->alias;
  link.record = records_.find(alias);
  if (link.record) link.key = alias;
}

void History::find_reply(ServedLink& link, const ServedLink& parent) {
  const Key sampled = parent.record->reply;
  if (!link.record && policy_.tidied_calls) link.record = records_.find(tidied_key(link));
  if (const Key at = !link.record && sampled ? respelling_key(link, sampled) : Key{}) {
    link.record = Record{.alias = sampled};
    records_.put(at, *link.record);
  }
  follow_alias(link);
  if (link.record && link.record->conflicts_with_reasoning(link.reasoning)) {
    link.key = chain(hasher_, link.key, link.reasoning);
    link.record = records_.find(link.key);
  }
}

AssistantTurn History::sent_turn(const Link& link) const {
  AssistantTurn turn;
  for (std::size_t i = 0; i < link.count; ++i) turn.add(transcript_.messages()[link.first + i]);
  return turn;
}

// A tidied call counts as the sampled one only with its id, and only while the rule is on.
Key History::tidied_key(const ServedLink& link) const {
  Digest out(hasher_);
  out.add("tidied").add(link.key);
  for (const json::Value call : sent_turn(link).calls) out.add(call["id"].escaped());
  return out.key();
}

// Covers the drift that only the sampled reply can reveal: reasoning inlined without tags, and tidied calls. Returns
// the key under which to remember that `link` is that reply, or none if it is not.
Key History::respelling_key(const ServedLink& link, Key sampled_key) const {
  const auto messages = json::Document::of_elements(records_.spelling(sampled_key).value_or(""));
  if (messages.root().empty()) return {};
  const AssistantTurn sampled = read_assistant_turn(messages.root());
  const AssistantTurn replayed = sent_turn(link);
  if (!same_words(replayed, sampled)) return {};
  const json::Value tools = transcript_.tools();
  const bool same_calls = calls_digest(replayed, tools, hasher_) == calls_digest(sampled, tools, hasher_);
  if (same_calls) return replayed.texts != sampled.texts ? link.key : Key{};
  return policy_.tidied_calls && same_call_ids(replayed, sampled) ? tidied_key(link) : Key{};
}

void History::choose_spellings() {
  root_.json = transcript_.tools().raw();
  root_.spelling = hasher_(root_.json);
  if (root_.record) spell_as_stored(root_, root_.key, *root_.record, root_.key);
  root_.kv = chain(hasher_, root_.key, root_.spelling);

  Key kv = root_.kv;
  const ServedLink* caller = nullptr;
  std::optional<Renaming> renaming;
  std::optional<Reminders> reminders;
  if (policy_.keep_masked && policy_.rules != nullptr && policy_.rules->reminder_rules() > 0)
    reminders.emplace(*policy_.rules, [this](std::size_t index) { return links_[index].json; });
  for (std::size_t i = 0; i < links_.size(); ++i) {
    ServedLink& link = links_[i];
    spell_as_sent(i);
    if (link.masked) {
      const Key at = anchor_key(hasher_, i, link.answer);
      const std::size_t sent_size = link.json.size();
      const auto record = at ? records_.find(at) : std::nullopt;
      if (record && (policy_.keep_masked || record->spelling == link.spelling)) spell_as_stored(link, at, *record, kv);
      has_kept_text_ = has_kept_text_ || link.json.size() > sent_size;
    } else if (link.record && (link.role != Role::assistant || i + 1 < links_.size())) {
      const bool replayed_alike =
          link.record->replayed && link.record->has_reasoning == static_cast<bool>(link.reasoning);
      const bool keep = link.role != Role::assistant || policy_.keep_sampled || replayed_alike;
      if (keep) spell_as_stored(link, link.key, *link.record, kv);
    }
    if (link.role == Role::assistant) {
      caller = &link;
      renaming.reset();
    } else if (link.role == Role::tool && !link.stored && caller != nullptr && !caller->verbatim) {
      if (!renaming) renaming = renaming_of(*caller);
      align_call_ids(link, *renaming);
    }
    if (auto rest = reminders && link.masked && !link.stored ? reminders->without_repeats(i) : std::nullopt)
      respell(link, std::move(*rest));
    kv = link.kv = link.stored && link.kv ? link.kv : chain(hasher_, kv, link.spelling);
  }
}

void History::spell_as_sent(std::size_t index) {
  ServedLink& link = links_[index];
  const auto messages = std::span(transcript_.messages()).subspan(link.first, link.count);
  link.verbatim = messages.front().in_request;
  if (link.verbatim || link.count == 1) {
    link.json = raw_text(messages);
  } else {
    json::Array list;
    for (const Message& message : messages) list.raw(message.value.raw());
    link.json = owned_.emplace_front(list.elements());
  }
  link.spelling = link.verbatim ? link.sent : hasher_(link.json);
}

// A stored spelling counts only after the spellings that it followed, or its call ids might match no call.
void History::spell_as_stored(ServedLink& link, Key at, const Record& record, Key parent_kv) {
  if (record.kv != chain(hasher_, parent_kv, record.spelling)) return;
  if (record.spelling != link.spelling) {
    std::shared_ptr<const std::string> messages = records_.checked_spelling(at, record.spelling, hasher_);
    if (!messages) return;
    link.json = *fetched_.emplace_back(std::move(messages));
    link.spelling = record.spelling;
    link.verbatim = false;
  }
  link.kv = record.kv;
  link.stored = true;
}

History::Renaming History::renaming_of(const ServedLink& reply) const {
  const auto messages = json::Document::of_elements(reply.json);
  const AssistantTurn served = read_assistant_turn(messages.root());
  const AssistantTurn sent = sent_turn(reply);
  Renaming out;
  if (served.calls.size() != sent.calls.size() || same_call_ids(served, sent)) return out;
  out.sent.assign(sent.calls);
  for (const json::Value call : served.calls) out.served_ids.emplace_back(call["id"] ? call["id"].raw() : "\"\"");
  return out;
}

// New results name their calls by the client's ids, and the worker knows the ids that it was served.
void History::align_call_ids(ServedLink& link, Renaming& renaming) {
  if (renaming.served_ids.empty()) return;
  const auto results = std::span(transcript_.messages()).subspan(link.first, link.count);
  const auto answered = renaming.sent.pair(results);
  json::Array list;
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (answered[i] != nullptr) {
      const std::string& id = renaming.served_ids[answered[i]->position];
      list.add(json::Object(results[i].value, {"tool_call_id"}).raw("tool_call_id", id));
    } else {
      list.raw(results[i].value.raw());
    }
  }
  respell(link, list.elements());
}

void History::respell(ServedLink& link, std::string messages) {
  link.json = owned_.emplace_front(std::move(messages));
  link.spelling = hasher_(link.json);
  link.verbatim = false;
}

std::vector<std::string_view> History::runs(std::size_t first, std::size_t end) const {
  std::vector<std::string_view> out;
  for (std::size_t i = first; i < end; ++i) {
    if (i > first && links_[i].verbatim && links_[i - 1].verbatim) {
      out.back() = {out.back().begin(), links_[i].json.end()};
    } else {
      out.push_back(links_[i].json);
    }
  }
  return out;
}

std::size_t History::head_size() const {
  const auto is_system = [](const Link& link) { return link.role == Role::system; };
  return static_cast<std::size_t>(std::ranges::find_if_not(links_, is_system) - links_.begin());
}

std::optional<std::size_t> History::last_generated() const {
  for (std::size_t i = std::min(known_, links_.size() - 1); i-- > 0;) {
    if (links_[i].record->generated) return i;
  }
  return std::nullopt;
}

bool History::has_media() const { return std::ranges::any_of(links_, &Link::media); }

Key History::options_key(std::uint64_t options) const {
  return Digest(hasher_).add("options").add(scope_).add(options).key();
}

std::optional<std::string> History::other_options(const ServedLink& reply, Key text) const {
  // Read again: a twin of this conversation may have stored its own text since.
  const std::optional<Record> sampled = records_.find(reply.key);
  if (!sampled || sampled->text != text) return "";
  const std::uint64_t options = sampled->options;
  if (options == options_) return std::nullopt;
  if (options == 0) return "{}";
  const std::optional<Record> record = records_.find(options_key(options));
  const auto stored = record ? records_.checked_spelling(options_key(options), record->spelling, hasher_) : nullptr;
  return stored ? *stored : "";
}

void settle_options(Canonical& canonical, Key meaning, const Hasher& hasher, Records& records) {
  const auto is_stored_under = [&](Key key) {
    for (const Link& link : canonical.links) {
      key = chain(hasher, key, link.digest);
      if (link.role != Role::system) return records.find(key).has_value();
    }
    return false;
  };
  const Key literal = std::exchange(canonical.options, meaning);
  if (is_stored_under(canonical.root)) return;
  for (const Key options : {literal, meaning}) {
    if (!options || !is_stored_under(root_key(canonical, options, hasher))) continue;
    canonical.options = options;
    Key key = canonical.root = root_key(canonical, options, hasher);
    for (Link& link : canonical.links) key = link.key = chain(hasher, key, link.digest);
    return;
  }
}

}  // namespace warmline::router
