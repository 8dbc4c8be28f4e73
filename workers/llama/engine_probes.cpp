#include "workers/engine_probes.hpp"

#include "base/scope_exit.hpp"
#include "workers/llama/slot_probe.hpp"
#include "workers/llama/template_probe.hpp"

namespace warmline::workers {
namespace {

// A worker's probes save a slot, but restore none.
bool resumes_from_file(const llama::Client& engine, const Tokens& sample, const CallOptions& options) {
  const std::string file = "resumed";
  const TokenSpan saved = TokenSpan(sample).first(sample.size() - 1);
  std::size_t cached = 0;
  if_declined([&] {
    engine.prefill_afresh({.index = 0}, saved, options);
    engine.save(0, file, saved.size(), options);
    engine.scrub({.index = 1}, options);
    engine.restore(1, file, saved.size(), options);
    cached = engine.prefill({.index = 1}, sample, options).cached;
  });
  return cached == saved.size();
}

llama::SlotProfile probe_slots_in(const std::filesystem::path& folder, const llama::Client& engine,
                                  const llama::Capabilities& known, const Tokens& sample, const CallOptions& options) {
  const SnapshotFiles files(folder, Hasher("trial"));
  Pool pool(1);
  Staging staging(files, files, 0, pool);
  const ScopeExit remove_files([&pool] { pool.wind_down(); });
  return llama::probe_slots(engine, known, sample, &staging, options);
}

}  // namespace

std::vector<std::string_view> failed_probes(const HttpClient& http, const std::filesystem::path& snapshot_dir,
                                            const CallOptions& options) {
  const llama::Client engine(http);
  const json::Document props = engine.get("/props", options);
  const llama::Capabilities known{.slots = props["total_slots"].count().value_or(0),
                                  .may_shift = false,
                                  .context = props["default_generation_settings"]["n_ctx"].count().value_or(0),
                                  .chat = llama::probe_template(engine, options)};
  const Tokens sample = engine.tokenize("Any text of some dozen tokens will do.", true, options);
  const llama::SlotProfile slot = probe_slots_in(snapshot_dir, engine, known, sample, options);

  std::vector<std::string_view> failed;
  const auto require = [&](bool holds, std::string_view otherwise) {
    if (!holds) failed.push_back(otherwise);
  };
  require(known.slots == 2 && known.context > 0, "it does not report its slots");
  require(!slot.fingerprint.empty(), "it gives no logprobs");
  require(slot.rewinds_freely, "it does not reuse a prompt's start");
  require(slot.keeps_idle_slots, "it empties its idle slots");
  require(!slot.recalls(), "it keeps prompts in a RAM cache that was turned off");
  require(slot.sees_folder && resumes_from_file(engine, sample, options), "it cannot save and restore a slot");
  require(slot.exposes_text, "it hides its slots' text");
  require(known.chat.splices_answers && known.chat.splices_calls, "it does not render a message's text as it is");
  require(slot.reads_carrier, "it reads the special tokens in a message as plain text");
  return failed;
}

}  // namespace warmline::workers
