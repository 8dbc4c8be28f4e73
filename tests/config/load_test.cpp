#include "config/load.hpp"

#include <array>
#include <fstream>
#include <map>
#include <sstream>

#include <gmock/gmock.h>

#include "base/ascii.hpp"
#include "config/schema.hpp"
#include "config/units.hpp"

namespace warmline::config {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

using Cases = std::vector<std::pair<std::string, std::string>>;

std::optional<std::string> fake_env(const std::string& name) {
  if (name == "HOME") return "/home/u";
  if (name == "EMPTY") return "";
  if (name.ends_with("KEY")) return "hunter2-" + name;
  return std::nullopt;
}

constexpr std::array<std::string_view, 4> engines = {"llama", "openai", "vllm", "warmline"};

Config read(const std::string& yaml) { return parse(yaml, "/etc/w/c.yaml", fake_env, engines); }
std::string with_model(const std::string& yaml) { return yaml + "\nmodels: [{name: m, workers: [w:1]}]\n"; }
std::string in_model(const std::string& yaml) { return "models:\n- name: m\n  workers: [w:1]\n  " + yaml + "\n"; }

std::string error_of(const std::string& yaml) {
  try {
    std::ignore = read(yaml);
  } catch (const ConfigError& error) {
    return error.what();
  }
  return "accepted";
}

std::string contents(const fs::path& file) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  return text.str();
}

TEST(Config, ReadsEveryKindOfValue) {
  const auto config = read(R"(
listen: "[::1]:0"
threads: 010
snapshots: {enabled: no, max_size: 500 MB, ttl: 1h30m}
tenants: [{name: team-a, api_key: "${A_KEY}"}]
models:
  - name: m
    continuation: faithful
    resume: {page: 16, grid: 1k}
    launch: {model: m.gguf, context: 32_768, args: [--top-k, 010, "$${x}", "${EMPTY:-a}${UNSET:-b}"]}
    workers: [{url: "http://a:1/v1/", engine: openai}, "b:2"]
)");
  EXPECT_EQ(config.listen, (Address{"::1", 0}));
  EXPECT_EQ(config.threads, 10U);
  EXPECT_FALSE(config.snapshots.enabled);
  EXPECT_EQ(config.snapshots.max_size, 500'000'000U);
  EXPECT_EQ(config.snapshots.ttl, 90min);
  EXPECT_EQ(config.tenants.at(0).api_key, "hunter2-A_KEY");
  const Model& model = config.models.at(0);
  EXPECT_EQ(model.continuation, Continuation::faithful);
  EXPECT_EQ(model.resume.grid, 1024U);
  EXPECT_THAT(model.launch.value_or(Launch{}).args, ElementsAre("--top-k", "010", "${x}", "ab"));
  EXPECT_EQ(model.workers.at(0).engine, "openai");
  EXPECT_EQ(model.workers.at(1).url.text(), "http://b:2");
}

TEST(Config, PathsAreRelativeToTheFile) {
  EXPECT_EQ(read(with_model("")).snapshots.dir, "/etc/w/warmline-data/kv");
  EXPECT_EQ(read(with_model("data_dir: ./d/")).snapshots.dir, "/etc/w/d/kv");
  EXPECT_EQ(read(with_model("snapshots: {dir: ~/kv}")).snapshots.dir, "/home/u/kv");
  EXPECT_EQ(read(with_model("engine: {binary: ./server}")).engine.binary, "/etc/w/server");
  EXPECT_EQ(read(with_model("engine: {binary: server}")).engine.binary, "server");
}

TEST(Config, AcceptsFilesAsEditorsSaveThem) {
  const std::string crlf = "threads: 3\r\nmodels:\r\n  - name: m\r\n    workers:\r\n      - w:1\r\n";
  std::string little_endian = "\xFF\xFE";
  std::string big_endian = "\xFE\xFF";
  for (const char c : crlf) {
    little_endian += {c, '\0'};
    big_endian += {'\0', c};
  }
  std::string cr = crlf;
  std::erase(cr, '\n');
  const std::string json = "{\n\t\"threads\":3,\n\t\"models\":[{\"name\":\"m\",\"workers\":[\"w:1\"]}]\n}";
  for (const auto& text : {crlf, cr, "\xEF\xBB\xBF" + crlf, little_endian, big_endian, json, "---\n" + crlf + "---\n",
                           crlf + "    launch: {}\nlimits:\ntenants:\nindex: {}\n"}) {
    const auto config = read(text);
    EXPECT_EQ(config.threads, 3U) << text;
    EXPECT_EQ(config.models.at(0).workers.at(0).url.text(), "http://w:1") << text;
  }
}

TEST(Config, OwnKeysWinOverMergedOnes) {
  const auto config = read(R"(
models:
  - {name: a, launch: &base {model: a.gguf, slots: 7}}
  - {name: b, launch: {model: b.gguf, <<: *base}}
)");
  const auto launch = config.models.at(1).launch.value_or(Launch{});
  EXPECT_EQ(launch.model, "/etc/w/b.gguf");
  EXPECT_EQ(launch.slots, 7U);
}

TEST(Config, FlagsAreSharedThroughAnchorsUnderKeysOfTheUsersOwn) {
  const auto config = read(R"(
x-list: &list [-fa, "on"]
x-line: &line --temp 0.7 --alias 'a b'
x-one: &one {slots: 1, replicas: 2}
x-two: &two {slots: 5, context: 4k}
models:
  - {name: a, launch: {<<: [*one, *two], model: a.gguf, args: [*list, *line, -r, "two words"]}}
)");
  const auto launch = config.models.at(0).launch.value_or(Launch{});
  EXPECT_THAT(launch.args, ElementsAre("-fa", "on", "--temp", "0.7", "--alias", "a b", "-r", "two words"));
  EXPECT_EQ(std::tuple(launch.slots, launch.replicas, launch.context), std::tuple(1U, 2U, 4096U));
  EXPECT_THAT(error_of(in_model("launch: {model: m, args: &a [*a, *a]}")), HasSubstr("lists over 4 deep"));
  EXPECT_THAT(error_of(in_model("x-flags: 1")), HasSubstr("unknown key 'x-flags'"));
}

TEST(Config, RequestMembersBecomeJsonOfTheTypesThatYamlGivesThem) {
  const auto config =
      read(in_model(R"(set: {a: True, b: "true", c: .5, d: +010, e: ~, f: [1e3, x, {g: "\""}], h: .})"));
  EXPECT_EQ(config.models.at(0).fields.set,
            R"({"a":true,"b":"true","c":0.5,"d":10,"e":null,"f":[1e3,"x",{"g":"\""}],"h":"."})");
  EXPECT_THAT(error_of(in_model("cap: {max_tokens: many}")), HasSubstr("cap.max_tokens: expected a number"));
  EXPECT_THAT(error_of(in_model("set: &a {x: *a, y: *a}")), HasSubstr("nested over 32 deep"));
  EXPECT_THAT(error_of(in_model("presets: {m: {}}")), HasSubstr("presets.m: must be unique"));
  EXPECT_THAT(error_of(in_model("launch: {model: m, group: g}")), HasSubstr("is not among loading.groups"));
}

TEST(Config, ErrorsGiveFileLineAndCause) {
  const Cases cases = {
      {"", "1: models: at least one model"},
      {"snapshots:\n  max_sise: 1GB", "2: snapshots: unknown key 'max_sise'; did you mean 'max_size'?"},
      {"threads: 1\nthreads: 2", "2: duplicate key 'threads'"},
      {"\nthreads: [1]", "2: threads: expected one value"},
      {"\nlimits: 3", "2: limits: expected 'key: value' pairs"},
      {"\nmodels: {name: m}", "2: models: expected a list"},
      {"index:\n  max_size: 4G", "2: index.max_size: the unit is ambiguous; write GiB"},
      {"index:\n  ttl: 72", "2: index.ttl: expected a duration with a unit"},
      {"index:\n  ttl: 0s", "2: index.ttl: must be more than zero"},
      {"\ndata_dir: ${NOWHERE}", "2: data_dir: the environment variable NOWHERE is not set"},
      {"index:\n\tttl: 1h", "2: "},
      {"threads: 1\n---\nlisten: 1", "3: a second YAML document"},
      {"index: &a {<<: *a}", "1: index: '<<' takes an alias"},
      {"index:\n  ttl:\u00a01h", "2: replace the no-break space"},
      {",", "1: "},
      {with_model("listen: 1\nadmin_listen: 1"), "2: admin_listen: must differ"},
      {with_model("tenants:\n- {name: a/b, api_key: k}"), "2: tenants[0].name: needs a name of"},
      {with_model("tenants:\n- {name: a, api_key: '${EMPTY}'}"), "2: tenants[0].api_key: is required"},
      {with_model("tenants:\n- {name: a, api_keys: [k, '']}"), "2: tenants[0].api_keys[1]: is required"},
      {with_model("tenants:\n- {name: a, api_key: k}\n- {name: b, api_keys: [k]}"),
       "3: tenants[1].api_keys[0]: must be"},
      {with_model("tenants:\n- {name: a, api_key: k, models: [typo]}"), "2: tenants[0].models[0]: is not the name"},
      {with_model("tenants:\n- {name: a, api_key: k, priority: 3}"), "2: tenants[0].priority: expected low, normal"},
      {with_model("tracing: {sample: 1}"), "1: tracing.endpoint: is required"},
      {with_model("cluster: {valkey: cache, ca_file: a.pem}"), "1: cluster.ca_file: has no effect"},
      {with_model("tenants:\n- {name: a, api_key: k}\n- {name: a, api_key: j}"), "3: tenants[1].name: must be unique"},
      {"models:\n- name: m", "2: models[0]: needs launch or workers"},
      {"models:\n- {name: m, workers: [w:1]}\n- {name: m, workers: [w:2]}", "3: models[1].name: must be unique"},
      {"models:\n- name: a\n  workers: [localhost:1, 127.0.0.1:1/v1]", "3: models[0].workers[1].url: must be unique"},
      {"models:\n- {name: m, workers: ['ftp://w']}", "2: models[0].workers[0]: only http:// and https://"},
      {"models:\n- {name: m, workers: [{url: w, ca_file: c}]}", "2: models[0].workers[0].ca_file: has no effect"},
      {"models:\n- {name: m, workers: [{url: w, engine: tgi}]}", "2: models[0].workers[0].engine: expected one of"},
      {with_model("tls: {key: k.pem}"), "1: tls: needs both certificate and key"},
      {"listen: https://localhost:1", "1: listen: give host:port alone"},
      {in_model("aliases: [m]"), "4: models[0].aliases[0]: must be unique"},
      {in_model("launch: {model: 'hf:a'}"), "4: models[0].launch.model: expected hf:OWNER/REPO"},
      {in_model("launch: {command: vllm serve}"), "4: models[0].launch.command: needs ${PORT}"},
      {in_model("launch: {command: 'a {port} | b'}"), "4: models[0].launch.command: no shell reads it"},
      {in_model("launch: {command: 'a {port}', slots: 4}"), "4: models[0].launch.command: is the whole command"},
      {"loading: {max_models: 1}\nmodels: [{name: a, launch: {model: a, keep_loaded: on}}, {name: b, launch: {model: "
       "b}}]",
       "1: loading.max_models: must be at least 2"},
      {in_model("launch: {slots: 1}"), "4: models[0].launch.model: is required"},
      {in_model("launch: {model: m, replicas: 0}"), "4: models[0].launch.replicas: must be from 1"},
      {in_model("drift: {volatile_system: ['(']}"), "4: models[0].drift.volatile_system[0]: is not an RE2 pattern"},
      {in_model("resume: {page: 0}"), "4: models[0].resume.page: must not be zero"},
      {in_model("resume: {grid: 0}"), "4: models[0].resume.grid: must not be zero"},
      {in_model("resume: {page: 16, grid: 24}"), "4: models[0].resume.grid: must be a multiple of page (16)"},
  };
  for (const auto& [yaml, error] : cases) EXPECT_THAT(error_of(yaml), StartsWith("/etc/w/c.yaml:" + error)) << yaml;
}

TEST(Config, AllErrorsAreReportedButNoneThatOnlyFollowsFromAnother) {
  EXPECT_EQ(error_of("threads: x\nindex: {banana: 1}\nmodels:\n- {name: m, workers: ['ftp://w'], fallback: n}"),
            "/etc/w/c.yaml:1: threads: " + error_of(with_model("threads: x")).substr(26) +
                "\n/etc/w/c.yaml:2: index: unknown key 'banana' (valid here: max_size, max_responses_size, ttl)\n"
                "/etc/w/c.yaml:4: models[0].workers[0]: only http:// and https:// are supported\n"
                "/etc/w/c.yaml:4: models[0].fallback: is not the name or alias of any model");
}

TEST(Config, ACommandLineReadsTheSameHoweverItIsPasted) {
  const auto launch = [](const std::string& yaml) {
    return read(in_model("launch:\n    " + yaml)).models[0].launch.value_or(Launch{});
  };
  const Launch listed = launch("{model: /m.gguf, slots: 2, context: 4k, env: {A: 1}, args: [-t, 'a b', /home/u/x]}");
  for (const std::string style : {"|", ">", ""}) {
    EXPECT_EQ(launch("args: " + style +
                     "\n      A=1 llama-server -m /m.gguf --port ${PORT} \\\n      -c 8192 -np 2 -t \"a b\" ~/x # y"),
              listed)
        << style;
  }
  EXPECT_THAT(launch("command: ./run --port=${PORT}").command, ElementsAre("/etc/w/./run", "--port={port}"));
  EXPECT_EQ(launch("model: hf:a/b:Q8_0").model, "hf:a/b:Q8_0");
  EXPECT_TRUE(read(with_model("loading: {}")).loading);
}

TEST(Config, ErrorsNeverShowASecret) {
  for (const auto* yaml : {"threads: ${A_KEY}", "tenants: [{name: a, api_key:hunter2}]", "tenants: [hunter2]",
                           "tenants: [{name: a, api_key: hunter2}, {name: b, api_key: hunter2}]",
                           "models: [{name: m, workers: ['http://u:hunter2@w']}]"}) {
    EXPECT_THAT(error_of(yaml), testing::AllOf(HasSubstr("c.yaml:1: "), Not(HasSubstr("hunter2")))) << yaml;
  }
}

TEST(Config, FinishCompletesAndChecksSettingsFromFlags) {
  Config config;
  EXPECT_THROW(finish(config), ConfigError);
  config.models.push_back({.name = "m", .workers = {{.url = parse_url("w:1")}}});
  finish(config);
  EXPECT_EQ(config.snapshots.dir, "warmline-data/kv");
}

TEST(Config, AnUnreadableFileIsAConfigError) {
  EXPECT_THROW(std::ignore = load(WARMLINE_SOURCE_DIR "/missing.yaml"), ConfigError);
  EXPECT_THROW(std::ignore = load(WARMLINE_SOURCE_DIR), ConfigError);
}

TEST(Config, EveryExampleLoads) {
  int examples = 0;
  for (const auto& entry : fs::directory_iterator(WARMLINE_SOURCE_DIR "/config/examples")) {
    EXPECT_EQ(error_of(contents(entry.path())), "accepted") << entry.path();
    ++examples;
  }
  EXPECT_GT(examples, 0);
  EXPECT_EQ(load(WARMLINE_SOURCE_DIR "/config/examples/minimal.yaml").models.at(0).name, "local");
}

TEST(Config, TheReferenceListsExactlyTheKeysAndTheirDefaults) {
  std::map<std::string, std::string> documented;
  std::ifstream page(WARMLINE_SOURCE_DIR "/docs/configuration.md");
  for (std::string line; std::getline(page, line);) {
    if (!line.starts_with("| `")) continue;
    std::erase(line, '`');
    std::istringstream cells(line.substr(1));
    std::string key;
    std::string default_value;
    std::getline(std::getline(cells, key, '|'), default_value, '|');
    documented.emplace(trim(key), trim(default_value));
  }
  std::map<std::string, std::string> loaded;
  for (const auto& key : describe_keys()) loaded.emplace(key.path, key.default_value);
  EXPECT_THAT(documented, testing::ContainerEq(loaded));
}

TEST(Config, PagingTakesSharesAndARerankerWithAUrl) {
  const auto paging = read(in_model("paging: {keep: 25%, recall_share: 0.5, reranker: {url: r:1}}")).models[0].paging;
  EXPECT_FALSE(paging.enabled);
  EXPECT_EQ(paging.keep, 0.25);
  EXPECT_EQ(paging.recall_share, 0.5);
  EXPECT_EQ(paging.reranker->url.text(), "http://r:1");
  EXPECT_THAT(error_of(in_model("paging: {keep: 30}")), HasSubstr("expected a share"));
  EXPECT_THAT(error_of(in_model("paging: {keep: 100%}")), HasSubstr("must be less than 1"));
  EXPECT_THAT(error_of(in_model("paging: {reranker: {model: r}}")), HasSubstr("reranker.url: is required"));
}

TEST(Config, AnAdminAddressBeyondLoopbackNeedsAToken) {
  const auto on = [](const std::string& address) { return in_model("") + "\nadmin_listen: '" + address + "'\n"; };
  for (const char* open : {"0.0.0.0:1", "[::]:1", "10.0.0.1:1", "127.example.com:1"}) {
    EXPECT_THAT(error_of(on(open)), HasSubstr("admin_token must be set")) << open;
    EXPECT_EQ(read(on(open) + "admin_token: t").admin_token, "t");
  }
  for (const char* local : {"1", "127.0.0.2:1", "[::1]:1", "LocalHost:1"}) EXPECT_EQ(read(on(local)).admin_token, "");
}

TEST(Url, SpellingsOfOneWorkerAreEqual) {
  const Cases cases = {{"HTTP://Gpu:8001/", "http://gpu:8001"},
                       {" gpu:8001/v1/ ", "http://gpu:8001"},
                       {"gpu:1/V1", "http://gpu:1"},
                       {"gpu:1/v1/models/", "http://gpu:1"},
                       {"gpu/v1/chat/completions", "http://gpu:80"},
                       {"[::1]:1/a/v1", "http://[::1]:1/a"},
                       {"http://v1", "http://v1:80"},
                       {"10.0.0.1:1/a:b@c", "http://10.0.0.1:1/a:b@c"},
                       {"10.0.0.1.example.com:1", "http://10.0.0.1.example.com:1"},
                       {"127.0.0.1000", "http://127.0.0.1000:80"},
                       {"gpu:1/av1", "http://gpu:1/av1"}};
  for (const auto& [written, text] : cases) EXPECT_EQ(parse_url(written).text(), text);
}

TEST(Url, HttpsKeepsItsSchemeAndHasItsOwnPort) { EXPECT_EQ(parse_url(" HTTPS://W/v1/").text(), "https://w:443"); }

TEST(Url, MalformedOnesAreRefused) {
  for (const auto* text : {"", "8001", "ftp://w", "w:0", "w:65536", "w:", "w:1?x", "::1", "[::1", "a b:1", "w/a b"}) {
    EXPECT_THROW(std::ignore = parse_url(text), ConfigError) << text;
  }
}

TEST(Address, APortAloneMeansLoopbackAndAHostAloneIsRefused) {
  EXPECT_EQ(parse_address("8080"), (Address{"127.0.0.1", 8080}));
  EXPECT_THROW(std::ignore = parse_address("localhost"), ConfigError);
  EXPECT_THROW(std::ignore = parse_address(":8080"), ConfigError);
}

TEST(Units, ScaleAsDocumented) {
  EXPECT_EQ(parse_size("64GiB"), 64 * gib);
  EXPECT_EQ(parse_size("1.5 kb"), 1500U);
  EXPECT_EQ(parse_tokens("32K tokens"), 32768U);
  EXPECT_EQ(parse_duration("0.25s"), 250ms);
  EXPECT_EQ(parse_duration("1 day 2 hours"), 26h);
}

TEST(Units, AmbiguousNegativeAndHugeValuesAreRefused) {
  for (const auto* text : {"", "-1", "1,024", "1.024", "1e3", "0x10", "1 2", "99999999999999999999", "9999999TiB"}) {
    EXPECT_THROW(std::ignore = parse_size(text), ConfigError) << text;
    EXPECT_THROW(std::ignore = parse_tokens(text), ConfigError) << text;
    EXPECT_THROW(std::ignore = parse_count(text), ConfigError) << text;
    EXPECT_THROW(std::ignore = parse_duration(text), ConfigError) << text;
  }
  EXPECT_THROW(std::ignore = parse_duration("999999d"), ConfigError);
}

}  // namespace
}  // namespace warmline::config
