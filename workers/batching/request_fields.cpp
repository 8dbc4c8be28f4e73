#include "workers/batching/request_fields.hpp"

#include <algorithm>
#include <array>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "transcript/dialects/callable_tools.hpp"
#include "transcript/json/text.hpp"

namespace warmline::workers::batching {
namespace {

// They replace the prompt, pin or share KV, name hosts, files and ranks, jump the queue, load code, or switch
// off the operator's watermark.
constexpr auto control_fields = std::to_array<std::string_view>(
    {// vLLM's ChatCompletionRequest and CompletionRequest.
     transfer_field, "ec_transfer_params", "prompt_embeds", "mm_payload", "return_mm_kwargs", "priority", "request_id",
     "session_id", "vllm_xargs", "watermarking",
     // SGLang's.
     "input_ids", "bootstrap_host", "bootstrap_port", "bootstrap_room", "routed_dp_rank", "disagg_prefill_dp_rank",
     "data_parallel_rank", "rid", "extra_key", "session_params", "lora_path", "custom_logit_processor", "custom_params",
     "custom_labels", "embed_override_token_id", "embed_overrides", "watermark"});

constexpr std::array<std::string_view, 2> limit_fields{"max_completion_tokens", "max_tokens"};

bool narrows_tools(json::Value body) { return body["tool_choice"]["type"].escaped() == "allowed_tools"; }

bool continues_reply(const Request& request) {
  return request.caller.continues_reply && !request.body["continue_final_message"] &&
         !request.body["add_generation_prompt"];
}

bool ends_in_empty_reply(const Request& request) {
  if (!continues_reply(request) || !request.transcript) return false;
  const json::Value content = request.transcript->messages().back().content;
  bool is_empty = json::trim(content.escaped()).empty();
  for (const json::Value part : content)
    is_empty = is_empty && part_text(part) && json::trim(part_text(part).escaped()).empty();
  return is_empty;
}

bool has_any(json::Value body, std::span<const std::string_view> fields) {
  return std::ranges::any_of(fields,
                             [&](std::string_view field) { return body[field] && body[field].raw() != "false"; });
}

}  // namespace

void fit_request(BodyEdits& edits, const Request& request, const EngineTraits& traits) {
  const json::Value body = request.body;
  for (const json::Value member : body) {
    if (std::ranges::count(control_fields, member.name()) > 0) edits.remove(member.name());
  }
  if (narrows_tools(body)) {
    const std::string tools = allowed_tools(body);
    const bool is_required = body["tool_choice"]["allowed_tools"]["mode"].escaped() == "required";
    edits.set("tools", tools == "[]" ? "" : tools);
    edits.set("tool_choice", is_required ? R"("required")" : R"("auto")");
    if (tools == "[]") edits.remove("tool_choice");
  }
  if (traits.protocol != nullptr && continues_reply(request) && !ends_in_empty_reply(request))
    edits.continue_last_message();
}

void clamp_output_limit(BodyEdits& edits, const Request& request, std::size_t context,
                        std::optional<std::size_t> prompt_tokens, std::size_t begun_tokens) {
  // SGLang refuses a sum that equals the context.
  const std::size_t taken = prompt_tokens.value_or(0) + 1;
  if (context <= taken) return;
  for (const std::string_view field : limit_fields) {
    if (request.body[field].number().value_or(0) <= static_cast<double>(context - taken + begun_tokens)) continue;
    if (prompt_tokens) {
      edits.set(field, std::to_string(context - taken));
    } else {
      edits.set(field, request.has_raw_prompt ? "null" : "");
    }
  }
}

bool may_overflow(const Request& request, std::size_t context) {
  const json::Value prompt = request.prompt;
  const double most = request.body["max_tokens"].number().value_or(0) + static_cast<double>(prompt.raw().size());
  return context > 0 && prompt && most >= static_cast<double>(context);
}

void set_prompt_ids(BodyEdits& edits, const Protocol& protocol, TokenSpan ids, std::string_view transfer) {
  std::string members(transfer);
  if (!ids.empty()) {
    std::string list = fmt::format("[{}]", fmt::join(ids, ","));
    if (protocol.ids_field.empty()) {
      members.append(members.empty() ? "" : ",").append(R"("prompt_token_ids":)").append(list);
    } else {
      edits.set(protocol.ids_field, std::move(list));
    }
  }
  if (!members.empty()) edits.set(transfer_field, "{" + members + "}");
}

bool allows_prompt_ids(const Conversation& conversation, const Protocol& protocol) {
  constexpr auto other_sources = std::to_array<std::string_view>(
      {"chat_template", "documents", "add_special_tokens", "truncate_prompt_tokens", "echo", "prompt_logprobs",
       "return_token_ids", "return_prompt_token_ids", "return_prompt_text", "use_beam_search"});
  const Request& request = *conversation.request;
  return conversation.history && !conversation.history->has_media() && !request.wants_several &&
         !has_any(request.body, other_sources) && !has_any(request.body, protocol.echo_flags);
}

bool keeps_reply_whole(json::Value body, bool has_calls) {
  // A forced call is sampled as bare JSON, and calls after the first may be dropped.
  const json::Value choice = body["tool_choice"];
  return !body["stop_token_ids"] && !narrows_tools(body) &&
         (!has_calls ||
          (!choice.is_object() && choice.escaped() != "required" && body["parallel_tool_calls"].raw() != "false"));
}

std::size_t served_links(const Conversation& conversation) {
  const std::vector<router::ServedLink>& links = conversation.history.value().links();
  const bool drops_last = links.size() > 1 && links.back().count == 1 && ends_in_empty_reply(*conversation.request);
  return links.size() - (drops_last ? 1 : 0);
}

std::vector<std::string_view> served_runs(const Conversation& conversation, std::size_t first) {
  return conversation.history.value().runs(first, served_links(conversation));
}

bool has_late_system(const router::History& history) {
  const auto& links = history.links();
  // Some templates take just one at the top.
  return std::any_of(links.begin() + 1, links.end(), [](const Link& link) { return link.role == Role::system; });
}

}  // namespace warmline::workers::batching
