#include "transcript/stream/resumed_reply.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.hpp"
#include "transcript/json/writer.hpp"

namespace warmline {
namespace {

constexpr std::array<std::string_view, 3> output_limits{"max_tokens", "max_completion_tokens", "n_predict"};

// With these, a reply follows a grammar, or its chunks tell of its prompt.
constexpr auto fields_that_start_over = std::to_array<std::string_view>(
    {"grammar", "json_schema", "structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar",
     "regex", "ebnf", "echo", "prompt_logprobs", "return_token_ids", "return_prompt_token_ids", "return_prompt_text",
     "return_input_ids_in_sglext", "return_output_ids_in_sglext", "truncate_prompt_tokens", "continue_final_message"});

Error differs(const std::string& how) { return {502, "worker_bad_reply", "the resumed reply " + how}; }

// The object, with those of the counts replaced that it has.
std::string with_counts(json::Value object,
                        std::initializer_list<std::pair<std::string_view, std::optional<std::size_t>>> counts) {
  json::Object out;
  for (const json::Value member : object) {
    const auto* count = std::ranges::find_if(counts, [&](const auto& entry) { return entry.first == member.name(); });
    if (count != counts.end() && count->second && member.count()) {
      out.number(member.name(), *count->second);
    } else {
      out.raw(member.name(), member.is_object() ? with_counts(member, counts) : std::string(member.raw()));
    }
  }
  return out.str();
}

}  // namespace

bool can_go_on_from_text(const Transcript& transcript) {
  const json::Value request = transcript.request();
  const auto is_set = [&](std::string_view field) { return request[field] && request[field].raw() != "false"; };
  const std::string_view format = request["response_format"]["type"].escaped();
  const json::Value choice = request["tool_choice"];
  const bool forces_call =
      choice.is_object() ? choice["allowed_tools"]["mode"].escaped() != "auto" : choice.escaped() == "required";
  return transcript.messages().back().role != Role::assistant && (format.empty() || format == "text") && !forces_call &&
         request["add_generation_prompt"].raw() != "false" && std::ranges::none_of(fields_that_start_over, is_set);
}

bool has_output_left(json::Value request, std::size_t tokens) {
  return std::ranges::all_of(
      output_limits, [&](std::string_view field) { return request[field].count().value_or(SIZE_MAX) > tokens; });
}

void lower_output_limits(BodyEdits& edits, json::Value request, std::size_t tokens) {
  const auto lower = [&](std::string_view field) {
    if (const std::optional<std::size_t> limit = request[field].count())
      edits.set(field, std::to_string(*limit - std::min(*limit, tokens)));
  };
  std::ranges::for_each(output_limits, lower);
  lower("min_tokens");
}

std::string_view ResumedReply::Cursor::advance(std::string& had, std::string_view own) {
  const std::size_t at = given + seen;
  const std::string_view fresh = own.substr(std::exchange(seen, own.size()));
  const std::size_t known = std::min(fresh.size(), had.size() - at);
  if (had.compare(at, known, fresh.substr(0, known)) != 0) throw differs("is not what the client has");
  had += fresh.substr(known);
  return fresh.substr(known);
}

void ResumedReply::start(const Resumption& from) {
  from_ = from;
  reasoning_ = {from.has_text ? whole_.reasoning.size() : 0};
  content_ = {from.has_text ? whole_.content.size() : 0};
  calls_.clear();
}

void ResumedReply::require_right_parse(const Reply& own) const {
  if (from_.prompt_tokens != 0 && !own.ids.prompt.empty() && own.ids.prompt.size() != from_.prompt_tokens)
    throw differs("has another prompt than was sent");
  if (content_.given > 0 && !own.reasoning.empty()) throw differs("takes its text for reasoning");
  const bool begins_text = content_.seen == 0 && !own.content.empty();
  if (begins_text && from_.end_of_reasoning && std::ranges::count(own.ids.sampled, *from_.end_of_reasoning) == 0)
    throw differs("takes its reasoning for text");
}

// Returns the elements of a delta's `tool_calls`. A call that the client has keeps its id and its index.
std::string ResumedReply::advance_calls(const Reply& own) {
  json::Array parts;
  calls_.resize(own.calls.size());
  for (std::size_t i = 0; i < own.calls.size(); ++i) {
    const bool is_new = i == whole_.calls.size();
    if (is_new) whole_.calls.push_back({.index = i == 0 ? 0 : whole_.calls.back().index.value_or(i - 1) + 1});
    ReplyCall& call = whole_.calls[i];
    const std::string_view name = calls_[i].name.advance(call.name, own.calls[i].name);
    const std::string_view arguments = calls_[i].arguments.advance(call.arguments, own.calls[i].arguments);
    const bool gains_id = call.id.empty() && !own.calls[i].id.empty();
    if (!is_new && !gains_id && name.empty() && arguments.empty()) continue;
    json::Object part;
    json::Object function;
    part.number("index", call.index.value_or(i));
    if (gains_id) part.escaped("id", call.id = own.calls[i].id).text("type", "function");
    if (!name.empty()) function.escaped("name", name);
    parts.add(part.raw("function", function.escaped("arguments", arguments).str()));
  }
  return parts.elements();
}

bool ResumedReply::has_caught_up() const {
  if (calls_.size() < whole_.calls.size()) return false;
  for (std::size_t i = 0; i < calls_.size(); ++i) {
    const ReplyCall& call = whole_.calls[i];
    if (!calls_[i].name.is_at_end(call.name) || !calls_[i].arguments.is_at_end(call.arguments)) return false;
  }
  return reasoning_.is_at_end(whole_.reasoning) && content_.is_at_end(whole_.content);
}

// The tokens that the worker was given of the reply count as output, and not as prompt.
void ResumedReply::count(const Reply& own) {
  Usage& usage = whole_.usage = own.usage;
  if (usage.prompt) *usage.prompt -= std::min(*usage.prompt, from_.tokens + from_.framing_tokens);
  if (usage.prompt && usage.cached) usage.cached = std::min(usage.cached, usage.prompt);
  if (usage.completion) *usage.completion += from_.tokens;
  if (usage.reasoning) *usage.reasoning += from_.reasoning_tokens;
}

std::optional<std::string> ResumedReply::absorb(json::Value chunk, const Reply& own) {
  require_right_parse(own);
  json::Object delta;
  if (whole_.reasoning.empty()) whole_.reasoning_field = own.reasoning_field;
  if (const std::string_view more = reasoning_.advance(whole_.reasoning, own.reasoning); !more.empty())
    delta.escaped(whole_.reasoning_field, more);
  if (const std::string_view more = content_.advance(whole_.content, own.content); !more.empty())
    delta.escaped("content", more);
  if (const std::string calls = advance_calls(own); !calls.empty()) delta.raw("tool_calls", "[" + calls + "]");

  const bool has_news = !delta.members().empty() || !own.finish_reason.empty();
  if (!has_news) return std::nullopt;
  if (!has_caught_up()) throw differs("leaves out a part of what the client has");
  std::tie(whole_.finish_reason, whole_.stop_word, whole_.context) =
      std::tie(own.finish_reason, own.stop_word, own.context);
  count(own);
  return rewritten(chunk, delta.str());
}

std::string ResumedReply::rewritten(json::Value chunk, std::string_view delta) const {
  const json::Outline identity = json::Outline::lenient(identity_);
  const Usage& usage = whole_.usage;
  json::Object out(identity.root(), {});
  for (const json::Value member : chunk) {
    const std::string_view name = member.name();
    if (identity[name].kind() != json::Kind::missing) continue;
    if (name == "choices" && !member.empty()) {
      out.raw(name, json::Array().add(json::Object(member.first(), {"delta"}).raw("delta", delta)).str());
    } else if ((name == "usage" || name == "timings") && member.is_object()) {
      const std::size_t total = usage.prompt.value_or(0) + usage.completion.value_or(0);
      const std::size_t unnamed = member["reasoning_tokens"].count().value_or(0);  // SGLang's place for them
      out.raw(name,
              with_counts(member, {{"prompt_tokens", usage.prompt},
                                   {"completion_tokens", usage.completion},
                                   {"total_tokens", total},
                                   {"cached_tokens", usage.cached},
                                   {"reasoning_tokens", usage.reasoning.value_or(unnamed + from_.reasoning_tokens)},
                                   {"cache_n", usage.cached},
                                   {"prompt_n", usage.prefilled()},
                                   {"predicted_n", usage.completion}}));
    } else {
      out.raw(name, member.raw());
    }
  }
  return out.str();
}

}  // namespace warmline
