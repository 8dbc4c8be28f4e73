#include "transcript/dialects/responses/quiet_writers.hpp"

#include <utility>

#include "transcript/dialects/responses/compaction.hpp"
#include "transcript/dialects/responses/summary_request.hpp"

namespace warmline::translation {
namespace {

class QuietWriter : public ReplyWriter {
 public:
  explicit QuietWriter(Envelope its_envelope) : envelope(std::move(its_envelope)) {}

  void begin(const Usage& /*known*/, std::string& out) override { envelope.begin(out); }
  void chunk(std::string_view /*event*/, json::Value /*chunk*/, const Reply& /*reply*/, std::string& /*out*/) override {
  }
  void keep_alive(std::string& out) override { envelope.in_progress(out); }
  void fail(const Error& error, std::string& out) override { envelope.fail(error, out); }
  [[nodiscard]] bool needs_event(const Error& error) const override { return error.fault() == Fault::overflow; }

 protected:
  Envelope envelope;
};

class WarmUpWriter final : public QuietWriter {
 public:
  WarmUpWriter(Envelope its_envelope, bool may_end_early)
      : QuietWriter(std::move(its_envelope)), may_end_early_(may_end_early) {}

  // Codex drops its connection, and the prefill with it, if a warm-up is not answered within 15 s.
  void keep_alive(std::string& out) override { may_end_early_ ? end({}, out) : QuietWriter::keep_alive(out); }

  void end(const Reply& reply, std::string& out) override {
    if (!std::exchange(has_ended_, true)) envelope.end(ending(reply.usage), out);
  }

  void fail(const Error& error, std::string& out) override {
    if (!has_ended_ || !may_end_early_) QuietWriter::fail(error, out);
  }

  std::string whole(std::string /*body*/, const Reply& reply) override {
    envelope.mute();
    std::string no_events;
    return envelope.end(ending(reply.usage), no_events);
  }

 private:
  // Some engines have to sample a token, which is thrown away.
  static ResponseEnd ending(Usage usage) {
    usage.completion = usage.reasoning = 0;
    return {.status = "completed", .usage = usage_object(usage)};
  }

  bool may_end_early_;
  bool has_ended_ = false;
};

class CompactionWriter final : public QuietWriter {
 public:
  CompactionWriter(Envelope its_envelope, std::optional<std::string> kept_items)
      : QuietWriter(std::move(its_envelope)), kept_items_(std::move(kept_items)) {}

  void end(const Reply& reply, std::string& out) override { finish(reply, out); }

  std::string whole(std::string /*body*/, const Reply& reply) override {
    envelope.mute();
    std::string no_events;
    if (!kept_items_) return finish(reply, no_events);
    json::Array output;
    if (!kept_items_->empty()) output.raw(*kept_items_);
    Usage usage = reply.usage;  // which this object must have
    usage.prompt = usage.prompt.value_or(0);
    usage.completion = usage.completion.value_or(0);
    json::Object compacted = envelope.heading("response.compaction");
    return compacted.raw("output", output.raw(item_of(reply)).str()).raw("usage", usage_object(usage)).str();
  }

 private:
  [[nodiscard]] std::string item_of(const Reply& reply) const {
    const std::string_view summary = summary_of(reply);
    if (summary.empty()) throw Error(502, "compaction_failed", "the model wrote no summary of the conversation");
    return compaction_item("cmp_" + envelope.request_id() + "_0", summary);
  }

  std::string finish(const Reply& reply, std::string& out) {
    const std::string item = item_of(reply);
    for (const char* step : {".added", ".done"})
      envelope.emit("output_item", step, json::Object().number("output_index", 0).raw("item", item), out);
    envelope.add_output(item);
    return envelope.end({.status = "completed", .usage = usage_object(reply.usage)}, out);
  }

  std::optional<std::string> kept_items_;
};

}  // namespace

std::unique_ptr<ReplyWriter> warm_up_writer(const ResponsesRequest& request, Envelope envelope) {
  return std::make_unique<WarmUpWriter>(std::move(envelope), request.may_end_early);
}

std::unique_ptr<ReplyWriter> compaction_writer(const ResponsesRequest& request, Envelope envelope) {
  return std::make_unique<CompactionWriter>(std::move(envelope), request.kept_items);
}

}  // namespace warmline::translation
