#include <fmt/format.h>
#include <fmt/ranges.h>

#include "transcript/key.hpp"
#include "workers/driver.hpp"
#include "workers/llama/option_probe.hpp"
#include "workers/llama/slot_probe.hpp"
#include "workers/llama_engine.hpp"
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
    profile.chat.options = probe_options(engine_, inputs.options);
    profile.chat.id = short_hash(fmt::format("{} {} {} {}", props["chat_template"].raw(), meta["n_vocab"].raw(),
                                             fmt::join(sample, ","), profile.chat.after_answer.text));
    const bool known =
        !instance.empty() && inputs.earlier.instance == instance && inputs.earlier.folder == inputs.folder;
    profile.slot = known ? inputs.earlier : probe_slots(engine_, profile, sample, inputs);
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
  [[nodiscard]] std::string adapters(const CallOptions& options) const {
    try {
      return std::string(engine_.get("/lora-adapters", options).root().raw());
    } catch (const EngineError&) {
      return "";
    }
  }

  LlamaEngine engine_;
};

}  // namespace

std::unique_ptr<Driver> llama_driver(HttpClient http) { return std::make_unique<LlamaDriver>(std::move(http)); }

}  // namespace warmline::workers
