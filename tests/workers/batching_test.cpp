#include <fstream>
#include <random>
#include <sstream>

#include <gmock/gmock.h>
#include <msgpack.hpp>

#include "transcript/json/document.hpp"
#include "transcript/stream/reply.hpp"
#include "transcript/stream/sse.hpp"
#include "workers/batching/kv_events.hpp"
#include "workers/batching/progress_watch.hpp"
#include "workers/batching/protocol.hpp"
#include "workers/batching/token_splice.hpp"

namespace warmline::workers::batching {
namespace {

using router::KvEvent;
using testing::ElementsAre;
using Kind = KvEvent::Kind;

void pack(msgpack::packer<std::ostream>& out, json::Value value) {
  if (value.is_array() || value.is_object()) {
    const auto size = static_cast<std::uint32_t>(value.size());
    value.is_array() ? out.pack_array(size) : out.pack_map(size);
    for (const json::Value child : value) {
      if (value.is_object()) out.pack(std::string(child.name()));
      pack(out, child);
    }
  } else if (value.is_string()) {
    out.pack(value.text());
  } else if (value.raw().starts_with('-')) {
    out.pack(std::stoll(std::string(value.raw())));
  } else {
    value ? out.pack(std::stoull(std::string(value.raw()))) : out.pack_nil();
  }
}

std::string packed(std::string_view events) {
  std::ostringstream bytes;
  msgpack::packer<std::ostream> out(bytes);
  out.pack_array(3).pack_double(1.5);
  pack(out, json::Document(std::string(events)).root());
  out.pack(0);
  return bytes.str();
}

std::vector<Kind> kinds(const std::vector<KvEvent>& events) {
  std::vector<Kind> out(events.size());
  std::ranges::transform(events, out.begin(), &KvEvent::kind);
  return out;
}

// What the real engine sent.
class Recorded : public testing::TestWithParam<std::string> {
 protected:
  static std::string read(const std::string& engine) {
    std::ostringstream text;
    text << std::ifstream(WARMLINE_SOURCE_DIR "/tests/batching/recorded/" + engine + ".json").rdbuf();
    return text.str();
  }

  [[nodiscard]] Tokens prompt() const {
    Tokens tokens;
    for (const json::Value id : file["tokens"]) tokens.push_back(static_cast<Token>(id.count().value()));
    return tokens;
  }

  json::Document file{read(GetParam())};
  const Protocol& protocol = GetParam() == "vllm" ? vllm_protocol : sglang_protocol;
};

INSTANTIATE_TEST_SUITE_P(Engines, Recorded, testing::Values("vllm", "sglang"));

TEST_P(Recorded, LoadsAndEventSourcesAreRead) {
  const Loads loads = protocol.read_loads(file["pages"][protocol.load_route].text());
  EXPECT_THAT(loads.ids, ElementsAre(0));
  EXPECT_THAT(loads.ranks, ElementsAre(router::LoadReport{}));
  EXPECT_EQ(loads.kv_tokens, 16384);
  const json::Document sources(file["pages"][protocol.sources_route].text());
  const EventSource source = protocol.read_source(sources.root(), 0);
  EXPECT_GE(source.port, 21000);
  EXPECT_EQ(source.replay_port, source.port + 4);
}

TEST_P(Recorded, IdsAreTakenOutOfWholeAndStreamedReplies) {
  Reply whole;
  const json::Document rest(whole.ids.take_from(file["whole"].text()));
  whole.absorb(rest.root());
  EXPECT_EQ(whole.ids.prompt, prompt());
  EXPECT_EQ(whole.ids.sampled.size(), whole.usage.completion);
  EXPECT_THAT(std::string(rest.root().raw()), testing::Not(testing::HasSubstr("_ids\"")));

  EventReader events;
  events.feed(file["stream"].text());
  TokenEcho streamed;
  while (const std::optional<Event> event = events.next())
    EXPECT_TRUE(event->data == "[DONE]" || json::Document(streamed.take_from(event->data)).root());
  EXPECT_EQ(streamed.prompt, whole.ids.prompt);
  EXPECT_EQ(streamed.sampled, whole.ids.sampled);
}

TEST_P(Recorded, TheStopSequenceIsKept) {
  Reply reply;
  reply.absorb(json::Document(file["stopped"].text()).root());
  EXPECT_EQ(reply.stop_word, "item3,");
}

TEST_P(Recorded, EventsShowThePromptUnderItsSaltUntilTheCacheIsReset) {
  KvEventStream stream;
  router::BlockIndex index;
  std::size_t most = 0;
  for (const json::Value hex : file["batches"]) {
    std::string bytes;
    for (std::size_t at = 0; at < hex.escaped().size(); at += 2)
      bytes += static_cast<char>(std::stoi(std::string(hex.escaped().substr(at, 2)), nullptr, 16));
    for (const KvEvent& event : stream.take(stream.next(), bytes)) index.apply(event);
    most = std::max(most, index.held(router::grid_hashes(prompt(), "pepper")));
    EXPECT_EQ(index.held(router::grid_hashes(prompt(), "")), 0);
  }
  EXPECT_EQ(most, prompt().size() / 16 * 16);
  EXPECT_LT(index.held(router::grid_hashes(prompt(), "pepper")), most);
  EXPECT_TRUE(index.is_complete());
}

TEST(VllmMetrics, RanksKeepTheirOwnNumbers) {
  const Loads loads = vllm_protocol.read_loads(
      "vllm:num_requests_running{engine=\"3\",model_name=\"a} 9\"} 2.0\n"
      "vllm:num_requests_running{engine=\"2\"} 1e+01\nvllm:num_requests_waiting{engine=\"3\"} 5.0\n"
      "vllm:num_requests_waiting_by_reason{engine=\"3\",reason=\"capacity\"} 1.0\n"
      "vllm:kv_cache_usage_perc{engine=\"2\"} 0.25\n"
      "vllm:cache_config_info{hash_block_size=\"1\",block_size=\"16\",num_gpu_blocks=\"10\"} 1.0\n");
  EXPECT_THAT(loads.ids, ElementsAre(2, 3));
  EXPECT_THAT(loads.ranks, ElementsAre(router::LoadReport{10, 0, 0.25}, router::LoadReport{2, 5, 0}));
  EXPECT_EQ(loads.kv_tokens, 160);
}

TEST(TokenEcho, TextThatNamesIdsStaysText) {
  const std::string chunk = R"({"content":"{\"token_ids\":[1]}","a_token_ids":[2]})";
  TokenEcho echo;
  EXPECT_EQ(echo.take_from(chunk), chunk);
  EXPECT_TRUE(echo.sampled.empty());
}

TEST(KvEventStream, TellsGapsRepeatsAndRestarts) {
  const std::string batch = packed(R"([{"type":"BlockRemoved","block_hashes":[1]}])");
  KvEventStream stream;
  stream.note_published(4);
  EXPECT_THAT(kinds(stream.take(4, batch)), ElementsAre(Kind::gap, Kind::removed));
  EXPECT_THAT(kinds(stream.take(4, batch)), ElementsAre());
  EXPECT_THAT(kinds(stream.take(5, batch)), ElementsAre(Kind::removed));
  EXPECT_THAT(kinds(stream.take(6, "\xc1")), ElementsAre(Kind::gap));
  stream.note_published(0);
  EXPECT_THAT(kinds(stream.take(0, batch)), ElementsAre(Kind::cleared, Kind::removed));
}

TEST(KvEventStream, ReadsTheArraysOfOlderReleases) {
  const auto events = KvEventStream().take(
      0, packed(R"([["BlockStored",[7,-8],6,[1,2,3,4],2,null,"CPU"],["BlockRemoved",[-8],"CPU"]])"));
  ASSERT_THAT(kinds(events), ElementsAre(Kind::cleared, Kind::stored, Kind::removed));
  EXPECT_THAT(events[1].tokens, ElementsAre(1, 2, 3, 4));
  EXPECT_EQ(events[1].block_size, 2);
  EXPECT_THAT(events[2].blocks, ElementsAre(events[1].blocks[1]));
  EXPECT_EQ(events[2].medium, events[1].medium);
}

TEST(KvEventStream, SkipsAdaptersAndLayersThatHoldOnlyAWindow) {
  const auto events = KvEventStream().take(0, packed(R"([
      {"type":"BlockStored","block_hashes":[1],"group_idx":0,"kv_cache_spec_kind":"sliding_window"},
      {"type":"BlockStored","block_hashes":[1],"group_idx":1,"kv_cache_spec_kind":"full_attention"},
      {"type":"BlockStored","block_hashes":[2],"group_idx":1,"lora_name":"a"},
      {"type":"BlockRemoved","block_hashes":[1],"group_idx":0}, {"type":"Novel"}])"));
  EXPECT_THAT(kinds(events), ElementsAre(Kind::cleared, Kind::stored));
}

TEST(KvEventStream, AHashMayBeBytes) {
  const auto removed = [](std::string_view hash) {
    const std::string batch = "\x92\x01\x91\x92\254BlockRemoved\x91\xc4\x02" + std::string(hash);
    return KvEventStream().take(0, batch).at(1).blocks;
  };
  EXPECT_EQ(removed("ab"), removed("ab"));
  EXPECT_NE(removed("ab"), removed("ac"));
}

TEST(KvEventStream, AnExtraKeyThatIsNotTextIsNotTheEmptySalt) {
  const auto events = KvEventStream().take(0, packed(R"([{"type":"BlockStored","extra_keys":[[["image",0]]]},
      {"type":"BlockStored","extra_keys":[["pepper"]]}, {"type":"BlockStored","extra_keys":[null]}])"));
  EXPECT_NE(events.at(1).salt, "");
  EXPECT_EQ(events.at(2).salt, "pepper");
  EXPECT_EQ(events.at(3).salt, "");
}

TEST(KvEventStream, ABatchThatIsTooDeepClaimsTooMuchOrHasTheWrongLengthIsAGap) {
  const auto nested = [](std::size_t depth) { return packed(std::string(depth, '[') + std::string(depth, ']')); };
  EXPECT_THAT(kinds(KvEventStream().take(0, nested(15))), ElementsAre(Kind::cleared));
  const std::vector<std::string> batches{nested(16),
                                         std::string(1'000'000, '\x91'),
                                         "\xdd\xff\xff\xff\xff",
                                         "\xdf\xff\xff\xff\xff",
                                         "\xdb\xff\xff\xff\xff",
                                         "\xc9\xff\xff\xff\xff",
                                         "",
                                         packed("[]") + "\x01"};
  for (const std::string& batch : batches)
    EXPECT_THAT(kinds(KvEventStream().take(0, batch)), ElementsAre(Kind::cleared, Kind::gap));
}

TEST(KvEventStream, ABatchOfMillionsOfValuesIsAGap) {
  const std::string batch = "\x92\x01\xdd" + std::string("\0\x50\0\0", 4) + std::string(0x500000, '\x01');
  EXPECT_THAT(kinds(KvEventStream().take(0, batch)), ElementsAre(Kind::cleared, Kind::gap));
}

constexpr Token open = 1000;
constexpr Token end = 1001;

Tokens joined(std::initializer_list<Tokens> parts) {
  Tokens all;
  for (const Tokens& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

Tokens turn(const Tokens& text) { return joined({{open}, text, {end, 10}}); }

TEST(TokenSplice, JoinsWhatTheTemplateWouldHaveRenderedAndNothingElse) {
  const Tokens question{97, 2001, 2002, 98};
  const Tokens reply{97, 2003, 98};
  TokenSplice splice{Mark::of("q", question, Tokens{97, 98}), Mark::of("r", reply, Tokens{97, 98})};
  splice.after_answer = splice.seam_in(joined({turn(reply), turn(question)}));
  std::mt19937 random(1);  // NOLINT(cert-*): seeded
  const auto text = [&] {
    Tokens tokens(1 + (random() % 20));
    // A client's text may hold special tokens.
    for (Token& token : tokens) token = static_cast<Token>(990 + (random() % 12));
    return tokens;
  };
  for (int round = 0; round < 200; ++round) {
    const Tokens head = turn(text());
    const Tokens sampled = joined({head, turn(text()), {open}, text(), {end}});
    const Tokens added = joined({turn(text()), {open}});
    const Tokens rendering = joined({head, turn(question), turn(reply), added});
    EXPECT_EQ(splice.join(sampled, false, rendering), joined({sampled, {10}, added}));
    EXPECT_EQ(splice.join(sampled, true, rendering), std::nullopt) << "calls have no seam";
    EXPECT_EQ(splice.join(joined({sampled, {5}}), false, rendering), std::nullopt) << "it ends in another token";
    EXPECT_EQ(splice.join(joined({{5}, sampled}), false, rendering), std::nullopt) << "it has another head";
    EXPECT_EQ(splice.join(sampled, false, joined({head, turn(question), {open}, reply, added})), std::nullopt);
  }
}

TEST(ProgressWatch, OnlyStandingStillWithRequestsIsAStallAndOnlyProgressEndsIt) {
  ProgressWatch watch;
  const auto at = [&](double now, const char* progress, bool has_requests) {
    return watch.has_stalled(progress, has_requests, Seconds(now), Seconds(60));
  };
  EXPECT_FALSE(at(0, "1", false) || at(500, "1", false) || at(559, "1", true) || at(561, "2", true));
  EXPECT_TRUE(at(621, "2", true) && at(700, "2", false));
  EXPECT_FALSE(at(701, "3", false) || at(702, "", true) || at(900, "", true));
}

}  // namespace
}  // namespace warmline::workers::batching
