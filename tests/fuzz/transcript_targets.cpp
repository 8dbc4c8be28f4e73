#include <functional>
#include <ranges>
#include <span>

#include <simdjson.h>

#include "tests/fuzz/targets.hpp"
#include "tests/router/conversation.hpp"
#include "tests/transcript/paging_support.hpp"
#include "transcript/dialects/callable_tools.hpp"
#include "transcript/dialects/chat_writer.hpp"
#include "transcript/dialects/loose_tools.hpp"
#include "transcript/dialects/messages_writer.hpp"
#include "transcript/dialects/responses/summary_request.hpp"
#include "transcript/dialects/responses/warm_up.hpp"
#include "transcript/dialects/responses/writer.hpp"
#include "transcript/json/digest.hpp"
#include "transcript/mending.hpp"
#include "transcript/request_fields.hpp"
#include "transcript/stream/model_renamer.hpp"
#include "transcript/stream/resumed_reply.hpp"
#include "transcript/stream/sse.hpp"
#include "transcript/stream/stop_finder.hpp"
#include "transcript/stream/whole_completion.hpp"

namespace warmline::fuzz {
namespace {

constexpr std::size_t depth = 32;

bool is_json(std::string_view text) { return static_cast<bool>(json::Outline::lenient(text).root()); }

bool accepts(const std::function<void()>& parse) {
  try {
    parse();
    return true;
  } catch (const Error& error) {
    promise(error.status() >= 400 && error.status() < 500, "bad input is the client's fault");
    promise(is_json(openai_error(error)) && is_json(messages_error(error)), "a refusal is JSON");
    return false;
  }
}

struct Translated {
  std::string chat_body;
  std::string loaded_tools;
};

// The way of a request, from its bytes to the worker's, twice.
void serve(std::string_view input, const std::function<Translated(json::Value)>& translate) {
  static const DriftRules rules({std::string(date_line_pattern)}, {"<note>.*?</note>"}, true);
  router::Gateway gateway{.rules = rules};
  std::string text(input);
  Translated request;
  if (!accepts([&] { request = translate(json::Outline::repairing(text, depth).root()); })) return;
  promise(is_json(request.chat_body), "a translation is JSON");
  const json::Outline chat(request.chat_body);
  if (!accepts([&] { canonicalize(Transcript(chat.root(), 1000), gateway.hasher, rules, "t", "m"); })) return;
  std::optional<std::size_t> budget = 9;
  const FieldRules model{R"({"chat_template_kwargs":{"enable_thinking":false},"stop":null})", R"({"a":{"b":1}})"};
  const std::string with_preset =
      with_fields(chat.root(), model, {.caps = R"({"n_predict":7})"}, &budget).value_or(request.chat_body);
  promise(json::Outline(with_preset)["max_tokens"].number().value_or(8) <= 7, "no request gets round a cap");

  const router::Served first = gateway.send(request.chat_body, Reply{.content = "Yes.", .finish_reason = "stop"});
  const router::Served again = gateway.send(request.chat_body);
  promise(first.key == again.key && first.messages == again.messages, "a repeated request is served the same bytes");
  const std::array<std::string_view, 1> runs{first.messages};
  promise(is_json("[" + fold_system_messages(runs) + "]"), "folded messages are JSON");
  promise(is_json(with_callable_tools(chat.root(), request.loaded_tools).value_or("{}")), "callable tools are JSON");
  promise(is_json(with_loose_tools(chat.root()).value_or("{}")), "loose tools are JSON");
  std::string mended = request.chat_body;
  for (int round = 0;; ++round) {
    const std::optional<std::string> next = mend_history(Transcript(json::Outline(mended).root(), 1000));
    if (!next) break;
    promise(round < 2, "mending comes to an end");
    mended = *next;
  }
}

std::vector<std::string> events_of(std::string_view stream, std::size_t step) {
  std::vector<std::string> events;
  EventReader reader;
  for (std::size_t at = 0; at < stream.size(); at += step) {
    reader.feed(stream.substr(at, step));
    while (const auto event = reader.next()) events.emplace_back(event->data);
  }
  return events;
}

std::array<std::unique_ptr<ReplyWriter>, 2> translating_writers() {
  static const ResponsesRequest responses = translate_responses(
      json::Outline(R"({"input":"Hi","tools":[{"type":"custom","name":"patch"},{"type":"function","name":"read"}]})")
          .root(),
      {});
  return {messages_writer({.model = "m", .prefill = "So"}, "1"), responses_writer(responses, "1", 0, {})};
}

void rename_and_stop(std::span<const std::string> events) {
  ModelRenamer renamer("asked");
  StopFinder finder(json::Outline(R"(["e a","\n"])").root());
  for (const std::string& data : events) {
    static_cast<void>(renamer.event(data, data));
    const json::Outline chunk = json::Outline::lenient(data);
    if (!chunk.root().is_object()) continue;
    promise(is_json(renamer.whole(chunk.root()).value_or(data)), "a renamed reply is JSON");
    promise(is_json(finder.take(chunk.root())), "a chunk without its stop sequence is JSON");
  }
}

// The client has the first half of the events, and the next worker goes on from there or starts over.
void resume_halfway(std::span<const std::string> events, bool has_text) {
  Reply begun;
  for (const std::string& data : events.first(events.size() / 2)) begun.absorb(json::Outline::lenient(data).root());
  ResumedReply resumed(begun, R"({"id":"first"})");
  resumed.start({.has_text = has_text});
  Reply own;
  for (const std::string& data : events.subspan(has_text ? events.size() / 2 : 0)) {
    const json::Outline chunk = json::Outline::lenient(data);
    if (!chunk.root().is_object()) continue;
    own.absorb(chunk.root());
    promise(is_json(resumed.absorb(chunk.root(), own).value_or("{}")), "a resumed chunk is JSON");
    promise(resumed.whole().content.starts_with(begun.content), "a resumed reply keeps what the client has");
  }
}

}  // namespace

// simdjson's DOM parser is the second opinion. It refuses huge numbers, which warmline passes on.
void json_text(std::string_view input) {
  const std::string escaped = json::escape(input);
  promise(is_json("[\"" + escaped + "\"]") && json::escape(json::unescape(escaped)) == escaped,
          "any text can be quoted");

  static simdjson::dom::parser strict;
  std::string text(input);
  json::Outline outline;
  try {
    outline = json::Outline::repairing(text, depth);
  } catch (const Error& error) {
    simdjson::dom::element element;
    const std::string_view cause = error.what();
    const bool valid =
        strict.parse(text).get(element) == simdjson::SUCCESS && (element.is_object() || element.is_array());
    promise(!valid || cause.ends_with("in one object") || cause.ends_with("levels"), "valid JSON is accepted");
    return;
  }
  const simdjson::error_code verdict = strict.parse(std::string(outline.root().raw())).error();
  promise(verdict == simdjson::SUCCESS || verdict == simdjson::NUMBER_ERROR, "what is accepted is valid JSON");
  const Hasher hasher("secret");
  promise(json::digest(hasher, outline.root()) == json::digest(hasher, json::Outline(text).root()),
          "repair keeps the key");
}

void chat_request(std::string_view input) {
  serve(input, [](json::Value request) { return Translated{std::string(request.raw())}; });
}

void messages_request(std::string_view input) {
  serve(input, [](json::Value request) {
    const MessagesRequest translated = translate_messages(request);
    return Translated{translated.chat_body, translated.loaded_tools};
  });
}

void responses_request(std::string_view input) {
  serve(input, [](json::Value request) {
    static_cast<void>(referenced_responses(request));
    const ResponsesRequest translated = translate_responses(request, {});
    promise(!translated.store || is_json(translated.input_items), "stored items are JSON");
    promise(is_json("{" + translated.echo + "}"), "what a response repeats is JSON");
    const json::Outline chat = json::Outline::lenient(translated.chat_body);
    promise(is_json(with_other_stand_ins(chat.root()).value_or("{}")), "a second warm-up is JSON");
    return Translated{translated.chat_body, translated.loaded_tools};
  });
  serve(input, [](json::Value request) {
    ResponsesRequest translated = translate_responses(request, {}, {}, {}, {.compacts = true});
    promise(is_json("[" + translated.kept_items.value() + "]"), "the items beside a summary are JSON");
    while (auto shorter = shorter_summary_request(json::Outline::lenient(translated.chat_body).root())) {
      promise(shorter->size() < translated.chat_body.size(), "shortening comes to an end");
      translated.chat_body = std::move(*shorter);
    }
    promise(translated.chat_body.find(summary_question) != std::string::npos, "the question outlasts shortening");
    return Translated{translated.chat_body, translated.loaded_tools};
  });
}

void worker_reply(std::string_view input) {
  promise(is_json(openai_error(worker_error(500, input))), "a worker's error becomes JSON");
  const std::vector<std::string> events = events_of(input, input.size());
  promise(events == events_of(input, 7), "events do not depend on how the bytes arrive");
  Reply reply;
  for (const auto& writer : translating_writers()) {
    reply = {};
    std::string out;
    writer->begin({}, out);
    try {
      for (const std::string& data : events) {
        const json::Outline chunk = json::Outline::lenient(data);
        if (!chunk.root().is_object()) continue;
        reply.absorb(chunk.root());
        writer->chunk({}, chunk.root(), reply, out);
      }
      writer->end(reply, out);
    } catch (const Error& error) {
      writer->fail(error, out);
    }
    for (const std::string& data : events_of(out, out.size()))
      promise(data.empty() || is_json(data), "an event is JSON");
  }
  rename_and_stop(events);
  WholeCompletion completion;
  for (const std::string& data : events) completion.absorb(json::Outline::lenient(data).root());
  const std::string whole = completion.str(reply);
  promise(is_json(whole), "an assembled completion is JSON");
  for (const auto& writer : translating_writers())
    promise(is_json(writer->whole(whole, reply)), "a whole reply is JSON");
  try {
    resume_halfway(events, input.size() % 2 == 0);
  } catch (const Error&) {
    return;
  }
}

// Form feeds part a paste from the questions that follow it.
void paged_text(std::string_view input) {
  using namespace paging::support;
  constexpr std::size_t max_turns = 3;
  Rig rig;
  rig.settings = {.min_tokens = 200, .recall_tokens = 400};
  Messages messages;
  for (const auto part : input | std::views::split('\f') | std::views::take(max_turns)) {
    messages.push_back(user(std::string(part.begin(), part.end())));
    const Served served = rig.send(messages);
    promise(!served.broken && served.contents == rig.send(messages).contents, "a repeated turn gets the same view");
    messages.push_back(reply());
  }
}

}  // namespace warmline::fuzz
