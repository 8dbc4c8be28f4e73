#include "transcript/keys/canonical.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <tuple>
#include <utility>

#include "transcript/json/digest.hpp"
#include "transcript/json/text.hpp"
#include "transcript/keys/option_rules.hpp"

namespace warmline {
namespace {

// Members that are keyed in their own way, or that no model reads. Any other member counts as it stands.
constexpr std::array<std::string_view, 19> accounted_members{"role",
                                                             "content",
                                                             "tool_calls",
                                                             "tool_call_id",
                                                             "reasoning_content",
                                                             "reasoning",
                                                             "reasoning_details",
                                                             "thinking_blocks",
                                                             "cache_control",
                                                             "annotations",
                                                             "id",
                                                             "index",
                                                             "parsed",
                                                             "providerOptions",
                                                             "provider_specific_fields",
                                                             "copilot_cache_control",
                                                             "timestamp",
                                                             "status",
                                                             "prompt_cache_breakpoint"};

Key digest_except(const Hasher& hasher, json::Value object, std::string_view ignored) {
  if (!object.is_object()) return json::digest(hasher, object);
  Key sum;
  for (const json::Value member : object) {
    if (member && member.name() != ignored) sum += json::member_digest(hasher, member);
  }
  return sum;
}

Key other_members(const Hasher& hasher, const Message& message, std::string_view implied_name = {}) {
  Key sum;
  for (const json::Value member : message.value) {
    if (json::is_blank(member) || std::ranges::find(accounted_members, member.name()) != accounted_members.end())
      continue;
    if (member.name() != "name" || member.escaped() != implied_name || !member.is_string())
      sum += json::member_digest(hasher, member);
  }
  return sum;
}

void add_call(Digest& out, json::Value call, ToolDefaults& defaults, const Hasher& hasher) {
  const json::Value function = call["function"];
  if (!function.is_object()) {
    out.add(digest_except(hasher, call, "id"));
    return;
  }
  const std::string_view name = function["name"].escaped();
  json::Value arguments = function["arguments"];
  const std::string text = json::trim(arguments.escaped()).empty() ? "{}" : arguments.text();
  const json::Outline parsed = json::Outline::lenient(text);
  if ((!arguments || arguments.is_string()) && parsed.root()) arguments = parsed.root();
  out.add(name);
  if (!arguments.is_object()) {
    out.add("as given").add(json::digest(hasher, arguments));
    return;
  }
  const Key tool = hasher(name);
  Key members;
  for (const json::Value member : arguments) {
    const Key argument = json::member_digest(hasher, member);
    if (!defaults.imply(tool, argument)) members += argument;
  }
  out.add(members);
}

Key digest_calls(const AssistantTurn& turn, ToolDefaults& defaults, const Hasher& hasher) {
  Digest out(hasher);
  for (const json::Value call : turn.calls) add_call(out, call, defaults, hasher);
  return out.key();
}

void key_reply(Link& link, const AssistantTurn& turn, Key members, ToolDefaults& defaults, const Hasher& hasher) {
  Digest out(hasher);
  out.add("assistant").add(members);
  for (const std::string_view text : turn.texts) out.add(text);
  for (const json::Value part : turn.others) out.add(digest_except(hasher, part, "cache_control"));
  if (!turn.calls.empty()) out.add("calls").add(digest_calls(turn, defaults, hasher));
  link.digest = out.key();
  link.media = !turn.others.empty();
  if (!turn.reasoning.empty()) link.reasoning = hasher(turn.reasoning);
}

class Linker {
 public:
  Linker(const Transcript& transcript, const Hasher& hasher, const DriftRules& rules)
      : messages_(transcript.messages()), defaults_(transcript.tools(), hasher), hasher_(hasher), rules_(rules) {}

  std::vector<Link> run(Key root, std::span<const Link> known) {
    std::vector<Link> links;
    links.reserve(messages_.size());
    links.assign(known.begin(), known.end());
    recall_calls(known);
    for (std::size_t at = known.empty() ? 0 : known.back().first + known.back().count; at < messages_.size();
         at += links.back().count) {
      Link link{.role = messages_[at].role, .first = at};
      link.role == Role::assistant ? take_reply(link) : take_input(link);
      link.key = chain(hasher_, links.empty() ? root : links.back().key, link.digest);
      if (messages_[at].in_request) link.sent = hasher_(raw_text(messages_.subspan(at, link.count)));
      links.push_back(link);
    }
    return links;
  }

 private:
  void recall_calls(std::span<const Link> known) {
    const auto reply =
        std::find_if(known.rbegin(), known.rend(), [](const Link& l) { return l.role == Role::assistant; });
    if (reply == known.rend()) return;
    for (const Message& message : messages_.subspan(reply->first, reply->count)) turn_.add(message);
    calls_.assign(turn_.calls);
  }

  void take_reply(Link& link) {
    turn_.clear();
    Key members;
    std::size_t end = link.first;
    for (; end == link.first || (end < messages_.size() && turn_.is_continued_by(messages_[end])); ++end) {
      turn_.add(messages_[end]);
      members += other_members(hasher_, messages_[end]);
    }
    link.count = end - link.first;
    key_reply(link, turn_, members, defaults_, hasher_);
    calls_.assign(turn_.calls);
  }

  // A message that is nothing but a reminder rides with its neighbour, since it may be gone on the next turn.
  void take_input(Link& link) {
    std::size_t at = link.first;
    while (is_reminder(at) && at + 1 < messages_.size() && messages_[at + 1].role != Role::assistant) ++at;
    link.role = messages_[at].role;
    link.masked = rules_.covers(link.role);
    std::size_t end = at + 1;
    if (link.role == Role::tool) {
      while (end < messages_.size() && messages_[end].role == Role::tool) ++end;
      link.digest = results_digest(link, messages_.subspan(at, end - at));
    } else {
      link.digest = message_digest(link, messages_[at], {});
    }
    if (link.role == Role::system && rules_.has_volatile_system()) {
      const auto is_marker = [&](std::size_t i) {
        return messages_[i].role == Role::system && vanishes(messages_[i], Role::system);
      };
      while (end < messages_.size() && is_marker(at) && is_marker(end)) ++end;  // their number may change
    }
    while (end < messages_.size() && is_reminder(end)) ++end;
    link.count = end - link.first;
  }

  [[nodiscard]] bool is_reminder(std::size_t at) const {
    const Message& message = messages_[at];
    return rules_.covers(Role::user) && (message.role == Role::user || message.role == Role::system) &&
           vanishes(message, Role::user);
  }

  // Whether the rules for `role` mask the whole message. A user's rules are those for reminders alone.
  [[nodiscard]] bool vanishes(const Message& message, Role role) const {
    const auto goes = [&](json::Value text) { return text && rules_.mask(role, text.escaped()) == ""; };
    if (!message.content.is_array()) return goes(message.content);
    bool all = !message.content.empty();
    for (const json::Value part : message.content) all = all && goes(part_text(part));
    return all;
  }

  Key results_digest(Link& link, std::span<const Message> results) {
    const auto answered = calls_.pair(results);
    Key sum;
    for (std::size_t i = 0; i < results.size(); ++i) {
      Digest out(hasher_);
      if (answered[i] == nullptr) {
        out.add(i).add(results[i].value["tool_call_id"].escaped()).add(message_digest(link, results[i], {}));
      } else {
        out.add(answered[i]->position).add(message_digest(link, results[i], answered[i]->name));
      }
      sum += out.key();
    }
    return sum;
  }

  Key message_digest(Link& link, const Message& message, std::string_view implied_name) const {
    Digest out(hasher_);
    out.add(message.value["role"].escaped()).add(other_members(hasher_, message, implied_name));
    const auto add_text = [&](std::string_view text, bool alone) {
      const std::optional<std::string> masked = rules_.mask(message.role, text);
      if (masked) text = *masked;
      if (!text.empty() || (!alone && !masked)) out.add(text);
    };
    add_text(message.content.escaped(), true);
    const bool one_part = message.content.size() == 1;
    for (const json::Value part : message.content) {
      if (const json::Value text = part_text(part)) {
        add_text(text.escaped(), one_part);
      } else {
        link.media = true;
        out.add(digest_except(hasher_, part, "cache_control"));
      }
    }
    return out.key();
  }

  std::span<const Message> messages_;
  ToolDefaults defaults_;
  const Hasher& hasher_;
  const DriftRules& rules_;
  AssistantTurn turn_;  // the latest reply
  CallIndex calls_;     // and its calls
};

}  // namespace

Key calls_digest(const AssistantTurn& turn, json::Value tools, const Hasher& hasher) {
  ToolDefaults defaults(tools, hasher);
  return digest_calls(turn, defaults, hasher);
}

void CallIndex::assign(std::span<const json::Value> calls) {
  calls_.clear();
  for (const json::Value call : calls) {
    calls_.push_back({call["id"].escaped(), call["function"]["name"].escaped(), calls_.size()});
  }
  std::ranges::sort(calls_, {}, [](const Call& call) { return std::tie(call.id, call.position); });
  answered_.assign(calls_.size(), 0);
}

std::span<const CallIndex::Call* const> CallIndex::pair(std::span<const Message> results) {
  const auto place_of = [&](std::string_view id) {
    return static_cast<std::size_t>(std::ranges::lower_bound(calls_, id, {}, &Call::id) - calls_.begin());
  };
  paired_.clear();
  for (const Message& result : results) {
    const std::string_view id = result.value["tool_call_id"].escaped();
    const std::size_t first = place_of(id);
    const std::size_t next = first < calls_.size() ? first + answered_[first] : first;
    const bool found =
        result.role == Role::tool && next < calls_.size() && calls_[first].id == id && calls_[next].id == id;
    paired_.push_back(found ? &calls_[next] : nullptr);
    if (found) ++answered_[first];
  }
  for (const Call* call : paired_) {
    if (call != nullptr) answered_[static_cast<std::size_t>(call - calls_.data())] = 0;
  }
  return paired_;
}

Link reply_link(const Message& message, ToolDefaults& defaults, const Hasher& hasher) {
  Link link{.role = Role::assistant};
  AssistantTurn turn;
  turn.add(message);
  key_reply(link, turn, other_members(hasher, message), defaults, hasher);
  return link;
}

Canonical canonicalize(const Transcript& transcript, const Hasher& hasher, const DriftRules& rules,
                       std::string_view tenant, std::string_view model, Earlier earlier) {
  Canonical out{.scope = narrowed(Digest(hasher).add(tenant).add(model).key(), transcript.request(), hasher)};
  for (const json::Value tool : transcript.tools()) out.tools += digest_except(hasher, tool, "cache_control");
  out.options = OptionRules().digest(transcript.request(), hasher);
  out.root = root_key(out, {}, hasher);
  std::span<const Link> known;
  if (earlier.canonical != nullptr && earlier.canonical->root == out.root) {
    // Where a link ends depends on the message after it.
    const auto is_settled = [&](const Link& link) { return link.first + link.count < earlier.messages; };
    const std::vector<Link>& links = earlier.canonical->links;
    known = {links.begin(), std::ranges::partition_point(links, is_settled)};
  }
  out.links = Linker(transcript, hasher, rules).run(out.root, known);
  return out;
}

Key narrowed(Key scope, json::Value request, const Hasher& hasher) {
  for (const json::Value salt : {request["cache_salt"], request["extra_key"]}) {
    if (!json::is_blank(salt)) scope = chain(hasher, scope, json::member_digest(hasher, salt));
  }
  return scope;
}

Key root_key(const Canonical& canonical, Key options, const Hasher& hasher) {
  return Digest(hasher).add(canonical.scope).add(canonical.tools).add(options).key();
}

}  // namespace warmline
