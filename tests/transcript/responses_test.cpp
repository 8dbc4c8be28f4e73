#include "tests/transcript/translation_support.hpp"
#include "transcript/dialects/responses/writer.hpp"

namespace warmline::translation {
namespace {

const std::string question = R"({"role":"user","content":"hi"})";
const std::string toolset = R"([{"type":"function","name":"read","parameters":{"type":"object"}},
    {"type":"web_search"},
    {"type":"namespace","name":"crm","description":"Customers.","tools":[{"type":"function","name":"find"},
      {"type":"custom","name":"sql","format":{"type":"grammar","syntax":"regex","definition":"S.*"}}]},
    {"type":"custom","name":"patch"},
    {"type":"tool_search","execution":"client"},
    {"type":"function","name":"mail","defer_loading":true}])";

std::vector<json::Value> items_of(const json::Outline& list) {
  std::vector<json::Value> items;
  for (const json::Value item : list.root()) items.push_back(item);
  return items;
}

ResponsesRequest parsed(const std::string& request) { return translate_responses(json::Outline(request).root(), {}); }
std::string with_items(const std::string& items) { return R"({"input":[)" + items + "]}"; }
std::string asking(const std::string& fields) { return R"({"input":"hi",)" + fields + "}"; }
std::string chat_of(const std::string& items) { return parsed(with_items(items)).chat_body; }

std::unique_ptr<ReplyWriter> writer_for(const std::string& fields = R"("tools":)" + toolset, ResponseDone done = {}) {
  return responses_writer(parsed(asking(fields)), test_id, 5, std::move(done));
}

std::string response_to(const Strings& chunks) { return writer_for()->whole("", assembled(chunks)); }

Strings steps_of(const Strings& events) {
  Strings steps = types_of(events);
  for (std::size_t i = 0; i < steps.size(); ++i) {
    EXPECT_EQ(at(events[i], "sequence_number"), std::to_string(i));
    steps[i].erase(0, std::string_view("response.").size());
  }
  return steps;
}

TEST(Responses, MapsOptionsDropsVendorFieldsAndPassesOthers) {
  const ResponsesRequest request = parsed(asking(R"("model":"m","max_output_tokens":9,"store":false,"seed":1,
      "reasoning":{"effort":"minimal"},"prompt_cache_key":"k","include":["reasoning.encrypted_content"],
      "tool_choice":"auto","parallel_tool_calls":true,"text":{"verbosity":"low"})"));
  EXPECT_EQ(request.chat_body, R"({"model":"m","stream":false,"max_tokens":9,"reasoning_effort":"low","messages":[)" +
                                   question + R"(],"seed":1})");
  EXPECT_FALSE(request.store);
  EXPECT_EQ(request.input_items, R"([{"type":"message","role":"user","content":[{"type":"input_text","text":"hi"}]}])");
}

TEST(Responses, MapsStructuredOutputAndLaterSettings) {
  const std::string body = parsed(R"({"text":{"format":{"type":"json_schema","name":"n","schema":{},"strict":true}},
      "reasoning":{"effort":"high"},"input":[{"type":"configuration_update","reasoning":{"effort":"none"}},)" +
                                  question + "]}")
                               .chat_body;
  EXPECT_EQ(at(body, "response_format.json_schema"), R"({"name":"n","schema":{},"strict":true})");
  EXPECT_EQ(at(body, "chat_template_kwargs"), R"({"enable_thinking":false})");
  EXPECT_EQ(at(body, "reasoning_effort"), "");
}

TEST(Responses, JoinsInstructionsWithLeadingDeveloperMessagesOnly) {
  const std::string note = R"({"role":"developer","content":[{"type":"input_text","text":"note"}]})";
  const std::string request = R"({"instructions":"rules","input":[)" + note + "," + question + "," + note + "]}";
  EXPECT_EQ(turns(parsed(request).chat_body), (Strings{"system: rules\n\nnote", "user: hi", "system: note"}));
}

TEST(Responses, FlattensToolsAndLeavesOutHostedAndDeferredOnes) {
  const ResponsesRequest request = parsed(asking(R"("tools":)" + toolset));
  const json::Outline body(request.chat_body);
  Strings names;
  for (const json::Value tool : body["tools"]) names.push_back(tool["function"]["name"].text());
  EXPECT_EQ(names, (Strings{"read", "crm__find", "crm__sql", "patch", "tool_search"}));
  EXPECT_EQ(request.left_out_tools, Strings{"web_search"});
  EXPECT_TRUE(text_at(request.chat_body, "tools.1.function.description").ends_with("crm tools: Customers."));
  EXPECT_TRUE(text_at(request.chat_body, "tools.2.function.description").ends_with("regex grammar:\nS.*"));
  EXPECT_EQ(at(request.chat_body, "tools.3.function.parameters.required"), R"(["input"])");
}

TEST(Responses, ShowsLeadingToolItemsAtTheTopAndDefinesLaterOnesInPlace) {
  const std::string item = R"({"type":"additional_tools","role":"developer","tools":)" + toolset + "}";
  EXPECT_EQ(chat_of(item + "," + question), parsed(asking(R"("tools":)" + toolset)).chat_body);
  const ResponsesRequest late = parsed(with_items(question + "," + item));
  EXPECT_EQ(at(late.chat_body, "tools"), "");
  EXPECT_TRUE(turns(late.chat_body).back().starts_with(R"(system: You can now call this tool: {"name":"read")"));
  EXPECT_EQ(text_at(late.loaded_tools, "0.function.name"), "crm__find");
}

TEST(Responses, AnswersAToolSearchWithTheDefinitionsFound) {
  const ResponsesRequest request = parsed(with_items(R"({"type":"tool_search_call","call_id":"s","arguments":{"q":1}},
      {"type":"tool_search_output","call_id":"s","tools":[{"type":"function","name":"mail","defer_loading":true}]})"));
  EXPECT_EQ(at(request.chat_body, "messages.0.tool_calls.0.function"),
            R"({"name":"tool_search","arguments":"{\"q\":1}"})");
  EXPECT_TRUE(turns(request.chat_body).back().starts_with(R"(tool: You can now call this tool: {"name":"mail")"));
  EXPECT_TRUE(request.tools.contains("mail"));
}

TEST(Responses, MapsNamedAndAllowedTools) {
  const auto choice = [](const std::string& given) {
    return at(parsed(asking(R"("tools":)" + toolset + R"(,"tool_choice":)" + given)).chat_body, "tool_choice");
  };
  const std::string patch = R"({"type":"function","function":{"name":"patch"}})";
  EXPECT_EQ(choice(R"({"type":"custom","name":"patch"})"), patch);
  EXPECT_EQ(choice(R"({"type":"allowed_tools","mode":"auto","tools":[{"type":"custom","name":"patch"}]})"),
            R"({"type":"allowed_tools","allowed_tools":{"mode":"auto","tools":[)" + patch + "]}}");
  EXPECT_EQ(choice(R"({"type":"allowed_tools","mode":"auto","tools":[{"type":"web_search"}]})"), R"("none")");
}

TEST(Responses, GivesAWorkerOnlyArgumentsThatItCanParse) {
  const std::string body = chat_of(R"({"type":"function_call","call_id":"a","name":"f","arguments":"{\"n\":}"},
                                      {"type":"function_call","call_id":"b","name":"f","arguments":""})");
  EXPECT_EQ(text_at(body, "messages.0.tool_calls.0.function.arguments"), R"({"malformed_arguments":"{\"n\":}"})");
  EXPECT_EQ(text_at(body, "messages.0.tool_calls.1.function.arguments"), "{}");
}

TEST(Responses, ShowsImagesFromOutputsAndOutputsThatAnswerNoCall) {
  const std::string body =
      chat_of(R"({"type":"function_call_output","call_id":"a","output":[{"type":"input_image","image_url":"data:x"}]},
                 {"type":"function_call_output","name":"timer","output":"rang"})");
  EXPECT_EQ(text_at(body, "messages.1.content.1.image_url.url"), "data:x");
  EXPECT_EQ(turns(body).back(), "user: Output of timer:\nrang");
}

TEST(Responses, AsksForANewReplyAfterACutOneTheSameWayEachTime) {
  const std::string thought = R"({"type":"reasoning","summary":[{"type":"summary_text","text":"hm"}]})";
  const std::string text = R"({"role":"assistant","content":"so"})";
  const std::string sealed = R"({"type":"reasoning","summary":[],"encrypted_content":"gAAA"})";
  const std::string body = chat_of(thought + "," + text + "," + thought + "," + sealed + "," + text + "," + text);
  const std::string said = "assistant: so";
  const std::string asked = "user: Continue.";
  EXPECT_EQ(turns(chat_of(thought + "," + text)), (Strings{said, asked}));
  EXPECT_EQ(turns(body), (Strings{said, asked, said, asked, said, asked}));
  EXPECT_EQ(text_at(body, "messages.2.reasoning_content"), "hm");
}

TEST(Responses, ContinuesAStoredChainAsIfItWereSentWhole) {
  const std::string output = at(response_to(full_turn()), "output");
  const std::string items = question + "," + output.substr(1, output.size() - 2);
  const std::string chain = "[" + items + "]";
  const std::string answer = R"({"type":"function_call_output","call_id":"c0","output":"ok"})";
  const std::string request = with_items(answer);
  const ResponsesRequest next = translate_responses(json::Outline(request).root(), items_of(json::Outline(chain)));
  EXPECT_EQ(next.chat_body, chat_of(items + "," + answer));
  EXPECT_EQ(next.input_items, "[" + answer + "]");
}

TEST(Responses, ResolvesAReferenceToAStoredItemOnce) {
  const std::string output = at(response_to(full_turn()), "output");
  const json::Outline stored(output);
  const auto resolve = [&](const std::string& request) {
    return translate_responses(json::Outline(request).root(), {}, items_of(stored));
  };
  const std::string reference = R"({"id":)" + at(output, "1.id") + "}";
  const std::string request = with_items(reference);
  EXPECT_EQ(referenced_responses(json::Outline(request).root()), Strings{"resp_" + test_id});
  EXPECT_EQ(turns(resolve(request).chat_body), (Strings{"assistant: On it.", "user: Continue."}));
  EXPECT_EQ(resolve(request).input_items, "[" + at(output, "1") + "]");
  EXPECT_EQ(refused_field(resolve, with_items(reference + "," + reference)), "input[1].id");
}

TEST(Responses, PutsANoteInPlaceOfWhatIsOldAndCannotBeRead) {
  const std::string note = "[Left out, since this model cannot read it: ";
  const std::string thought = R"({"type":"reasoning","summary":[{"type":"summary_text","text":"Hm."}]})";
  const std::string items = R"({"role":"user","content":[{"type":"input_file"}]},)" + thought +
                            R"(,{"type":"web_search_call"},)" + thought +
                            R"(,{"role":"assistant","content":"So."},{"type":"compaction"})";
  EXPECT_EQ(turns(chat_of(items)),
            (Strings{"user: " + note + "input_file]", "assistant: " + note + "web_search_call]\nSo.",
                     "user: " + note + "compaction]"}));
}

TEST(Responses, ReadsAnUnknownItemAlikeWhenItIsNewAndWhenItIsOld) {
  const std::string items = question + R"(,{"type":"reasoning_deadline","deadline":"2030-01-01T00:00:00Z"},
      {"role":"user","content":[{"type":"hologram"},{"type":"quote","text":"said"}]},{"type":"unheard_of"})";
  const std::string note = "user: [Left out, since this model cannot read it: ";
  Strings expected{"user: hi", note + "hologram]\nsaid", note + "unheard_of]"};
  EXPECT_EQ(turns(chat_of(items)), expected);
  expected.emplace_back("user: hi");
  EXPECT_EQ(turns(chat_of(items + "," + question)), expected);
}

TEST(Responses, KeepsAResultWithItsCallAcrossAnUnknownItem) {
  const std::string body = chat_of(R"({"type":"function_call","call_id":"a","name":"f","arguments":"{}"},
      {"type":"unheard_of"},{"type":"function_call_output","call_id":"a","output":"ok"})");
  EXPECT_EQ(turns(body).at(1), "tool: ok");
}

TEST(Responses, LeavesOutToolsOfUnknownKindsAndBuiltInOnesThatComeLate) {
  const ResponsesRequest request = parsed(R"({"tools":[{"type":"cloud_shell"},{"type":"namespace","name":"n","tools":[
      {"type":"namespace"},{"type":"custom","name":"c","format":{"type":"unheard_of"}}]}],"input":[)" +
                                          question + R"(,{"type":"additional_tools","tools":[{"type":"shell"}]}]})");
  EXPECT_EQ(request.left_out_tools, (Strings{"cloud_shell", "namespace", "shell"}));
  EXPECT_EQ(text_at(request.chat_body, "tools.0.function.name"), "n__c");
}

TEST(Responses, ChangesItsToolsInPlace) {
  const auto callable = [](const Strings& changes) {
    std::string items = question;
    for (const std::string& change : changes) items += R"(,{"type":"configuration_update","tools":)" + change + "}";
    const std::string body = parsed(R"({"tools":)" + toolset + R"(,"input":[)" + items + "]}").chat_body;
    EXPECT_EQ(at(body, "tools"), at(parsed(asking(R"("tools":)" + toolset)).chat_body, "tools"));
    const json::Outline outline(body);
    Strings names;
    for (const json::Value tool : outline["tool_choice"]["allowed_tools"]["tools"])
      names.push_back(tool["function"]["name"].text());
    return names;
  };
  const std::string without_crm = R"({"remove":[{"type":"namespace","name":"crm"},{"type":"web_search"}]})";
  EXPECT_EQ(callable({without_crm}), (Strings{"patch", "read", "tool_search"}));
  EXPECT_EQ(callable({without_crm, R"({"replace":[{"definition":{"type":"function","name":"new"}},
                                       {"reference":{"type":"custom","namespace":"crm","name":"sql"}}]})"}),
            (Strings{"crm__sql", "new"}));
}

TEST(Responses, KeepsCodexsLaterInstructionsOutOfItsFirstSystemMessage) {
  const std::string note = R"({"role":"developer","content":"note"},)";
  const std::string request = R"({"client_metadata":{},"input":[)" + note + note + note + question + "]}";
  EXPECT_EQ(turns(parsed(request).chat_body), (Strings{"system: note", "system: note\n\nnote", "user: hi"}));
}

TEST(Responses, TakesAThinkingBudget) {
  EXPECT_EQ(parsed(asking(R"("thinking_budget_tokens":7)")).thinking_budget, 7);
  EXPECT_EQ(parsed(asking(R"("reasoning":{"max_tokens":9999999999})")).thinking_budget, INT32_MAX);
}

TEST(Responses, NamesTheFieldThatItRefuses) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"{}", "input"},
      {with_items("7"), "input[0]"},
      {with_items(question + R"(,{"type":7})"), "input[1].type"},
      {with_items(R"({"type":"item_reference","id":"gone"})"), "input[0].id"},
      {with_items(R"({"type":"function_call","name":"f","arguments":"{}"})"), "input[0].call_id"},
      {with_items(R"({"role":"user","content":[{"type":"input_file"}]})"), "input[0].content[0].type"},
      {with_items(R"({"role":"user","content":[{"type":"input_image","file_id":"f"}]})"),
       "input[0].content[0].file_id"},
      {asking(R"("tools":[{"type":"local_shell"}])"), "tools[0].type"},
      {asking(R"("tools":[{"type":"function","name":"a"},{"type":"custom","name":"a"}])"), "tools[1].name"},
      {asking(R"("tool_choice":{"type":"web_search"})"), "tool_choice.type"},
      {asking(R"("text":{"format":{"type":"json_schema"}})"), "text.format.schema"},
      {asking(R"("messages":[])"), "messages"},
      {asking(R"("background":true)"), "background"},
      {asking(R"("conversation":"c")"), "conversation"}};
  for (const auto& [request, field] : cases) EXPECT_EQ(refused_field(parsed, request), field) << request;
}

TEST(ResponsesWriter, StreamsNumberedEventsInTheVendorsOrder) {
  const Strings events = streamed(*writer_for(), full_turn());
  EXPECT_EQ(steps_of(events), (Strings{"created",
                                       "in_progress",
                                       "output_item.added",
                                       "content_part.added",
                                       "reasoning_text.delta",
                                       "reasoning_text.done",
                                       "content_part.done",
                                       "output_item.done",
                                       "output_item.added",
                                       "content_part.added",
                                       "output_text.delta",
                                       "output_text.delta",
                                       "output_text.done",
                                       "content_part.done",
                                       "output_item.done",
                                       "output_item.added",
                                       "function_call_arguments.delta",
                                       "function_call_arguments.delta",
                                       "function_call_arguments.done",
                                       "output_item.done",
                                       "completed"}));
  EXPECT_EQ(at(events.back(), "response.output"), at(response_to(full_turn()), "output"));
  EXPECT_EQ(at(events.back(), "response.usage.input_tokens_details.cached_tokens"), "90");
  EXPECT_EQ(at(events.back(), "response.usage.total_tokens"), "107");
}

TEST(ResponsesWriter, FillsInTheMembersThatTheSchemaRequires) {
  const std::string fields = R"("top_p":0.5,"reasoning":{"effort":"low"},"text":{"verbosity":"low"},
      "tools":[{"type":"function","name":"f","strict":null}])";
  const auto writer = responses_writer(parsed(asking(fields)), test_id, 5, {}, [] { return 8; });
  const Strings events = streamed(*writer, full_turn());
  EXPECT_EQ(at(events.front(), "response.completed_at"), "null");
  const std::vector<std::pair<std::string, std::string>> members = {
      {"completed_at", "8"},
      {"temperature", "1"},
      {"top_p", "0.5"},
      {"top_logprobs", "0"},
      {"background", "false"},
      {"max_tool_calls", "null"},
      {"reasoning", R"({"effort":"low","summary":null})"},
      {"text.format", R"({"type":"text"})"},
      {"tools.0", R"({"type":"function","name":"f","description":null,"parameters":null,"strict":false})"}};
  for (const auto& [name, json] : members) EXPECT_EQ(at(events.back(), "response." + name), json) << name;
}

TEST(ResponsesWriter, WritesReasoningAsASummaryWhenOneIsAskedFor) {
  const Strings events = streamed(*writer_for(R"("reasoning":{"summary":"auto"})"), full_turn());
  const Strings steps = steps_of(events);
  EXPECT_EQ(Strings(steps.begin() + 3, steps.begin() + 7),
            (Strings{"reasoning_summary_part.added", "reasoning_summary_text.delta", "reasoning_summary_text.done",
                     "reasoning_summary_part.done"}));
  EXPECT_EQ(text_at(events.back(), "response.output.0.summary.0.text"), "Hm.");
}

TEST(ResponsesWriter, UnwrapsACustomCallAndRestoresItsNamespace) {
  const Strings events = streamed(*writer_for(), {call_delta(0, "crm__sql", R"({"input":"S\n"})"), ""});
  ASSERT_EQ(steps_of(events),
            (Strings{"created", "in_progress", "in_progress", "output_item.added", "custom_tool_call_input.delta",
                     "custom_tool_call_input.done", "output_item.done", "completed"}));
  EXPECT_EQ(at(events[6], "item"), R"({"id":"ctc_)" + test_id +
                                       R"(_0","type":"custom_tool_call","status":"completed",)"
                                       R"("call_id":"c0","namespace":"crm","name":"sql","input":"S\n"})");
  EXPECT_EQ(text_at(response_to({call_delta(0, "patch", "raw")}), "output.0.input"), "raw");
}

TEST(ResponsesWriter, KeepsAnOpenItemAliveWithAnEmptyDelta) {
  const Strings events = streamed(*writer_for(), {delta(R"("content":"a")"), ""});
  EXPECT_EQ(steps_of(events).at(5), "output_text.delta");
  EXPECT_EQ(at(events.at(5), "delta"), R"("")");
}

TEST(ResponsesWriter, ReportsACutReplyAsIncompleteAndUnknownUsageAsNull) {
  const Strings events = streamed(*writer_for(), {delta(R"("content":"a")"), finish("length")});
  EXPECT_EQ(steps_of(events).back(), "incomplete");
  EXPECT_EQ(text_at(events.back(), "response.incomplete_details.reason"), "max_output_tokens");
  EXPECT_EQ(text_at(events.back(), "response.output.0.status"), "incomplete");
  EXPECT_EQ(at(events.back(), "response.usage"), "null");
}

TEST(ResponsesWriter, CarriesLogprobs) {
  const std::string fields = R"("top_logprobs":2)";
  EXPECT_EQ(at(parsed(asking(fields)).chat_body, "logprobs"), "true");
  const std::string tokens = R"([{"token":"a","logprob":-1}])";
  const std::string chunk = R"({"choices":[{"delta":{"content":"a"},"logprobs":{"content":)" + tokens + "}}]}";
  EXPECT_EQ(at(streamed(*writer_for(fields), {chunk}).at(4), "logprobs"), tokens);
  EXPECT_EQ(at(writer_for(fields)->whole(chunk, assembled({chunk})), "output.0.content.0.logprobs"), tokens);
}

TEST(ResponsesWriter, HandsOverTheResponseBeforeItsLastEvent) {
  std::string out;
  std::string stored;
  const auto writer = writer_for(R"("model":"m")", [&](std::string_view id, std::string_view response) {
    EXPECT_EQ(id, "resp_" + test_id);
    EXPECT_EQ(out.find("response.completed"), std::string::npos);
    stored = response;
  });
  writer->begin({}, out);
  writer->end(assembled(full_turn()), out);
  EXPECT_EQ(at(events_of(out).back(), "response"), stored);
}

TEST(ResponsesWriter, ReportsAnOverflowAsTheEventThatMakesCodexCompact) {
  const Error overflow = context_overflow("prompt is too long");
  const auto writer = writer_for();
  EXPECT_TRUE(writer->needs_event(overflow));
  EXPECT_FALSE(writer->needs_event(Error(429, "queue_full", "full")));
  std::string out;
  writer->fail(overflow, out);
  EXPECT_EQ(steps_of(events_of(out)), (Strings{"created", "in_progress", "failed"}));
  EXPECT_EQ(text_at(events_of(out).back(), "response.error.code"), "context_length_exceeded");
}

TEST(ResponsesWriter, WritesRepliesThatTranslateBackToThemselvesEvenWithoutTheTools) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    const Strings chunks = random_turn(seed, {"read", "crm__find", "crm__sql", "patch", "tool_search", "unknown"});
    const std::string fields = R"("tools":)" + toolset + (seed % 2 == 0 ? "" : R"(,"reasoning":{"summary":"auto"})");
    const std::string last = streamed(*writer_for(fields), chunks).back();
    for (const std::string& output : {at(response_to(chunks), "output"), at(last, "response.output")}) {
      expect_replay(chat_of(question + "," + output.substr(1, output.size() - 2) + "," + question), chunks);
    }
  }
}

}  // namespace
}  // namespace warmline::translation
