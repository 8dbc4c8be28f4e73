#include "tools/verify/examination.hpp"

#include <algorithm>
#include <array>
#include <cstdio>

#include <fmt/format.h>

#include "base/random_hex.hpp"
#include "base/readable.hpp"
#include "config/load.hpp"
#include "tools/verify/dialogue.hpp"
#include "tools/verify/script.hpp"

namespace warmline::verify {
namespace {

constexpr const char* continued = "continued";
constexpr const char* restored = "restored";
constexpr const char* moved = "moved";
constexpr const char* answer_spliced = "spliced answer";
constexpr const char* call_spliced = "spliced call";

// The conversation is prefilled about a dozen times.
constexpr double prefill_s = 2;
constexpr std::size_t usual_least_tokens = 512;
constexpr std::size_t usual_most_tokens = 8192;
constexpr std::size_t least_tokens = 256;
constexpr std::size_t most_turns = 5;
constexpr std::size_t noise_samples = 3;
constexpr std::size_t most_reply_tokens = 1024;
constexpr std::size_t question_tokens = 128;
constexpr std::size_t unknown_context = 4096;
constexpr std::size_t short_notes_bytes = 200;

// Seeds of the notes. The one after a conversation's gives its other prompt.
enum Seed : std::uint8_t { warm_up, gauge, rehearsal, timed, talk, short_talk = talk + 2 };

std::size_t prompt_tokens(const Answer& answer) { return answer.reply.usage.prompt.value_or(0); }

Cost cost_of(const char* name, const Answer& answer) {
  return {name, answer.seconds - answer.decoding_s.value_or(0), std::max<std::size_t>(prompt_tokens(answer), 1)};
}

Cost cost_of(const char* name, const Transfers& before, const Transfers& after) {
  return {name, after.seconds - before.seconds, 0, static_cast<std::size_t>(after.bytes - before.bytes)};
}

class Examination {
 public:
  Examination(PrivateServer& server, const std::vector<Worker>& workers, const Plan& plan)
      : server_(server),
        workers_(workers),
        home_(workers.front()),
        plan_(plan),
        api_(server, plan.model, home_, plan.template_options),
        context_(home_.context == 0 ? unknown_context : home_.context),
        reply_tokens_(std::min(context_ / 12, most_reply_tokens)),
        // An attached engine may have cached an earlier run.
        heading_(home_.is_launched ? "" : fmt::format("Notes {}.\n", random_hex(4))) {
    for (const char* name : {continued, restored, moved, answer_spliced, call_spliced})
      report_.checks.push_back({.name = name, .note = "not reached"});
  }

  Report run() {
    try {
      examine_all();
    } catch (const Refused& refusal) {
      fmt::print(stderr, "{}\n", refusal.what());
      report_.checks.push_back({"requests", Verdict::failed, fmt::format("while {}, {}", step_, refusal.summary)});
    }
    return std::move(report_);
  }

 private:
  // A turn of the long conversation, and the check that it is for.
  struct Subject {
    const char* check;
    std::size_t turn;
    Origin origin;
  };

  void begin(const char* step) {
    step_ = step;
    fmt::print(stderr, "... {}\n", step);
  }

  void record(Check check) { *std::ranges::find(report_.checks, check.name, &Check::name) = std::move(check); }
  void skip(const char* check, std::string reason) { record({check, Verdict::skipped, std::move(reason)}); }

  [[nodiscard]] Chat opening(std::uint32_t seed, std::size_t bytes) const {
    return {{message("user", heading_ + notes(seed, bytes) + question(0))}};
  }

  void examine_all() {
    if (workers_.size() > 1) server_.drain(workers_.back());
    choose_size();
    const std::optional<std::string> obstacle =
        api_.gives_references() ? measure_noise() : "this kind of engine cannot be asked for a fresh prefill";
    // llama-server tells how much of any turn was decoding.
    if (obstacle || !api_.takes_text()) time_first_tokens();
    if (obstacle) {
      for (Check& check : report_.checks) check.note = *obstacle;
      return;
    }
    Dialogue dialogue(api_, opening(talk, bytes_));
    const std::vector<Subject> subjects = converse(dialogue);
    begin("prefilling the same prompts afresh");
    server_.forget();
    for (const Subject& subject : subjects) compare(dialogue, subject);
    begin("splicing the template");
    check_splice(answer_spliced, false);
    check_splice(call_spliced, true);
  }

  void choose_size() {
    begin("timing a short prompt");
    constexpr std::size_t gauge_bytes = 600;
    const Answer first = api_.first_token(opening(warm_up, short_notes_bytes));
    const Answer second = api_.first_token(opening(gauge, short_notes_bytes + gauge_bytes));
    const bool has_counts = prompt_tokens(second) > prompt_tokens(first);
    const std::size_t added = has_counts ? prompt_tokens(second) - prompt_tokens(first) : gauge_bytes / bytes_per_token;
    const std::size_t room = context_ - std::min(context_, most_turns * (reply_tokens_ + question_tokens));
    const auto affordable =
        static_cast<std::size_t>(prefill_s * static_cast<double>(prompt_tokens(second)) / second.seconds);
    const std::size_t tokens =
        plan_.tokens.value_or(std::min(std::clamp(affordable, usual_least_tokens, usual_most_tokens), room));
    if (room < least_tokens)
      throw config::ConfigError(fmt::format("a context of {} tokens is too short to verify", grouped(context_)));
    if (tokens < least_tokens || tokens > room)
      throw config::ConfigError(fmt::format("--tokens must be from {} to {} with this context", least_tokens, room));
    // The two texts are cut at sentences, so their lengths are not quite what was asked for.
    bytes_ = tokens *
             (notes(gauge, short_notes_bytes + gauge_bytes).size() - notes(warm_up, short_notes_bytes).size()) / added;
  }

  // The engine continues raw prompts from its own cache, as a conversation would, and then prefills each afresh.
  // Returns what keeps it from that.
  std::optional<std::string> measure_noise() {
    begin("measuring the engine's own noise");
    server_.forget();
    try {
      Dialogue dialogue(api_, opening(rehearsal, bytes_));
      std::vector<Prompt> prompts{api_.render(dialogue.chat())};
      for (std::size_t turn = 0;; ++turn) {
        Answer answer = api_.complete(prompts.back(), Cache::used);
        if (answer.positions.empty()) return "the engine gives no logprobs";
        answer.reply.content = "Yes.";  // for the template, which a raw reply may not suit
        dialogue.hear({std::move(answer)});
        if (turn == noise_samples) break;
        dialogue.say(question(turn + 1));
        Prompt next = prompts.back();
        for (const Prompt& part : {api_.sampled(dialogue.turns().back().answer),
                                   dialogue.after_reply(turn, dialogue.chat().messages.size()).value_or(Prompt())})
          next.insert(next.end(), part.begin(), part.end());
        prompts.push_back(std::move(next));
      }
      for (std::size_t turn = 1; turn < prompts.size(); ++turn) {
        const Answer& answer = dialogue.turns()[turn].answer;
        report_.noise.engine_reuses |=
            4 * answer.reply.usage.cached.value_or(0) >= 3 * prompt_tokens(dialogue.turns()[turn - 1].answer);
        known_prompt_ = prompts[turn];
        known_answer_ = api_.complete(known_prompt_, Cache::bypassed);
        add_noise(answer);
      }
    } catch (const Refused& refusal) {
      if (refusal.status >= 500 && refusal.status != 501) throw;
      fmt::print(stderr, "{}\n", refusal.what());
      return "the engine cannot give a fresh prefill to compare with: " + refusal.summary;
    }
    return std::nullopt;
  }

  void add_noise(const Answer& to_known_prompt) {
    if (const auto sample = distance(to_known_prompt, known_answer_)) report_.noise.samples.push_back(*sample);
  }

  void time_first_tokens() {
    begin("timing a cold and a warm turn");
    Chat chat = opening(timed, bytes_);
    report_.costs.push_back(cost_of("cold turn", api_.first_token(chat)));
    chat.messages.insert(chat.messages.end(), {message("assistant", "Yes."), message("user", question(1))});
    report_.costs.push_back(cost_of("warm turn", api_.first_token(chat)));
  }

  // Returns the turn's number.
  std::size_t take_turn(Dialogue& dialogue, const char* cost) {
    const std::size_t turn = dialogue.turns().size();
    if (turn > 0) dialogue.say(question(turn));
    dialogue.hear(api_.chat(dialogue.chat(), reply_tokens_));
    const Answer& answer = dialogue.turns().back().answer;
    if (cost != nullptr && api_.takes_text()) report_.costs.push_back(cost_of(cost, answer));
    return turn;
  }

  std::vector<Subject> converse(Dialogue& dialogue) {
    begin("continuing a conversation");
    server_.forget();
    take_turn(dialogue, "cold turn");
    std::vector<Subject> subjects{{continued, take_turn(dialogue, "warm turn"), Origin::memory}};
    if (home_.has_snapshots) {
      subjects.push_back({restored, restore(dialogue), Origin::snapshot});
    } else {
      skip(restored, api_.takes_text() ? plan_.why_no_snapshots : "this kind of engine has no snapshots");
    }
    if (workers_.size() == 1 && !(home_.is_launched && home_.has_snapshots)) {
      skip(moved, "there is no second worker");
      return subjects;
    }
    subjects.push_back(move(dialogue));
    // Another process may have other devices, and round otherwise.
    add_noise(api_.complete(known_prompt_, Cache::bypassed));
    return subjects;
  }

  std::size_t restore(Dialogue& dialogue) {
    begin("saving and restoring it");
    const Transfers saves = server_.transfers("save");
    server_.drain(home_);
    const Cost save = cost_of("save", saves, server_.transfers("save"));
    if (save.bytes > 0) report_.costs.push_back(save);
    server_.resume(home_);
    const std::size_t turn = return_from_disk(dialogue);
    const Turn& taken = dialogue.turns().back();
    if (save.bytes == 0 || taken.source == "snapshot" || is_failed_restore(taken.miss)) return turn;
    // A server passes a snapshot over if it has found a prefill to be quicker. A new one has timed neither.
    begin("restoring it after a restart, since a prefill was preferred");
    server_.restart();
    if (workers_.size() > 1) server_.drain(workers_.back());
    return return_from_disk(dialogue);
  }

  std::size_t return_from_disk(Dialogue& dialogue) {
    api_.overwrite_slots(home_.slots);
    const Transfers restores = server_.transfers("restore");
    const std::size_t turn = take_turn(dialogue, nullptr);
    const Cost restore = cost_of("restore", restores, server_.transfers("restore"));
    if (dialogue.turns().back().source == "snapshot")
      report_.costs.insert(report_.costs.end(), {restore, cost_of("restored turn", dialogue.turns().back().answer)});
    return turn;
  }

  Subject move(Dialogue& dialogue) {
    begin(workers_.size() > 1 ? "moving it to another worker" : "moving it to a new process of the engine");
    // Attached engines may have different files or builds, and then share no snapshot.
    const bool needs_snapshot = home_.is_launched && home_.has_snapshots;
    if (needs_snapshot) {
      server_.restart();
    } else {
      server_.resume(workers_.back());
    }
    if (workers_.size() > 1) server_.drain(home_);
    const std::size_t turn = take_turn(dialogue, nullptr);
    const bool has_snapshot = dialogue.turns().back().source == "snapshot";
    return {moved, turn, needs_snapshot || has_snapshot ? Origin::snapshot : Origin::prefill_ahead};
  }

  struct Reference {
    Answer fresh;
    Distances distances;
  };

  std::optional<Reference> reference_for(const Dialogue& dialogue, std::size_t turn, const Chat& other_opening) {
    const std::optional<Prompt> prompt = dialogue.prompt_of(turn);
    const std::optional<Prompt> other = dialogue.reopened(other_opening).prompt_of(turn);
    if (!prompt || !other) return std::nullopt;
    Answer fresh = api_.complete(*prompt, Cache::bypassed);
    const Distances distances{distance(dialogue.turns()[turn].answer, fresh),
                              distance(api_.complete(*other, Cache::bypassed), fresh)};
    return Reference{std::move(fresh), distances};
  }

  void compare(const Dialogue& dialogue, const Subject& subject) {
    const Turn& turn = dialogue.turns()[subject.turn];
    const std::optional<Reference> reference = reference_for(dialogue, subject.turn, opening(talk + 1, bytes_));
    if (!reference) return skip(subject.check, "the template does not show where a reply ends");
    const CachedTurn facts{.origin = subject.origin,
                           .source = turn.source,
                           .miss = turn.miss,
                           .cached = turn.answer.reply.usage.cached,
                           .prompt = prompt_tokens(turn.answer),
                           .earlier_prompt = prompt_tokens(dialogue.turns()[subject.turn - 1].answer)};
    record(judge(subject.check, facts, reference->distances, report_.noise));
  }

  // The second turn is prefilled whole where the engine can, so that a wrong cache does not pass for a wrong splice.
  void check_splice(const char* check, bool has_tools) {
    const auto opened = [&](std::uint32_t seed) {
      const std::string request = has_tools ? std::string(tool_request) : question(0);
      return Chat{
          {message("system", system_text), message("user", heading_ + notes(seed, short_notes_bytes) + request)},
          has_tools};
    };
    Dialogue dialogue(api_, opened(short_talk));
    try {
      dialogue.hear(api_.chat(dialogue.chat(), reply_tokens_));
    } catch (const Refused& refusal) {
      if (refusal.status != 400) throw;
      return skip(check, has_tools ? "the engine refuses tools" : "the engine refuses a system message");
    }
    const Reply& first = dialogue.turns().front().answer.reply;
    if (!first.complete())
      return skip(check, fmt::format("the model did not end its reply in {} tokens", reply_tokens_));
    if (has_tools && first.calls.empty()) return skip(check, "the model called no tool");
    dialogue.say(question(1));
    dialogue.hear(api_.chat(dialogue.chat(), reply_tokens_, Cache::bypassed));
    const Turn& turn = dialogue.turns().back();
    if (!turn.is_spliced) return skip(check, "nothing is spliced: the continuation is faithful");
    server_.forget();
    const std::optional<Reference> reference = reference_for(dialogue, 1, opened(short_talk + 1));
    if (!reference) return skip(check, "the template does not show where a reply ends");
    SplicedTurn facts{prompt_tokens(turn.answer), prompt_tokens(reference->fresh)};
    if (!turn.answer.prompt.empty() && !reference->fresh.prompt.empty())
      facts.has_expected_text = turn.answer.prompt == reference->fresh.prompt;
    record(judge(check, facts, reference->distances, report_.noise));
  }

  PrivateServer& server_;
  const std::vector<Worker>& workers_;
  const Worker& home_;
  const Plan& plan_;
  EngineApi api_;
  const std::size_t context_;
  const std::size_t reply_tokens_;
  const std::string heading_;
  const char* step_ = "starting";
  std::size_t bytes_ = 0;  // of the long conversations' notes
  Prompt known_prompt_;
  Answer known_answer_;  // to that, prefilled afresh
  Report report_;
};

}  // namespace

Report examine(PrivateServer& server, const std::vector<Worker>& workers, const Plan& plan) {
  return Examination(server, workers, plan).run();
}

}  // namespace warmline::verify
