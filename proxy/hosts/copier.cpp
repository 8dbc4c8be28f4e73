#include "proxy/hosts/copier.hpp"

#include <algorithm>

#include "base/clock.hpp"
#include "proxy/request/planning.hpp"
#include "transcript/json/writer.hpp"

namespace warmline::proxy {
namespace {

using router::Record;

std::shared_ptr<workers::Conversation> read_copy(const RequestParser& parser, const SharedModel& model,
                                                 const std::string& tenant, std::string body) {
  const auto received = std::make_shared<Received>(chat_route, workers::Caller{.tenant = tenant, .is_front = true},
                                                   std::move(body), http::Budget::Share());
  std::string name;
  auto conversation = parser.key(parser.parse(received, nullptr, name, model).first);
  if (!conversation->history)
    throw Error(409, "not_a_host", "this model's workers keep their conversations themselves");
  return conversation;
}

Reply reply_of(const ConversationCopy& copy) {
  const json::Document response(fmt::format(R"({{"choices":[{{"message":{},"finish_reason":"stop"}}]}})", copy.reply));
  Reply reply{.usage = {.prompt = copy.token_count}};
  reply.absorb(response.root());
  return reply;
}

// The reply, and messages that say `word` in place of those that will follow it.
std::string stand_ins(const ConversationCopy& copy, bool head_only, std::string_view word) {
  if (head_only) return splice::message("user", word);
  std::string messages = copy.reply;
  const std::vector<ReplyCall> calls = copy.reply.empty() ? std::vector<ReplyCall>() : reply_of(copy).calls;
  for (const ReplyCall& call : calls)
    messages += "," + json::Object().text("role", "tool").escaped("tool_call_id", call.id).text("content", word).str();
  return calls.empty() && !copy.reply.empty() ? messages + "," + splice::message("user", word) : messages;
}

}  // namespace

std::optional<ConversationCopy> Copier::copy(const RecentConversation& turn, const Model& model, bool head_only) const {
  router::Index::Scope records(index, turn.tenant, turn.model, unix_now());
  bool is_whole = true;
  const auto spelling_at = [&](Key key) {
    const std::optional<Record> record = records.find(key);
    std::optional<std::string> text = record ? records.spelling(key) : std::nullopt;
    is_whole = is_whole && text && hasher(*text) == record->spelling;
    return std::move(text).value_or("");
  };
  ConversationCopy copy{.tenant = turn.tenant,
                        .age_s = std::max((unix_now() - turn.used).count(), 0.0),
                        .options = turn.options,
                        .tools = spelling_at(turn.root)};
  std::vector<Key> keys(turn.links.begin(),
                        head_only ? turn.links.begin() + static_cast<std::ptrdiff_t>(turn.head) : turn.links.end());
  for (std::size_t i = 0; i < keys.size() && is_whole; ++i) {
    copy.messages.append(i == 0 ? "" : ",").append(spelling_at(turn.text_key(hasher, i)));
    if (records.find(keys[i]).value_or(Record{}).generated) copy.generated.push_back(i);
  }
  if (turn.reply && !head_only) copy.reply = spelling_at(keys.emplace_back(turn.reply));
  if (!is_whole) return std::nullopt;

  copy.token_count = records.find(keys.back()).value_or(Record{}).tokens;
  const auto has_text = [&](Key key) { return static_cast<bool>(records.find(key).value_or(Record{}).text); };
  const auto deepest = std::find_if(keys.rbegin(), keys.rend(), has_text);
  const std::optional<std::string> text = deepest == keys.rend() ? std::nullopt : records.text(*deepest);
  const Model::Workers members = model.workers();
  for (const SharedWorker& worker : *members) {
    const std::shared_ptr<const workers::Engine> engine = worker->engine();
    if (!text || !engine) continue;
    const std::string& id = engine->profile().template_id;
    if (workers::sampled_hash(hasher, id, *text) != records.find(*deepest).value_or(Record{}).text) continue;
    std::tie(copy.text_link, copy.template_id, copy.text) = std::tuple(keys.rend() - deepest - 1, id, *text);
    break;
  }
  return copy;
}

std::shared_ptr<workers::Conversation> Copier::read(const ConversationCopy& copy, const SharedModel& model) const {
  return read_copy(parser, model, copy.tenant, copy.body());
}

// It goes the way of a real turn, so the keys are those that the client's next request will have.
std::shared_ptr<RecentConversation> Copier::enter(const ConversationCopy& copy, const SharedModel& model,
                                                  const Worker* worker) const {
  const std::shared_ptr<workers::Conversation> conversation = read(copy, model);
  router::History& history = conversation->history.value();
  router::Index::Scope& records = *conversation->records;
  const router::ServedBy served_by =
      worker == nullptr ? router::ServedBy() : router::ServedBy{worker->endpoint->id, 0, worker->engine()->process()};
  std::optional<router::PendingReply> pending = history.commit(served_by);
  const std::vector<router::ServedLink>& links = history.links();
  const auto change = [&](std::size_t link, const auto& edit) {
    if (std::optional<Record> record = records.find(links[link].key)) {
      edit(*record);
      records.put(links[link].key, *record);
    }
  };
  for (const std::uint64_t link : copy.generated) {
    if (link == 0 || link >= links.size() || links[link].role != Role::assistant) continue;
    change(link, [](Record& record) { record.generated = true; });
    change(link - 1, [&](Record& record) { record.reply = links[link].key; });
  }
  const Key reply = pending && !copy.reply.empty() ? pending->commit(reply_of(copy)).value_or(Key{}) : Key{};
  const Key sampled = copy.text_link < links.size() ? links[copy.text_link].key : reply;
  if (sampled && !copy.text.empty())
    records.put_sampled(sampled, workers::sampled_hash(hasher, copy.template_id, copy.text), {.added = copy.text});

  std::shared_ptr<RecentConversation> turn = RecentConversation::of(*conversation, model->name(), served_by.worker);
  if (turn)
    std::tie(turn->reply, turn->tokens, turn->used) =
        std::tuple(reply, copy.token_count, unix_now() - Seconds(copy.age_s));
  return turn;
}

workers::Submission Copier::next_prompt(const ConversationCopy& copy, const SharedModel& model, bool head_only,
                                        const Cancelled& cancelled) const {
  const auto compose = [&](std::string_view word) {
    workers::Submission estimated =
        estimate_submission(read_copy(parser, model, copy.tenant, copy.body(stand_ins(copy, head_only, word))), {});
    return describe_submission(*model, std::move(estimated), cancelled);
  };
  workers::Submission submission = compose("a");
  submission.route.may_split = false;
  router::Prompt& sure = submission.route.prompt;
  const SharedTokens other = sure.tokens ? compose("1").route.prompt.tokens : nullptr;
  if (!other) return submission;
  // No token spans the end of a delimiter, whatever comes next.
  const TokenSpan shared =
      TokenSpan(*other).first(std::min({common_prefix(*other, *sure.tokens), text_prefix(*other), sure.history_end}));
  const auto last = std::find_first_of(shared.rbegin(), shared.rend(), submission.route.delimiters.begin(),
                                       submission.route.delimiters.end());
  const auto tokens =
      std::make_shared<const Tokens>(shared.begin(), last == shared.rend() ? shared.end() : last.base());
  sure = {.tokens = tokens, .history_end = tokens->size()};
  return submission;
}

}  // namespace warmline::proxy
