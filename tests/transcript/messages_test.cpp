#include <fmt/format.h>

#include "tests/transcript/translation_support.hpp"
#include "transcript/dialects/callable_tools.hpp"
#include "transcript/dialects/messages_writer.hpp"

namespace warmline::translation {
namespace {

const std::string hi = R"({"role":"user","content":"hi"})";
const std::string read_tool = R"({"name":"read","description":"Reads.","input_schema":{"type":"object"}})";
const std::string deferred_tool = R"({"name":"mail","defer_loading":true,"input_schema":{ "type": "object" }})";
const std::string picture = R"({"type":"image","source":{"type":"base64","media_type":"image/png","data":"QQ=="}})";
const std::string two_calls = R"({"role":"assistant","content":[{"type":"tool_use","id":"a","name":"read","input":{}},
    {"type":"tool_use","id":"b","name":"read","input":{"n":1}}]})";

MessagesRequest translated(const std::string& request) { return translate_messages(json::Outline(request).root()); }
std::string with_messages(const std::string& messages) { return R"({"messages":[)" + messages + "]}"; }
std::string with_fields(const std::string& fields) { return R"({"messages":[)" + hi + "]," + fields + "}"; }
std::string chat(const std::string& messages) { return translated(with_messages(messages)).chat_body; }
std::string options(const std::string& fields) { return translated(with_fields(fields)).chat_body; }
std::string user(const std::string& blocks) { return R"({"role":"user","content":[)" + blocks + "]}"; }
std::string result(const std::string& id, const std::string& content) {
  return R"({"type":"tool_result","tool_use_id":")" + id + R"(","content":)" + content + "}";
}

std::unique_ptr<ReplyWriter> writer() { return messages_writer({.model = "m"}, test_id); }
std::string whole(const Strings& chunks) { return writer()->whole("", assembled(chunks)); }

// The content that a client builds from a stream.
std::string accumulated(const Strings& events) {
  json::Array content;
  std::string start;
  std::string text;
  std::size_t blocks = 0;
  for (const std::string& event : events) {
    const std::string type = text_at(event, "type");
    if (!type.starts_with("content_block")) continue;
    EXPECT_EQ(at(event, "index"), std::to_string(blocks));
    if (type == "content_block_start") start = at(event, "content_block");
    for (const char* path : {"delta.text", "delta.thinking", "delta.partial_json"}) text += text_at(event, path);
    if (type != "content_block_stop") continue;
    const std::string kind = text_at(start, "type");
    json::Object block(json::Outline(start).root(), {"input", kind});
    content.add(kind == "tool_use" ? block.raw("input", text) : block.text(kind, text));
    text.clear();
    ++blocks;
  }
  return content.str();
}

TEST(Messages, MapsOptionsDropsVendorFieldsAndPassesOthers) {
  EXPECT_EQ(options(R"("model":"m","max_tokens":9,"stream":true,"stop_sequences":["x"],"top_k":3,"seed":1,
                       "metadata":{"user_id":"u"},"context_management":{})"),
            R"({"model":"m","stream":true,"max_tokens":9,"stop":["x"],"messages":[)" + hi + R"(],"top_k":3,"seed":1})");
}

TEST(Messages, MapsThinkingEffortAndFormat) {
  EXPECT_EQ(at(options(R"("thinking":{"type":"adaptive"})"), "chat_template_kwargs"), R"({"enable_thinking":true})");
  EXPECT_EQ(at(options(R"("thinking":{"type":"disabled"},"chat_template_kwargs":{"a":1})"), "chat_template_kwargs"),
            R"({"a":1,"enable_thinking":false})");
  const std::string body = options(R"("output_config":{"effort":"max","format":{"type":"json_schema","schema":{}}})");
  EXPECT_EQ(text_at(body, "reasoning_effort"), "high");
  EXPECT_EQ(at(body, "response_format"), R"({"type":"json_schema","json_schema":{"name":"output","schema":{}}})");
  EXPECT_EQ(at(body, "chat_template_kwargs"), "");
}

TEST(Messages, JoinsLeadingSystemTextAndLeavesLaterTextInPlace) {
  const std::string request = R"({"system":[{"type":"text","text":"line"},{"type":"text","text":"rules"}],
      "messages":[{"role":"system","content":"more"},)" +
                              hi + R"(,{"role":"system","content":"late"}]})";
  EXPECT_EQ(turns(translated(request).chat_body), (Strings{"system: line\nrules\n\nmore", "user: hi", "system: late"}));
}

TEST(Messages, GivesOneFormToEverySpellingOfAText) {
  EXPECT_EQ(chat(user(R"({"type":"text","text":"h\u0069","cache_control":{"type":"ephemeral"}})")), chat(hi));
  EXPECT_EQ(chat(user(R"({"type":"text","text":" \n"},{"type":"text","text":"hi"})")), chat(hi));
}

TEST(Messages, PutsResultsInCallOrderAndTheirImagesAfterThem) {
  const std::string a = result("a", "[" + picture + "]");
  const std::string b = result("b", R"("no","is_error":true)");
  const std::string body = chat(two_calls + "," + user(b + "," + a + R"(,{"type":"text","text":"go on"})"));
  const std::string images = R"([{"type":"text","text":"[Tool image 1]"},)"
                             R"({"type":"image_url","image_url":{"url":"data:image/png;base64,QQ=="}}])";
  EXPECT_EQ(turns(body), (Strings{"assistant: ", "tool: [Tool image 1, shown below]", "tool: Error: no",
                                  "user: " + images, "user: go on"}));
  EXPECT_EQ(text_at(body, "messages.2.tool_call_id"), "b");
}

TEST(Messages, KeepsABlankResultAndLetsNoSystemTextPartResultsFromTheirCalls) {
  const std::string body = chat(two_calls + "," + user(result("a", R"("\n")")) +
                                R"(,{"role":"system","content":"note"},)" + user(result("b", "null")));
  EXPECT_EQ(turns(body), (Strings{"assistant: ", "tool: \n", "tool: ", "system: note"}));
}

TEST(Messages, ReadsTextDocumentsAndSearchResults) {
  const std::string blocks = R"({"type":"document","title":"T","source":{"type":"text","data":"body"}},
      {"type":"search_result","title":"U","source":"s","content":[{"type":"text","text":"hit"}]})";
  EXPECT_EQ(turns(chat(user(blocks))), Strings{"user: Title: T\nbody\nTitle: U\nSource: s\nhit"});
}

TEST(Messages, MapsToolsAndToolChoice) {
  const std::string tools = R"("tools":[)" + read_tool + "]";
  EXPECT_EQ(at(options(tools), "tools.0.function"),
            R"({"name":"read","description":"Reads.","parameters":{"type":"object"}})");
  EXPECT_EQ(at(options(tools), "parallel_tool_calls"), "true");
  const std::string any = options(tools + R"(,"tool_choice":{"type":"any","disable_parallel_tool_use":true})");
  EXPECT_EQ(text_at(any, "tool_choice"), "required");
  EXPECT_EQ(at(any, "parallel_tool_calls"), "false");
  EXPECT_EQ(at(options(tools + R"(,"tool_choice":{"type":"tool","name":"read"})"), "tool_choice"),
            R"({"type":"function","function":{"name":"read"}})");
}

TEST(Messages, DefinesADeferredToolWhereItIsReferencedAndMakesItCallable) {
  const MessagesRequest after =
      translated(R"({"tools":[)" + deferred_tool + "," + read_tool + R"(],"messages":[)" +
                 user(result("a", R"([{"type":"tool_reference","tool_name":"mail"}])")) + "]}");
  const std::string shown = at(options(R"("tools":[)" + read_tool + "]"), "tools");
  EXPECT_EQ(at(after.chat_body, "tools"), shown);
  EXPECT_EQ(text_at(after.chat_body, "messages.0.content"),
            R"(You can now call this tool: {"name":"mail","description":"","parameters":{"type":"object"}})");
  const std::string sent =
      with_callable_tools(json::Outline(after.chat_body).root(), after.loaded_tools).value_or("{}");
  EXPECT_EQ(at(sent, "chat_template_kwargs.tools"), shown);
  EXPECT_EQ(text_at(sent, "tools.0.function.name"), "mail");
  EXPECT_EQ(text_at(sent, "tools.1.function.name"), "read");
}

TEST(Messages, AddsAndRemovesToolsInSystemMessages) {
  const MessagesRequest request = translated(with_messages(hi + R"(,{"role":"system","content":[
      {"type":"tool_removal","tool":{"type":"tool_reference","name":"old"}},
      {"type":"tool_addition","tool":{"type":"tool_definition","definition":)" +
                                                           read_tool + "}}]}"));
  EXPECT_TRUE(
      turns(request.chat_body).back().starts_with("system: You can no longer call this tool: old\nYou can now"));
  EXPECT_EQ(text_at(request.loaded_tools, "0.function.name"), "read");
}

TEST(Messages, LetsNoRemovedToolBeCalledUntilItIsAddedAgain) {
  const auto change = [](std::string_view kind, std::string_view name) {
    return fmt::format(
        R"(,{{"role":"system","content":[{{"type":"tool_{}","tool":{{"type":"tool_reference","name":"{}"}}}}]}})", kind,
        name);
  };
  const auto request = [](const std::string& changes, std::string_view choice = "null") {
    return fmt::format(R"({{"model":"m","max_tokens":9,"tool_choice":{},"tools":[{},{}],"messages":[{}{}]}})", choice,
                       read_tool, R"({"name":"mail","input_schema":{}})", hi, changes);
  };
  const std::string without_read = translated(request(change("removal", "read"))).chat_body;
  EXPECT_EQ(at(without_read, "tools"), at(translated(request("")).chat_body, "tools"));
  const std::string sent = with_callable_tools(json::Outline(without_read).root(), "").value_or("{}");
  EXPECT_EQ(json::Outline(sent)["tools"].size(), 1U);
  EXPECT_EQ(text_at(sent, "tools.0.function.name"), "mail");
  EXPECT_EQ(text_at(sent, "tool_choice"), "auto");

  const std::string both = change("removal", "read") + change("removal", "mail");
  EXPECT_EQ(text_at(translated(request(both)).chat_body, "tool_choice"), "none");
  EXPECT_THROW(translated(request(both, R"({"type":"any"})")), Error);
  EXPECT_THROW(translated(request(change("removal", "read"), R"({"type":"tool","name":"read"})")), Error);
  const std::string again = translated(request(change("removal", "read") + change("addition", "read"))).chat_body;
  EXPECT_FALSE(json::Outline(again)["tool_choice"]);
}

TEST(Messages, LeavesOutHostedToolsAndShowsWhatAHostedSearchWouldFind) {
  const MessagesRequest request =
      translated(with_fields(R"("tools":[{"type":"tool_search_tool_regex_20251119"},)" + deferred_tool + "]"));
  EXPECT_EQ(request.left_out_tools, Strings{"tool_search_tool_regex_20251119"});
  EXPECT_EQ(text_at(request.chat_body, "tools.0.function.name"), "mail");
}

TEST(CallableTools, NarrowsTheGrammarToANamedToolAndLeavesOtherBodiesAlone) {
  const std::string tools = R"("tools":[{"name":"other","input_schema":{}},)" + read_tool + "]";
  const std::string open = options(tools);
  EXPECT_FALSE(with_callable_tools(json::Outline(open).root(), ""));
  const std::string named = options(tools + R"(,"tool_choice":{"type":"tool","name":"read"})");
  const std::string sent = with_callable_tools(json::Outline(named).root(), "").value_or("{}");
  EXPECT_EQ(at(sent, "tools"), "[" + at(open, "tools.1") + "]");
  EXPECT_EQ(at(sent, "chat_template_kwargs.tools"), at(open, "tools"));
  EXPECT_EQ(text_at(sent, "tool_choice"), "required");
}

TEST(Messages, PutsANoteInPlaceOfWhatIsOldAndCannotBeRead) {
  const std::string pdf = R"({"type":"document","title":"Plan","source":{"type":"base64"}})";
  const std::string hosted =
      R"({"role":"assistant","content":[{"type":"server_tool_use"},{"type":"text","text":"So."}]})";
  const std::string note = "[Left out, since this model cannot read it: ";
  const std::string old = user(pdf + R"(,{"type":"image","source":{"type":"file"}})") + "," + hosted;
  EXPECT_EQ(turns(chat(old + "," + user(result("a", R"([{"type":"new"}])")))),
            (Strings{"user: Title: Plan\n" + note + "document]\n" + note + "image]",
                     "assistant: " + note + "server_tool_use]\nSo.", "tool: " + note + "new]"}));
}

TEST(Messages, NamesTheFieldThatItRefuses) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"[]", ""},
      {"{}", "messages"},
      {with_messages(hi + ",null"), "messages[1]"},
      {with_messages(R"({"role":"tool","content":""})"), "messages[0].role"},
      {with_messages(R"({"role":"user"})"), "messages[0].content"},
      {with_messages(hi + "," + user(picture + R"(,{"type":"text"})")), "messages[1].content[1].text"},
      {with_messages(user(R"({"type":"new"})")), "messages[0].content[0].type"},
      {with_messages(user(R"({"type":"document","source":{"type":"base64"}})")), "messages[0].content[0].source"},
      {with_messages(user(R"({"type":"image","source":{"type":"file"}})")), "messages[0].content[0].source.type"},
      {with_fields(R"("tools":[{"type":"bash_20250124","name":"bash"}])"), "tools[0].type"},
      {with_fields(R"("tools":[)" + read_tool + "," + read_tool + "]"), "tools[1].name"},
      {with_fields(R"("tool_choice":{"type":"tool","name":"x"})"), "tool_choice.name"},
      {with_fields(R"("tool_choice":{"type":"any"})"), "tool_choice"},
      {with_fields(R"("max_tokens":1.5)"), "max_tokens"},
      {with_fields(R"("stream":"yes")"), "stream"},
      {with_fields(R"("stop_sequences":["a"],"stop":"b")"), "stop"},
      {with_fields(R"("thread":{})"), "thread"}};
  for (const auto& [request, field] : cases) EXPECT_EQ(refused_field(translated, request), field) << request;
}

TEST(MessagesWriter, StreamsEventsInTheVendorsOrder) {
  Strings chunks = full_turn();
  chunks.insert(chunks.begin(), "");
  const Strings events = streamed(*writer(), chunks);
  const std::string start = "content_block_start";
  const std::string more = "content_block_delta";
  const std::string stop = "content_block_stop";
  ASSERT_EQ(types_of(events), (Strings{"message_start", "ping", start, more, more, stop, start, more, more, stop, start,
                                       more, more, stop, "message_delta", "message_stop"}));
  EXPECT_EQ(text_at(events[0], "message.id"), "msg_" + test_id);
  EXPECT_NE(text_at(events[4], "delta.signature"), "");
  EXPECT_EQ(at(events[10], "content_block"), R"({"type":"tool_use","id":"c0","name":"read","input":{}})");
  EXPECT_EQ(text_at(events[14], "delta.stop_reason"), "tool_use");
  EXPECT_EQ(at(events[14], "usage"), R"({"input_tokens":10,"cache_read_input_tokens":90,"output_tokens":7})");
}

TEST(MessagesWriter, MapsStopReasonsAndInventsNoCacheCount) {
  EXPECT_EQ(text_at(whole({finish("stop")}), "stop_reason"), "end_turn");
  EXPECT_EQ(text_at(whole({call_delta(0, "read", "{"), finish("length")}), "stop_reason"), "max_tokens");
  EXPECT_EQ(text_at(whole({finish("content_filter")}), "stop_reason"), "refusal");
  const std::string stopped = whole({R"({"choices":[{"finish_reason":"stop","stop_reason":"END"}]})"});
  EXPECT_EQ(text_at(stopped, "stop_reason"), "stop_sequence");
  EXPECT_EQ(text_at(stopped, "stop_sequence"), "END");
  EXPECT_EQ(at(stopped, "usage"), R"({"input_tokens":0,"output_tokens":0})");
}

TEST(MessagesWriter, GivesEveryCallAnIdAndAnObject) {
  EXPECT_EQ(at(whole({call_delta(0, "read", R"({"a)")}), "content.0.input"), R"({"malformed_arguments":"{\"a"})");
  const std::string bare = whole({delta(R"("tool_calls":[{"function":{"name":"read"}}])")});
  EXPECT_EQ(at(bare, "content.0.input"), "{}");
  EXPECT_EQ(text_at(bare, "content.0.id"), "call_" + test_id + "0");
}

TEST(MessagesWriter, LeavesOutAPrefillThatTheWorkerRepeats) {
  const MessagesRequest request = translated(with_messages(hi + R"(,{"role":"assistant","content":"It is"})"));
  const auto text = [&](const Strings& chunks) {
    return text_at(accumulated(streamed(*messages_writer(request, test_id), chunks)), "0.text");
  };
  EXPECT_EQ(text({delta(R"("content":"It")"), delta(R"("content":" is 4")")}), " 4");
  EXPECT_EQ(text({delta(R"("content":"It")"), delta(R"("content":"aly")")}), "Italy");
  EXPECT_EQ(text({delta(R"("content":"It")")}), "It");
}

TEST(MessagesWriter, WordsAnOverflowSoThatClientsCompact) {
  const Error foreign(Fault::overflow, 500, "context_length_exceeded", "no room");
  EXPECT_EQ(messages_status(foreign), 400);
  EXPECT_EQ(messages_error(foreign),
            R"({"type":"error","error":{"type":"invalid_request_error","message":"prompt is too long: no room"}})");
  const Error own = context_overflow("prompt is too long: 9 tokens > 8 maximum");
  EXPECT_EQ(text_at(messages_error(own), "error.message"), own.what());
  std::string out;
  writer()->fail(own, out);
  EXPECT_EQ(events_of(out), Strings{messages_error(own)});
  EXPECT_EQ(text_at(messages_error(Error(429, "queue_full", "full")), "error.type"), "rate_limit_error");
}

TEST(MessagesWriter, WritesRepliesThatTranslateBackToThemselves) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    const Strings chunks = random_turn(seed, {"read", "edit"});
    for (const std::string& content : {at(whole(chunks), "content"), accumulated(streamed(*writer(), chunks))}) {
      expect_replay(chat(hi + "," + json::Object().text("role", "assistant").raw("content", content).str() + "," + hi),
                    chunks);
    }
  }
}

}  // namespace
}  // namespace warmline::translation
