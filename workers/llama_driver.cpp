#include <fmt/format.h>

#include "transcript/key.hpp"
#include "workers/driver.hpp"
#include "workers/llama_engine.hpp"
#include "workers/snapshot_files.hpp"
#include "workers/template_probe.hpp"

namespace warmline::workers {
namespace {

constexpr std::string_view probe_text =
    "Seven quiet ferries cross the fjord at 4:15, while def f(x): return x**2 + 1. Naïve 東京 owls ask: why?";

std::string short_hash(std::string_view text) { return Hasher("warmline profile")(text).hex(); }

class LlamaDriver final : public Driver {
 public:
  explicit LlamaDriver(HttpClient http) : engine_(std::move(http)) {}

  [[nodiscard]] std::string check(const CallOptions& options) const override { return engine_.instance(options); }
  [[nodiscard]] const LlamaEngine* engine() const override { return &engine_; }

  [[nodiscard]] Profile probe(const ProbeInputs& inputs) const override {
    const std::string instance = engine_.instance(inputs.options);
    const JsonReply props = engine_.get("/props", inputs.options);
    const JsonReply models = engine_.get("/v1/models", inputs.options);
    const json::Value meta = models["data"].first()["meta"];
    const Tokens sample = engine_.tokenize(probe_text, true, inputs.options);

    Profile profile{.engine = "llama", .build = props["build_info"].text(), .model = inputs.model};
    profile.slots = props["total_slots"].count().value_or(1);
    profile.context = props["default_generation_settings"]["n_ctx"].count().value_or(0);
    profile.chat = probe_template(engine_, inputs.options);
    profile.chat.id = short_hash(fmt::format("{} {} {} {}", props["chat_template"].raw(), meta["n_vocab"].raw(),
                                             fmt::join(sample, ","), profile.chat.after_answer.text));
    const bool known =
        !instance.empty() && inputs.earlier.instance == instance && inputs.earlier.folder == inputs.folder;
    profile.slot = known ? inputs.earlier : probe_slot(sample, inputs);
    profile.slot.instance = instance;
    profile.slot.folder = inputs.folder;
    if (!profile.slot.fingerprint.empty()) {
      profile.identity =
          short_hash(fmt::format("{} {} {} {} {} {}", profile.slot.fingerprint, profile.chat.id, profile.build,
                                 meta["n_params"].raw(), meta["size"].raw(), adapters(inputs.options)));
    }
    return profile;
  }

 private:
  // Runs one step that some engines do not support: an embedding server, or one without --slot-save-path.
  template <typename Step>
  static bool supports(Step step) {
    try {
      return step();
    } catch (const EngineError&) {
      return false;
    }
  }

  [[nodiscard]] std::string adapters(const CallOptions& options) const {
    std::string list;
    supports([&] { return !(list = engine_.get("/lora-adapters", options).root().raw()).empty(); });
    return list;
  }

  // A slot that nobody has used, if there is one.
  [[nodiscard]] SlotRef spare_slot(const CallOptions& options) const {
    SlotRef spare;
    supports([&] {
      const JsonReply slots = engine_.get("/slots", options);
      for (const json::Value state : slots.root()) {
        if (!state["id_task"].count()) spare.index = state["id"].count().value_or(0);
      }
      return true;
    });
    return spare;
  }

  [[nodiscard]] SlotProfile probe_slot(Tokens tokens, const ProbeInputs& inputs) const {
    const CallOptions& options = inputs.options;
    const SlotRef slot = spare_slot(options);
    SlotProfile found;
    supports([&] { return !(found.fingerprint = fingerprint(slot, tokens, options)).empty(); });
    found.rewinds_freely = supports([&] {
      const std::size_t kept = tokens.size() / 2;
      tokens.resize(kept);
      tokens.push_back(LlamaEngine::scrub_token);
      return engine_.prefill(slot, tokens, options).cached == kept;
    });
    found.exposes_text = supports(
        [&] { return keeps_text(slot, TokenSpan(tokens).last(std::min<std::size_t>(tokens.size(), 3)), options); });
    found.sees_folder = inputs.files != nullptr && supports([&] {
                          const std::string name = inputs.files->staging_name();
                          engine_.scrub(slot, options);
                          engine_.save(slot.index, name, 1, options);
                          const bool seen = inputs.files->exists(name);
                          inputs.files->remove(name);
                          return seen;
                        });
    return found;
  }

  // Some builds have the field in /slots, but empty it when a reply ends.
  [[nodiscard]] bool keeps_text(SlotRef slot, TokenSpan tokens, const CallOptions& options) const {
    json::Object body = LlamaEngine::completion_body(slot, tokens);
    body.raw("logit_bias", R"([["a",1000]])");  // left to itself, a model may end at once, which leaves no text
    body.number("n_predict", 4).number("temperature", 0).flag("ignore_eos", true).flag("cache_prompt", false);
    static_cast<void>(engine_.post("/completion", body.str(), options));
    const JsonReply slots = engine_.get("/slots", options);
    for (const json::Value state : slots.root()) {
      if (state["id"].count() == slot.index) return !state["generated"].escaped().empty();
    }
    return false;
  }

  // Nothing that the engine reports names its weights, but their logprobs do. They show the KV types too.
  [[nodiscard]] std::string fingerprint(SlotRef slot, TokenSpan tokens, const CallOptions& options) const {
    json::Object body = LlamaEngine::completion_body(slot, tokens);
    body.number("n_predict", 1).number("n_probs", 16).number("temperature", 0).flag("cache_prompt", false);
    const JsonReply reply = engine_.post("/completion", body.str(), options);
    std::string print;
    for (const json::Value token : reply["completion_probabilities"].first()["top_logprobs"]) {
      print += fmt::format("{}:{:.5f} ", token["id"].raw(), token["logprob"].number().value_or(0));
    }
    return print;
  }

  LlamaEngine engine_;
};

}  // namespace

std::unique_ptr<Driver> llama_driver(HttpClient http) { return std::make_unique<LlamaDriver>(std::move(http)); }

}  // namespace warmline::workers
