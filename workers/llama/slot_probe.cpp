#include "workers/llama/slot_probe.hpp"

#include <algorithm>
#include <numeric>
#include <random>

#include <fmt/format.h>
#include <sys/stat.h>

#include "transcript/json/text.hpp"
#include "workers/llama/media.hpp"
#include "workers/snapshots/slot_file.hpp"

namespace warmline::workers::llama {
namespace {

// The tokens of a trial prompt, and how many of them its rival shares. An engine sends the rival to the same slot if
// that is over a tenth, and moves the slot to its RAM cache if it is under a half.
constexpr std::size_t trial_tokens = 12;
constexpr std::size_t shared_tokens = 4;

class SlotProbe {
 public:
  SlotProbe(const Client& engine, const Capabilities& known, const Tokens& sample, Staging* staging,
            const CallOptions& options)
      : engine_(engine), known_(known), sample_(sample), staging_(staging), options_(options) {}

  // Some engines decline some steps: an embedding server, or one without --slot-save-path.
  SlotProfile run() {
    choose_slots();
    SlotProfile found;
    if_declined([&] { found.fingerprint = fingerprint(Client::completion_body(slot_, sample_)); });
    if_declined([&] { found.rewinds_freely = rewinds_freely(); });
    if_declined([&] { found.shifts = found.rewinds_freely && known_.may_shift && shifts(); });
    if_declined([&] { found.exposes_text = keeps_text(); });
    if_declined([&] { found.reads_carrier = !found.exposes_text || reads_carrier(found.rewinds_freely); });
    if_declined([&] { found.names_stops = names_stops(); });
    if_declined([&] { found.keeps_idle_slots = known_.slots < 2 || keeps_idle_slots(); });
    if_declined([&] { found.ram_cache = ram_cache(found.keeps_idle_slots); });
    if_declined([&] { found.mixes_adapters = found.ram_cache != RamCache::none && mixes_adapters(); });
    const auto refusal = staging_ == nullptr ? std::nullopt : if_declined([&] { measure_files(found); });
    found.fails_to_save = refusal && refusal->status() != 501 && !found.fingerprint.empty();
    found.sees_folder = found.sees_folder && !refusal;
    if (known_.reads_images) if_declined([&] { found.sight = sight(); });
    if (found.rewinds_freely || found.fingerprint.empty()) return found;
    if_declined([&] { found.micro_batch = micro_batch(); });
    if (found.sees_folder) if_declined([&] { found.restores_checkpoints = restores_checkpoints(); });
    return found;
  }

 private:
  void choose_slots() {
    std::vector<std::size_t> order(std::max<std::size_t>(known_.slots, 2));
    std::iota(order.begin(), order.end(), 0);
    if_declined([&] {
      const json::Document slots = engine_.get("/slots", options_);
      std::vector<std::optional<std::size_t>> unused;
      for (const json::Value state : slots.root()) {
        if (!state["id_task"].count()) unused.push_back(state["id"].count());
      }
      std::ranges::stable_partition(order, [&](std::size_t id) { return std::ranges::count(unused, id) > 0; });
    });
    slot_.index = order[0];
    other_slot_.index = order[1];
  }

  // Nothing that the engine reports names its weights, but their logprobs do. They show the KV types too.
  [[nodiscard]] std::string fingerprint(json::Object body) const {
    body.number("n_predict", 1).number("n_probs", 16).number("temperature", 0).flag("cache_prompt", false);
    const json::Document reply = engine_.post("/completion", body.str(), options_);
    std::string print;
    for (const json::Value token : reply["completion_probabilities"].first()["top_logprobs"]) {
      print += fmt::format("{}:{:.5f} ", token["id"].raw(), token["logprob"].number().value_or(0));
    }
    return print;
  }

  [[nodiscard]] std::string sight() const {
    const std::string message =
        fmt::format(R"({{"messages":[{{"role":"user","content":[{}]}}]}})", sample_image_part());
    static_cast<void>(engine_.count_chat(message, options_));
    json::Object prompt;
    prompt.escaped("prompt_string", known_.media_marker + "It shows");
    prompt.raw("multimodal_data", json::Array().raw(json::quote(sample_image())).str());
    return fingerprint(Client::completion_body(slot_, prompt.str()));
  }

  // An engine ends a batch where it takes a checkpoint: a few tokens before a prompt's end, and a micro-batch before
  // that. Most have the usual size, so a longer prompt is seldom needed.
  [[nodiscard]] std::size_t micro_batch() const {
    constexpr std::size_t largest = 8192;
    for (std::size_t size = router::usual_micro_batch; size <= largest && size + trial_tokens < known_.context;
         size *= 2) {
      const Tokens tokens(size + trial_tokens, Client::scrub_token);
      std::vector<std::size_t> ends = engine_.prefill_afresh(slot_, tokens, options_).batch_ends;
      std::erase_if(ends, [&](std::size_t end) { return end == 0 || end >= tokens.size(); });
      if (ends.empty() || ends.back() < size) break;  // it takes none
      if (ends.size() > 1) return ends.back() - ends[ends.size() - 2];
    }
    return router::usual_micro_batch;
  }

  [[nodiscard]] bool restores_checkpoints() {
    Tokens tokens = start_trial();
    const SharedFile file = staging_->on_disk(0);
    const std::string name = file->name();
    engine_.save(slot_.index, name, tokens.size(), options_);
    engine_.scrub(slot_, options_);
    engine_.restore(slot_.index, name, tokens.size(), options_);
    tokens.back() = Client::scrub_token;
    return finds(slot_, tokens);
  }

  // The slot holds the sample.
  [[nodiscard]] bool rewinds_freely() const {
    const std::size_t kept = sample_.size() / 2;
    Tokens tokens(sample_.begin(), sample_.begin() + static_cast<std::ptrdiff_t>(kept));
    tokens.push_back(Client::scrub_token);
    return engine_.prefill(slot_, tokens, options_).cached == kept;
  }

  // A run of the length that the engine's manual advises moves one token towards the start. More than one token
  // stays before it: build 9222 never erases a checkpoint of a single token, and would start later prompts from it.
  [[nodiscard]] bool shifts() {
    constexpr std::size_t advised_run = 256;
    Tokens tokens(shared_tokens + 1 + std::min(advised_run + 1, known_.context / 2));
    std::ranges::generate(tokens, [this] { return draw(); });
    tokens[shared_tokens] = Client::scrub_token;
    engine_.prefill_afresh(slot_, tokens, options_);
    tokens.erase(tokens.begin() + shared_tokens);
    tokens.push_back(draw());
    return engine_.reuse_by_shifting(slot_, tokens, options_) > tokens.size() / 2;
  }

  // Some builds have the field in /slots, but empty it when a reply ends.
  [[nodiscard]] bool keeps_text() const {
    json::Object body = Client::completion_body(slot_, TokenSpan(sample_).last(3));
    body.number("n_predict", 4).number("temperature", 0).flag("ignore_eos", true).flag("cache_prompt", false);
    static_cast<void>(engine_.post("/completion", body.str(), options_));
    const json::Document slots = engine_.get("/slots", options_);
    for (const json::Value state : slots.root()) {
      if (state["id"].count() == slot_.index) return !state["generated"].escaped().empty();
    }
    return false;
  }

  // Equal text is not enough: an engine may read the special tokens in a message as plain text. So the wanted tokens
  // go into the slot, and a chat request with a carrier must continue them.
  [[nodiscard]] bool reads_carrier(bool rewinds) const {
    json::Object chat;
    chat.raw("messages", fmt::format("[{}]", splice::message("user", "a" + known_.chat.after_answer.text + "b")));
    const Tokens wanted = engine_.tokenize(engine_.render(chat.str(), options_), true, options_);
    if (wanted.size() < 2) return false;
    engine_.prefill_afresh(slot_, TokenSpan(wanted).first(wanted.size() - 1), options_);
    const Prefilled read = engine_.prefill_chat(slot_, std::move(chat), options_);
    // Some builds take a model that cannot rewind back to a checkpoint for no reason.
    return read.cached + read.evaluated == wanted.size() && (read.evaluated == 1 || !rewinds);
  }

  [[nodiscard]] bool names_stops() const {
    json::Object chat;
    chat.raw("messages", fmt::format("[{}]", splice::message("user", "a"))).raw("logit_bias", R"([["a",1000]])");
    chat.number("id_slot", slot_.index).number("max_tokens", 1).flag("cache_prompt", false).flag("verbose", true);
    return engine_.post("/v1/chat/completions", chat.str(), options_)["__verbose"]["stopping_word"].is_string();
  }

  // Leaves a new trial prompt in the slot. It is random, since the RAM cache may still have an earlier probe's.
  [[nodiscard]] Tokens start_trial() {
    Tokens tokens(trial_tokens);
    std::ranges::generate(tokens, [this] { return draw(); });
    engine_.prefill_afresh(slot_, tokens, options_);
    return tokens;
  }

  // Whether the engine still has `tokens`, which grow by one.
  [[nodiscard]] bool finds(SlotRef slot, Tokens& tokens) {
    tokens.push_back(draw());
    return engine_.prefill(slot, tokens, options_).cached > shared_tokens;
  }

  [[nodiscard]] bool keeps_idle_slots() {
    Tokens tokens = start_trial();
    engine_.scrub(other_slot_, options_);
    return finds(slot_, tokens);
  }

  [[nodiscard]] RamCache ram_cache(bool keeps_slots) {
    Tokens tokens = start_trial();
    engine_.scrub(slot_, options_);
    if (finds(slot_, tokens)) {
      engine_.prefill_afresh(slot_, TokenSpan(tokens).first(1), options_);
      return finds(slot_, tokens) ? RamCache::always : RamCache::at_fork;
    }
    if (!keeps_slots) return RamCache::unpinned;  // that is where the slots go
    Tokens rival = tokens;
    rival[shared_tokens] = Client::scrub_token;
    engine_.prefill({.index = SlotRef::any}, rival, options_);
    return finds({.index = SlotRef::any}, tokens) ? RamCache::unpinned : RamCache::none;
  }

  // One adapter's prompt is pushed into the RAM cache, and another adapter asks for it.
  [[nodiscard]] bool mixes_adapters() {
    if (!engine_.get("/lora-adapters", options_).root().first()["path"]) return false;
    const SlotRef first{SlotRef::any, R"([{"id":0,"scale":0.5}])"};
    const SlotRef second{SlotRef::any, R"([{"id":0,"scale":0.25}])"};
    Tokens tokens(trial_tokens);
    std::ranges::generate(tokens, [this] { return draw(); });
    engine_.prefill_afresh(first, tokens, options_);
    Tokens rival = tokens;
    rival[shared_tokens] = Client::scrub_token;
    engine_.prefill(second, rival, options_);
    return finds(second, tokens);
  }

  // Prompts this short have no checkpoints, so two files give the size of a state and of a token.
  void measure_files(SlotProfile& found) const {
    const auto save = [&](const StagedFile& file, std::size_t tokens) {
      engine_.prefill_afresh(slot_, Tokens(tokens, Client::scrub_token), options_);
      return engine_.save(slot_.index, file.name(), tokens, options_).bytes;
    };
    const SharedFile file = staging_->on_disk(0);
    found.state_bytes = save(*file, 1);
    found.sees_folder = plain_size(file->path()) == found.state_bytes && read_file_of_engine(*file, found);
    if (!found.sees_folder) return;
    found.token_bytes = std::max(save(*staging_->on_disk(0), 2), found.state_bytes) - found.state_bytes;
    if (const SharedFile in_memory = staging_->max_memory() > 0 ? staging_->in_memory(0) : nullptr)
      if_declined([&] { found.sees_memory = save(*in_memory, 1) > 0 && plain_size(in_memory->path()); });
  }

  static bool read_file_of_engine(const StagedFile& file, SlotProfile& found) {
    try {
      const Descriptor fd = open_plain(file.path(), O_RDONLY);
      struct stat status{};
      found.is_other_user = ::fstat(fd.get(), &status) == 0 && status.st_uid != ::geteuid() && status.st_uid != 0;
      // An unknown layout shows its types and its number of slots at least in its size.
      const std::string format = read_slot_file(found.state_bytes, std::bind_front(read_at, std::cref(fd))).format;
      found.format = fmt::format("{} bytes, {}", found.state_bytes, format);
      return true;
    } catch (const std::runtime_error&) {
      return false;
    }
  }

  // The sample's first token may be a start token.
  [[nodiscard]] Token draw() {
    return sample_[std::uniform_int_distribution<std::size_t>(1, sample_.size() - 1)(random_)];
  }

  const Client& engine_;
  const Capabilities& known_;
  const Tokens& sample_;
  Staging* staging_;
  const CallOptions& options_;
  SlotRef slot_;
  SlotRef other_slot_;
  std::minstd_rand random_{std::random_device()()};
};

}  // namespace

SlotProfile probe_slots(const Client& engine, const Capabilities& known, const Tokens& sample, Staging* staging,
                        const CallOptions& options) {
  if (sample.size() < trial_tokens) throw declined("/tokenize gave too few tokens");
  return SlotProbe(engine, known, sample, staging, options).run();
}

}  // namespace warmline::workers::llama
