#include "transcript/dialects/responses/writer.hpp"

#include <string>
#include <utility>

#include "transcript/dialects/block_writer.hpp"
#include "transcript/dialects/responses/items.hpp"
#include "transcript/dialects/responses/quiet_writers.hpp"
#include "transcript/json/document.hpp"
#include "transcript/json/text.hpp"

namespace warmline {
namespace {

using translation::Block;

// How one kind of output item is spelled.
struct Form {
  std::string_view type;
  std::string_view id_prefix;
  std::string_view text_event;  // before ".delta" and ".done"
  std::string_view text_member;
  std::string_view part_type;  // of an item whose text lies in a part
  std::string_view part_event;
  std::string_view part_index;
};

constexpr Form message_form{"message", "msg_", "output_text", "text", "output_text", "content_part", "content_index"};
constexpr Form reasoning_form{"reasoning",      "rs_",          "reasoning_text", "text",
                              "reasoning_text", "content_part", "content_index"};
constexpr Form open_reasoning_form{"reasoning",      "rs_",          "reasoning",    "text",
                                   "reasoning_text", "content_part", "content_index"};
constexpr Form summary_form{
    "reasoning", "rs_", "reasoning_summary_text", "text", "summary_text", "reasoning_summary_part", "summary_index"};
constexpr Form function_form{"function_call", "fc_", "function_call_arguments", "arguments"};
constexpr Form custom_form{"custom_tool_call", "ctc_", "custom_tool_call_input", "input"};
constexpr Form search_form{"tool_search_call", "tsc_"};

// Where a model ignores the one parameter that it was given, the tool gets what it wrote.
std::string custom_input(std::string_view arguments) {
  const json::Document parsed(json::unescape(arguments));
  const json::Value input = parsed[translation::custom_parameter];
  return std::string(input.is_string() ? input.escaped() : arguments);
}

// No reason for an incomplete response stands for a full context.
std::string_view status_of(const Reply& reply) {
  if (reply.filled_context()) return "failed";
  return translation::was_cut(reply) ? "incomplete" : "completed";
}

class ResponsesWriter final : public translation::BlockWriter {
 public:
  ResponsesWriter(const ResponsesRequest& request, translation::Envelope envelope)
      : BlockWriter(envelope.request_id()),
        envelope_(std::move(envelope)),
        tools_(request.tools),
        reasoning_form_(request.is_open_responses ? &open_reasoning_form : &reasoning_form),
        summarize_(request.summarize),
        wants_logprobs_(request.logprobs),
        wants_token_timings_(request.token_timings) {}

  void begin(const Usage& /*known*/, std::string& out) override { envelope_.begin(out); }

  void chunk(std::string_view event, json::Value chunk, const Reply& reply, std::string& out) override {
    const json::Value choice = chunk["choices"].first();
    if (!choice["delta"]["content"].escaped().empty()) take_logprobs(choice);
    if (const json::Value timings = chunk["timings"]; timings.is_object()) timings_ = timings.raw();
    if (const json::Value progress = chunk["prompt_progress"])
      envelope_.in_progress(out, json::Object().copy("prompt_progress", progress));
    BlockWriter::chunk(event, chunk, reply, out);
  }

  // Codex ignores comments, and strict clients refuse unknown events, so this is a real event that changes nothing.
  void keep_alive(std::string& out) override {
    if (current() && live()) return delta(*current(), "", out);
    envelope_.in_progress(out);
  }

  void end(const Reply& reply, std::string& out) override { finish(reply, out); }

  // An open item stays open: clients would take a closed one into their history, or run it.
  void fail(const Error& error, std::string& out) override { envelope_.fail(error, out); }

  std::string whole(std::string body, const Reply& reply) override {
    envelope_.mute();
    if (wants_logprobs_) {
      const json::Outline parsed = json::Outline::lenient(body);
      take_logprobs(parsed["choices"].first());
    }
    std::string no_events;
    return finish(reply, no_events);
  }

  [[nodiscard]] bool needs_event(const Error& error) const override { return error.fault() == Fault::overflow; }

 private:
  void opened(const Block& block, std::string& out) override {
    if (block.kind == Block::Kind::call) {
      const auto known = tools_.find(block.name);
      tool_ = known == tools_.end() ? ResponsesTool{.name = block.name} : known->second;
    }
    form_ = &form_of(block.kind);
    answered_ = answered_ || block.kind != Block::Kind::reasoning;
    if (live()) add_item(block, out);
  }

  void grew(const Block& block, std::string_view more, std::string& out) override {
    if (live()) delta(block, more, out);
  }

  void closed(const Block& block, bool cut, std::string& out) override {
    const std::string text = final_text(block);
    if (!live()) add_item(block, out);
    if (form_ == &custom_form || (form_ == &function_form && block.text.empty())) delta(block, text, out);
    if (!form_->text_event.empty()) {
      json::Object done = place(block).escaped(form_->text_member, text);
      if (form_ == &message_form) done.raw("logprobs", logprobs_.str());
      if (form_ == &function_form) done.escaped("name", tool_.name);
      envelope_.emit(form_->text_event, ".done", std::move(done), out);
    }
    if (has_part()) envelope_.emit(form_->part_event, ".done", place(block).raw("part", part(text)), out);
    const std::string finished = item(block, cut ? "incomplete" : "completed", text);
    envelope_.emit("output_item", ".done", json::Object().number("output_index", block.index).raw("item", finished),
                   out);
    envelope_.add_output(finished);
    logprobs_ = {};
  }

  [[nodiscard]] const Form& form_of(Block::Kind kind) const {
    if (kind == Block::Kind::text) return message_form;
    if (kind == Block::Kind::reasoning) return summarize_ ? summary_form : *reasoning_form_;
    if (tool_.kind == ResponsesTool::Kind::function) return function_form;
    return tool_.kind == ResponsesTool::Kind::custom ? custom_form : search_form;
  }

  // The other items are made of parsed arguments, so they are written once those are whole.
  [[nodiscard]] bool live() const { return form_ != &custom_form && form_ != &search_form; }
  [[nodiscard]] bool has_part() const { return !form_->part_type.empty(); }

  [[nodiscard]] std::string final_text(const Block& block) const {
    if (form_ == &custom_form) return custom_input(block.text);
    if (form_ == &search_form) return arguments_object(block.text);
    return form_ == &function_form && block.text.empty() ? "{}" : block.text;
  }

  [[nodiscard]] std::string item_id(const Block& block) const {
    return std::string(form_->id_prefix) + request_id() + "_" + std::to_string(block.index);
  }

  [[nodiscard]] json::Object place(const Block& block) const {
    json::Object out;
    out.escaped("item_id", item_id(block)).number("output_index", block.index);
    if (has_part()) out.number(form_->part_index, 0);
    return out;
  }

  [[nodiscard]] std::string part(std::string_view text) const {
    json::Object out;
    out.escaped("type", form_->part_type).escaped("text", text);
    if (form_ == &message_form) out.raw("annotations", "[]").raw("logprobs", logprobs_.str());
    return out.str();
  }

  [[nodiscard]] std::string item(const Block& block, std::string_view status, std::string_view text) const {
    json::Object out;
    out.escaped("id", item_id(block)).escaped("type", form_->type).escaped("status", status);
    const std::string parts = has_part() && status != "in_progress" ? "[" + part(text) + "]" : "[]";
    if (block.kind == Block::Kind::text) return out.escaped("role", "assistant").raw("content", parts).str();
    if (block.kind == Block::Kind::reasoning) {
      out.raw("summary", summarize_ ? parts : "[]").raw("content", summarize_ ? "[]" : parts);
      // Some clients replay only those items that have this member.
      return out.escaped("encrypted_content", block.index == 0 ? "plain" : translation::continued_reasoning).str();
    }
    out.escaped("call_id", block.call_id);
    if (form_ == &search_form) {
      return out.escaped("execution", "client").raw("arguments", text.empty() ? "{}" : json::unescape(text)).str();
    }
    if (!tool_.group.empty()) out.escaped("namespace", tool_.group);
    return out.escaped("name", tool_.name).escaped(form_->text_member, text).str();
  }

  void add_item(const Block& block, std::string& out) {
    const std::string empty = item(block, "in_progress", "");
    envelope_.emit("output_item", ".added", json::Object().number("output_index", block.index).raw("item", empty), out);
    if (has_part()) envelope_.emit(form_->part_event, ".added", place(block).raw("part", part("")), out);
  }

  void delta(const Block& block, std::string_view more, std::string& out) {
    json::Object event = place(block).escaped("delta", more);
    if (form_ == &message_form) {
      event.raw("logprobs", fresh_logprobs_.str());
      if (!fresh_logprobs_.empty()) logprobs_.raw(std::exchange(fresh_logprobs_, {}).elements());
    }
    if (wants_token_timings_ && !timings_.empty()) event.raw("timings", timings_);
    envelope_.emit(form_->text_event, ".delta", std::move(event), out);
  }

  void take_logprobs(json::Value choice) {
    for (const json::Value token : choice["logprobs"]["content"]) fresh_logprobs_.raw(token.raw());
  }

  std::string finish(const Reply& reply, std::string& out) {
    drain(reply, out);
    const bool cut = translation::was_cut(reply);
    if (!answered_ && !cut) {  // without an item, the turn would be missing from a replay
      open({.kind = Block::Kind::text}, out);
      close(false, out);
    }
    translation::ResponseEnd ending{.status = status_of(reply), .usage = translation::usage_object(reply.usage)};
    if (reply.filled_context()) {
      ending.error =
          translation::response_error(context_overflow("the context filled up before the reply was complete"));
    } else if (cut) {
      const std::string_view reason = reply.ran_out() ? "max_output_tokens" : "content_filter";
      ending.incomplete_details = json::Object().escaped("reason", reason).str();
    }
    json::Object beside;
    if (!timings_.empty()) beside.raw("timings", timings_);
    return envelope_.end(ending, out, std::move(beside));
  }

  translation::Envelope envelope_;
  ResponsesTools tools_;
  const Form* reasoning_form_;
  bool summarize_;
  bool wants_logprobs_;
  bool wants_token_timings_;

  bool answered_ = false;
  std::string timings_;               // the engine's latest
  const Form* form_ = &message_form;  // of the open item
  ResponsesTool tool_;                // of the open call
  json::Array logprobs_;              // of the open message
  json::Array fresh_logprobs_;        // not yet in a delta
};

}  // namespace

std::unique_ptr<ReplyWriter> responses_writer(const ResponsesRequest& request, std::string_view request_id,
                                              std::int64_t created_at, ResponseDone on_done, UnixClock clock) {
  translation::Envelope envelope(request, request_id, created_at, std::move(on_done), std::move(clock));
  if (request.purpose == Purpose::warm_up) return translation::warm_up_writer(request, std::move(envelope));
  if (request.purpose == Purpose::summary) return translation::compaction_writer(request, std::move(envelope));
  return std::make_unique<ResponsesWriter>(request, std::move(envelope));
}

}  // namespace warmline
