#include "tools/bench/bench.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>

#include <CLI/CLI.hpp>
#include <fmt/format.h>
#include <unistd.h>

#include "base/random_hex.hpp"
#include "config/load.hpp"
#include "config/units.hpp"
#include "tools/bench/run.hpp"

namespace warmline::bench {
namespace {

constexpr std::size_t largest_text = 16 * config::mib;

struct Flags {
  Workload workload;
  Target target;
  std::size_t concurrency = 4;
  std::string system_size = "8KB";
  std::string message_size = "2KB";
  std::string think = "1s";
  std::string timeout = "15m";
  std::string midway;
  bool json = false;
};

// One line of a terminal, which is left empty again. Anywhere else it writes nothing.
class ProgressBar {
 public:
  explicit ProgressBar(std::size_t total) : total_(total) { show(0); }
  ~ProgressBar() { draw(""); }
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  void show(std::size_t done) const {
    constexpr std::size_t width = 30;
    draw(fmt::format("[{:.<{}}] {}/{} turns", std::string(done * width / total_, '#'), width, done, total_));
  }

  static void draw(const std::string& line) {
    if (::isatty(STDERR_FILENO) == 1) std::fprintf(stderr, "\r\033[K%s", line.c_str());
  }

 private:
  std::size_t total_;
};

template <typename Parse>
auto parsed(const char* flag, const std::string& text, Parse parse) {
  try {
    return parse(text);
  } catch (const config::ConfigError& error) {
    throw config::ConfigError(fmt::format("{}: {}", flag, error.what()));
  }
}

std::size_t text_size(std::string_view text) {
  const std::uint64_t bytes = config::parse_size(text);
  if (bytes > largest_text) throw config::ConfigError("at most 16MiB");
  return bytes;
}

double pause_s(std::string_view text) {
  const config::Duration pause = config::parse_duration(text);
  if (pause > std::chrono::hours(24)) throw config::ConfigError("at most 24h");
  return std::chrono::duration<double>(pause).count();
}

// These go into headers.
std::string plain_word(const std::string& text) {
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_'; };
  if (!std::ranges::all_of(text, is_plain)) throw config::ConfigError("only letters, digits, - and _ are allowed");
  return text;
}

std::string one_line(const std::string& text) {
  if (text.find_first_of("\r\n") != std::string::npos) throw config::ConfigError("it holds a line break");
  return text;
}

Flags checked(Flags flags) {
  Workload& workload = flags.workload;
  Target& target = flags.target;
  workload.system_bytes = parsed("--system-size", flags.system_size, text_size);
  workload.message_bytes = parsed("--message-size", flags.message_size, text_size);
  workload.think_s = parsed("--think", flags.think, pause_s);
  workload.run_id = workload.run_id.empty() ? random_hex(4) : parsed("--run-id", workload.run_id, plain_word);
  target.url = parsed("--url", target.url, config::parse_url).text();
  target.timeout = parsed("--timeout", flags.timeout, config::parse_duration);
  target.conversation_header = parsed("--conversation-header", target.conversation_header, plain_word);
  target.api_key = parsed("--api-key", target.api_key, one_line);
  if (!flags.midway.empty() && workload.turns < 2) throw config::ConfigError("--midway needs at least 2 --turns");
  return flags;
}

// Its output goes to stderr, so that stdout stays JSON.
void run_midway(const std::string& command) {
  ProgressBar::draw("");
  if (std::system(("exec >&2\n" + command).c_str()) != 0) throw std::runtime_error("the --midway command failed");
}

Run play_with_progress(const Flags& flags) {
  const ProgressBar bar(flags.workload.conversations * flags.workload.turns);
  Conduct conduct{.concurrency = flags.concurrency, .progressed = [&](std::size_t done) { bar.show(done); }};
  if (!flags.midway.empty()) conduct.midway = [&] { run_midway(flags.midway); };
  return play(flags.workload, flags.target, conduct);
}

void measure(Flags flags) {
  if (flags.workload.model.empty()) flags.workload.model = first_model(flags.target);
  const Run run = play_with_progress(flags);
  std::fputs((flags.json ? to_json(flags.workload, run) : to_text(flags.workload, run)).c_str(), stdout);
  if (const std::size_t failed = summarize(run).errors.size(); failed > 0)
    throw std::runtime_error(fmt::format("{} of {} conversations ended in an error", failed, run.conversations.size()));
}

void add_workload_flags(CLI::App& command, Flags& flags) {
  Workload& workload = flags.workload;
  const auto add = [&](const char* name, auto& value, const char* type, const char* help) {
    return command.add_option(name, value, help)->type_name(type)->capture_default_str()->group("Workload");
  };
  const auto add_count = [&](const char* name, std::size_t& value, int most, const char* help) {
    add(name, value, "N", help)->check(CLI::Range(1, most).description(""));
  };
  add_count("--conversations", workload.conversations, 10'000, "How many agents there are");
  add_count("--turns", workload.turns, 10'000, "Requests per conversation");
  add_count("--concurrency", flags.concurrency, 1024, "The most requests under way at once");
  add_count("--max-tokens", workload.max_tokens, 1'000'000, "Limit of each reply");
  add("--system-size", flags.system_size, "SIZE", "Of the system prompt that all share");
  add("--message-size", flags.message_size, "SIZE", "Mean size of what a turn adds");
  add("--think", flags.think, "DURATION", "Mean pause before a turn");
  add("--seed", workload.seed, "N", "Picks the texts, sizes, pauses and drift");
  add("--run-id", workload.run_id, "WORD", "Opens every prompt; repeat one to meet its cache [random]");
  add("--midway", flags.midway, "COMMAND", "Run this in a shell after half of the turns, as for a restart");
  const auto add_off = [&](const char* name, bool& value, const char* help) {
    command.add_flag_callback(name, [&value] { value = false; }, help)->group("Workload");
  };
  add_off("--no-drift", workload.drift, "Replay replies exactly as they came");
  add_off("--no-tools", workload.tools, "Offer the model no tool");
}

}  // namespace
}  // namespace warmline::bench

void warmline::cli::add_bench_command(CLI::App& app) {
  const auto flags = std::make_shared<bench::Flags>();
  bench::Target& target = flags->target;
  CLI::App& command = *app.add_subcommand("bench", "Hold made-up agent conversations with a server, and time them");
  command.add_option("--url", target.url, "Any OpenAI-compatible server")->type_name("URL")->required();
  command.add_option("--model", flags->workload.model, "The model [the first that it lists]")->type_name("NAME");
  command.add_option("--api-key", target.api_key, "Its API key")->type_name("KEY")->envname("WARMLINE_API_KEY");
  command.add_option("--ca-file", target.ca_file, "For HTTPS: roots to trust [the system's]")->type_name("FILE");
  command.add_option("--conversation-header", target.conversation_header, "Name each conversation in this header")
      ->type_name("NAME");
  command.add_option("--timeout", flags->timeout, "For each request")->type_name("DURATION")->capture_default_str();
  command.add_flag("--json", flags->json, "Print JSON, with every turn");
  bench::add_workload_flags(command, *flags);
  command.callback([flags] { bench::measure(bench::checked(*flags)); });
}
